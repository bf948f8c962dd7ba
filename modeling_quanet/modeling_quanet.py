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
from .encoders_quanet import BertEncoder, ClipEncoder, VisionEncoder, normalized
from .grounding_quanet import Evidence, Grounder, Grounding
from .hub_quanet import KeepsPipeline
from .losses_quanet import (
    balanced_cross_entropy,
    counting_loss,
    cross_stream_ranking_loss,
    instance_loss,
    poisson_loss,
    quantity_alignment_loss,
    regional_loss,
    spacing_loss,
    sum_pool,
)
from .recognition_quanet import RECOGNITION_CUES, Recogniser, Recognition

DINO_SMALL_WIDTH = 384
BENEFIT_OF_DOUBT = 0.6  # logits: either helper may miss a small thing that the other sees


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
    deep_tokens: Tensor  # (B, N, C') the last two feature blocks


class Findings(NamedTuple):
    """What the two helpers make of P prompts. A model may have neither."""

    grounding: Grounding | None
    recognition: Recognition | None


class Decoded(NamedTuple):
    density: Tensor  # (B, H, W) objects a cell
    streams: list[Tensor]
    log_spacing: Tensor  # (B, rows, columns) log of the room that one object has, in tokens


class QUANetModel(KeepsPipeline, PreTrainedModel):
    """One pass of QUANet over a batch of photos, each with its prompt."""

    config: QUANetConfig
    config_class = QUANetConfig
    base_model_prefix = "quanet"
    main_input_name = "pixel_values"
    _supports_sdpa = True
    _no_split_modules = ["QUANetModel"]  # noqa: RUF012

    def __init__(self, config: QUANetConfig) -> None:
        super().__init__(config)
        width = config.hidden_size
        self.vision = VisionEncoder(config)
        self.text: Any = ClipEncoder(config) if config.clip_config else BertEncoder(config)
        self.image_projection = nn.Linear(len(config.feature_blocks) * self.vision.width, width)
        self.category_projection = nn.Linear(self.text.width, width)
        self.quantity_projection = nn.Linear(self.vision.width, self.text.width)
        self.token_norm = nn.LayerNorm(width) if config.normalize_tokens else nn.Identity()
        self.grounder = self.recogniser = None
        if config.clip_config:
            self.grounder = Grounder(config, self.text.width)
            self.guidance_projection = mlp(self.grounder.guidance_size, width, width)
        if config.clip_config and config.known_words:
            deep = min(2, len(config.feature_blocks)) * self.vision.width
            self.recogniser = Recogniser(len(config.known_words), self.text.width, deep)
            self.recognition_projection = nn.Linear(RECOGNITION_CUES, width, bias=False)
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
        elif isinstance(module, Recogniser):
            initialization.zeros_(module.words)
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

    def integer_blocks(self) -> list[nn.Module]:
        """The encoders' blocks that are known to work as well on 8-bit integers.

        DINOv2's first is not one: rounding its MLP's input moves the output by a tenth.
        """
        blocks, dino = [], self.vision.backbone
        if dino.config.model_type == "dinov2" and self.vision.width == DINO_SMALL_WIDTH:
            blocks += dino.encoder.layer[1:]
        if self.grounder is not None:
            # `embed_patches` runs CLIP's last block in parts.
            blocks += self.text.backbone.visual.transformer.resblocks[:-1]
        return blocks

    def encode_image(
        self,
        pixel_values: Tensor,
        clip_features: Tensor | None = None,
        clip_tokens: int | None = None,
    ) -> EncodedImage:
        """Run the image encoders on normalised or 8-bit pixels.

        Given `clip_features` (B, 2D, h, w) save CLIP's pass, and `clip_tokens` sets its size.
        """
        if pixel_values.dtype == torch.uint8:
            pixel_values = normalized(pixel_values)
        pixel_values = pixel_values.to(self.dtype)
        rows, columns = (side // self.vision.patch_size for side in pixel_values.shape[-2:])
        class_token, features = self.vision(pixel_values)
        evidence = None
        if self.grounder is not None:
            if clip_features is None:
                clip_features = self.text.embed_image(pixel_values, clip_tokens)
            clip_features = F.interpolate(clip_features, (rows, columns), mode="bilinear")
            described = clip_features.flatten(2).mT.to(features.dtype)
            evidence = self.grounder.study(features[:, :, -1], described)
        tokens = self.token_norm(self.image_projection(features.flatten(2)))
        deep = features[:, :, -2:].flatten(2)
        return EncodedImage(pixel_values, (rows, columns), class_token, tokens, evidence, deep)

    def search(self, image: EncodedImage, text: Tensor) -> Findings:
        """Look for (B, P, D) prompt embeddings in the photos."""
        if self.grounder is None:
            return Findings(None, None)
        recognition = None
        if self.recogniser is not None:
            recognition = self.recogniser(image.deep_tokens, self.grounder.distinctive(text))
        return Findings(self.grounder(image.evidence, text), recognition)

    def presence(self, findings: Findings) -> Tensor | None:
        """The probability (B, P) that each photo holds each prompt, if the model can tell."""
        grounding, recognition = findings
        if grounding is None or not self.config.grounding_weight:
            return None
        logits = grounding.presence.float()
        if recognition is not None:
            both = (logits + recognition.presence) / 2 + BENEFIT_OF_DOUBT
            logits = torch.where(recognition.familiar, both, logits)
        return logits.sigmoid()

    def outmatched(self, findings: Findings) -> Tensor:
        """The probability (B, P - 1, N) that a token shows each later prompt and not the first."""
        grounding: Any = findings.grounding
        logits = grounding.relevance.float()
        return (3 * (logits[:, 1:] - logits[:, :1])).sigmoid()

    def confidence(self, presence: Tensor) -> Tensor:
        """The share of a count to keep: 0 if the prompt is absent, 1 if it is present."""
        low, high = self.config.presence_range
        return ((presence - low) / (high - low)).clamp(0, 1)

    def decode(
        self,
        image: EncodedImage,
        text: Tensor,
        mask: Tensor,
        findings: Findings,
        named: Tensor | None = None,
    ) -> Decoded:
        """Count the prompt whose tokens are `text` (B, L, D), and whose findings are the first.

        Where `named` (B,) is false, or the word is new, the count rests on grounding alone.
        """
        tokens, category = image.tokens, self.category_projection(text)
        grounding, recognition = findings
        if grounding is not None:
            if self.training:
                shown = torch.rand_like(mask, dtype=torch.float) >= self.config.category_dropout
                mask = mask & shown
            if named is not None:
                mask = mask & named[:, None]
            exemplars = grounding.exemplars[:, 0].to(tokens.dtype) @ tokens
            tokens = tokens + self.guidance_projection(grounding.guidance[:, 0])
            if recognition is not None:
                mask = mask & recognition.familiar[:, :1]
                cues = recognition.cues() * mask[..., None]
                tokens = tokens + self.recognition_projection(cues.to(tokens.dtype))
            category = torch.cat([category, exemplars], dim=1)
            mask = F.pad(mask, (0, exemplars.shape[1]), value=True)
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
        clip_tokens: int | None = None,
        labels: dict[str, Tensor] | None = None,
        **kwargs: Any,
    ) -> QUANetOutput:
        """Count in one pass. With `labels` from `QUANetProcessor`, also return the loss."""
        image = self.encode_image(pixel_values, clip_tokens=clip_tokens)
        text, mask = self.text(input_ids, attention_mask)
        prompts = text[:, :1]
        if labels is not None and "probe_input_ids" in labels:
            prompts = torch.cat([prompts, self._embed_prompts(labels, "probe")], dim=1)
        findings = self.search(image, prompts)
        decoded = self.decode(image, text, mask, findings, (labels or {}).get("named"))
        density, presence = decoded.density, self.presence(findings)
        if presence is not None:
            presence = presence[:, 0]
            density = density * self.confidence(presence)[:, None, None]
        terms = None if labels is None else self._losses(image, decoded, findings, labels)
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
        findings: Findings,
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
        if config.poisson_weight:
            terms["poisson"] = located * poisson_loss(decoded.density, target)
        if config.instance_weight:
            terms["instance"] = located * instance_loss(decoded.density, target, labels["owners"])
        if config.spacing_weight:
            terms["spacing"] = spacing_loss(decoded.log_spacing, labels["log_spacing"], mass)
        if config.grounding_weight and findings.grounding is not None and "presence" in labels:
            terms["grounding"] = torch.stack(
                [
                    balanced_cross_entropy(getattr(found, name).float(), labels[name])
                    for found in findings
                    if found is not None
                    for name in ("presence", "relevance")
                ]
            ).sum(0)
        return {name: getattr(config, f"{name}_weight") * t.mean() for name, t in terms.items()}
