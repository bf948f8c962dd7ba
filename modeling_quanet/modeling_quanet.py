"""QUANet (arXiv 2507.06679): a density map of whatever a text prompt names."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import PreTrainedModel, initialization
from transformers.utils import ModelOutput

from .configuration_quanet import QUANetConfig
from .decoder_quanet import DACDecoder, DensityProjection, InteractionBlock, mlp
from .encoders_quanet import BertEncoder, ClipEncoder, VisionEncoder
from .grounding_quanet import Evidence, Grounder, Grounding, resample
from .losses_quanet import (
    balanced_cross_entropy,
    counting_loss,
    cross_stream_ranking_loss,
    quantity_alignment_loss,
    regional_loss,
    spacing_loss,
    sum_pool,
)


@dataclass
class QUANetOutput(ModelOutput):
    """`count` (B,) is the sum of `density_map` (B, H, W), which spans the input photo.

    `presence` (B,) is the probability that the photo holds the prompt at all. `losses` holds the
    weighted terms of `loss`, by name.
    """

    loss: Tensor | None = None
    count: Tensor | None = None
    density_map: Tensor | None = None
    presence: Tensor | None = None
    losses: dict[str, Tensor] | None = None


class EncodedImage(NamedTuple):
    """Photos after the encoders, ready for any number of prompts."""

    pixel_values: Tensor
    grid: tuple[int, int]
    class_token: Tensor  # (B, C)
    tokens: Tensor  # (B, N, hidden_size), the paper's F_I
    evidence: Evidence | None


class Decoded(NamedTuple):
    density: Tensor  # (B, H, W) objects a cell
    streams: list[Tensor]
    log_spacing: Tensor  # (B, rows, columns) log of the room that one object has, in tokens


class QUANetModel(PreTrainedModel):
    """One pass of QUANet over a batch of photos, each with its prompt."""

    config: QUANetConfig
    config_class = QUANetConfig
    base_model_prefix = "quanet"
    main_input_name = "pixel_values"
    _supports_sdpa = True

    def __init__(self, config: QUANetConfig) -> None:
        super().__init__(config)
        width = config.hidden_size
        self.vision = VisionEncoder(config)
        self.text: Any = ClipEncoder(config) if config.clip_config else BertEncoder(config)
        self.image_projection = nn.Linear(len(config.feature_blocks) * self.vision.width, width)
        self.category_projection = nn.Linear(self.text.width, width)
        self.quantity_projection = nn.Linear(self.vision.width, self.text.width)
        self.grounder = None
        if config.clip_config:
            self.grounder = Grounder(config, self.text.width)
            self.guidance_projection = mlp(self.grounder.guidance_size, width, width)
        self.category_norm = nn.LayerNorm(width)
        self.interaction = nn.ModuleList(
            InteractionBlock(width, config.interaction_heads, config.mlp_ratio)
            for _ in range(config.interaction_blocks)
        )
        self.norm = nn.LayerNorm(width)
        self.decoder = DACDecoder(config)
        self.spacing_head = mlp(width, width // 2, 1)
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Linear | nn.Conv2d):
            initialization.normal_(module.weight, std=(2 * module.weight[0].numel()) ** -0.5)
            if isinstance(module, DensityProjection) and not self.config.positive_density:
                # A linear stream would silence its first, noisy maps by making all tokens alike.
                initialization.zeros_(module.weight)
            if module.bias is not None:
                initialization.zeros_(module.bias)
        elif isinstance(module, Grounder):
            initialization.zeros_(module.words)
            initialization.zeros_(module.typical)
        else:
            super()._init_weights(module)

    def is_trained(self, name: str) -> bool:
        """Whether training changes this tensor of the state dict. The rest are the backbones'."""
        if block := name.partition("vision.backbone.encoder.layer.")[2]:
            depth = len(self.vision.backbone.encoder.layer)
            return int(block.split(".")[0]) >= depth - self.config.tuned_blocks
        return not name.startswith(("vision.backbone.", "text.backbone."))

    def freeze_backbones(self) -> None:
        """Leave gradients on only for the tuned DINOv2 blocks and QUANet's own layers."""
        for name, parameter in self.named_parameters():
            parameter.requires_grad_(self.is_trained(name))

    def encode_image(
        self, pixel_values: Tensor, clip_features: Tensor | None = None
    ) -> EncodedImage:
        """Run the image encoders. Given `clip_features` (B, 2D, h, w) save CLIP's pass."""
        rows, columns = (side // self.vision.patch_size for side in pixel_values.shape[-2:])
        class_token, features = self.vision(pixel_values)
        evidence = None
        if self.grounder is not None:
            if clip_features is None:
                clip_features = self.text.embed_image(pixel_values)
            if clip_features.shape[-2:] != (rows, columns):
                clip_features = resample(clip_features, (0, 0, 1, 1), (rows, columns))
            clip_tokens = clip_features.flatten(2).mT.to(features.dtype)
            evidence = self.grounder.study(features[:, :, -1], clip_tokens)
        tokens = self.image_projection(features.flatten(2))
        return EncodedImage(pixel_values, (rows, columns), class_token, tokens, evidence)

    def ground(self, image: EncodedImage, text: Tensor) -> Grounding | None:
        """Look for (B, P, D) prompt embeddings in the photos; None for a model without CLIP."""
        return None if self.grounder is None else self.grounder(image.evidence, text)

    def confidence(self, presence: Tensor) -> Tensor:
        """The share of a count to keep, from its presence logit: 0 if absent, 1 if present."""
        if not self.config.grounding_weight:  # presence was never trained
            return torch.ones_like(presence)
        low, high = self.config.presence_range
        return ((presence.float().sigmoid() - low) / (high - low)).clamp(0, 1)

    def decode(
        self, image: EncodedImage, text: Tensor, mask: Tensor, grounding: Grounding | None
    ) -> Decoded:
        """Count the prompt whose tokens are `text` (B, L, D), and whose grounding is the first."""
        tokens, category = image.tokens, self.category_projection(text)
        if grounding is not None:
            if self.training:
                shown = torch.rand_like(mask, dtype=torch.float) >= self.config.category_dropout
                mask = mask & shown
            exemplars = grounding.exemplars[:, 0].to(tokens.dtype) @ tokens
            category = torch.cat([category, exemplars], dim=1)
            mask = F.pad(mask, (0, exemplars.shape[1]), value=True)
            tokens = tokens + self.guidance_projection(grounding.guidance[:, 0])
        category = self.category_norm(category)
        for block in self.interaction:
            tokens = block(tokens, category, mask)
        tokens = self.norm(tokens)
        density, streams = self.decoder(tokens, image.grid, image.pixel_values)
        return Decoded(density, streams, self.spacing_head(tokens).float().view(-1, *image.grid))

    def forward(
        self,
        pixel_values: Tensor,
        input_ids: Tensor,
        attention_mask: Tensor,
        clip_features: Tensor | None = None,
        labels: dict[str, Tensor] | None = None,
        **kwargs: Any,
    ) -> QUANetOutput:
        """Count in one pass. With `labels` from `QUANetProcessor`, also return the loss."""
        image = self.encode_image(pixel_values, clip_features)
        text, mask = self.text(input_ids, attention_mask)
        prompts = text[:, :1]
        if labels is not None and "probe_input_ids" in labels:
            prompts = torch.cat([prompts, self._embed_prompts(labels, "probe")], dim=1)
        grounding = self.ground(image, prompts)
        decoded = self.decode(image, text, mask, grounding)
        density, presence = decoded.density, None
        if grounding is not None:
            presence = grounding.presence[:, 0].float().sigmoid()
            density = density * self.confidence(grounding.presence[:, :1, None])
        terms = None if labels is None else self._losses(image, decoded, grounding, labels)
        return QUANetOutput(
            loss=None if terms is None else torch.stack(list(terms.values())).sum(),
            count=density.sum((1, 2)),
            density_map=density,
            presence=presence,
            losses=terms,
        )

    def _embed_prompts(self, labels: dict[str, Tensor], kind: str) -> Tensor:
        """Embed the labels' (B, P, L) prompts of one kind as (B, P, D)."""
        ids, mask = labels[f"{kind}_input_ids"], labels[f"{kind}_attention_mask"]
        text, _ = self.text(ids.flatten(0, 1), mask.flatten(0, 1))
        return text[:, 0].unflatten(0, ids.shape[:2])

    def _losses(
        self,
        image: EncodedImage,
        decoded: Decoded,
        grounding: Grounding | None,
        labels: dict[str, Tensor],
    ) -> dict[str, Tensor]:
        """Equation 4 and this model's further terms, each weighted and averaged over the batch."""
        config, target, located = self.config, labels["density"], labels["located"]
        mass = sum_pool(target, config.cells_per_token)
        terms = {}
        if config.counting_weight:
            streams = decoded.streams if len(decoded.streams) > 1 else []  # one is the fused map
            terms["counting"] = located * counting_loss(
                decoded.density, streams, target, config.stream_weight, config.relative_counting
            )
        if config.alignment_weight:
            photo = self.quantity_projection(image.class_token)[:, None]
            similarities = F.cosine_similarity(
                photo, self._embed_prompts(labels, "quantity"), dim=2
            )
            terms["alignment"] = quantity_alignment_loss(similarities, labels["factual"])
        if config.ranking_weight:
            truth, *streams = (
                sum_pool(maps, config.ranking_patch).flatten(1)
                for maps in (target, *decoded.streams)
            )
            terms["ranking"] = located * cross_stream_ranking_loss(
                streams, truth, config.ranking_interval, config.ranking_share
            )
        if config.regional_weight:
            predicted = sum_pool(decoded.density, config.cells_per_token)
            terms["regional"] = regional_loss(predicted, mass, labels["count"], located)
        if config.spacing_weight:
            terms["spacing"] = spacing_loss(decoded.log_spacing, labels["log_spacing"], mass)
        if config.grounding_weight and grounding is not None and "presence" in labels:
            terms["grounding"] = balanced_cross_entropy(
                grounding.presence.float(), labels["presence"]
            ) + balanced_cross_entropy(grounding.relevance.float(), labels["relevance"])
        return {name: getattr(config, f"{name}_weight") * t.mean() for name, t in terms.items()}
