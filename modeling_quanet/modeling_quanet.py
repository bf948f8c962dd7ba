"""QUANet (arXiv 2507.06679): a density map of whatever a text prompt names, and its objects."""

from dataclasses import dataclass
from typing import NamedTuple, NotRequired, Self, TypedDict, cast

import open_clip
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import box_convert
from transformers import PreTrainedModel, initialization
from transformers.utils import ModelOutput

from .clip_quanet import clip_towers
from .configuration_quanet import LessonConfig, QUANetConfig
from .decoder_quanet import DensityProjection, mlp
from .encoders_quanet import BertEncoder, PatchEncoder, PromptEncoder, VisionEncoder, normalized
from .exemplars_quanet import Exemplars, Looks, looks_in
from .grounding_quanet import Evidence, Grounder, Grounding
from .hub_quanet import KeepsPipeline
from .layers_quanet import CountingLayers, Decoded, Prompt
from .lessons_quanet import Lesson
from .migration_quanet import RENAMED_TENSORS
from .objective_quanet import weighted_losses
from .predictor_quanet import QUANetPredictor
from .processing_quanet import QUANetProcessor
from .recognition_quanet import RECOGNITION_CUES, Recogniser, Recognition
from .sampling_quanet import Grid, as_map
from .siglip_quanet import siglip_towers

DINO_SMALL_WIDTH = 384
BENEFIT_OF_DOUBT = 0.6  # logits: either helper may miss a small thing that the other sees


@dataclass
class QUANetOutput(ModelOutput):
    """`count` (B,) is the sum of `density_map` (B, H, W), which spans the input photo.

    `presence` (B,) is the probability that the photo holds the prompt at all. A model with an
    object head gives candidate `boxes` (B, K, 4), as x1, y1, x2, y2 in the input's pixels, and
    their `scores` (B, K). `losses` holds the weighted terms of `loss`, by name.
    """

    loss: Tensor | None = None
    count: Tensor | None = None
    density_map: Tensor | None = None
    presence: Tensor | None = None
    boxes: Tensor | None = None
    scores: Tensor | None = None
    losses: dict[str, Tensor] | None = None


class Features(TypedDict):
    """The image encoders' own output, which stays the same while they are frozen."""

    class_token: Tensor  # (B, C)
    patches: Tensor  # (B, N, blocks, C)
    clip: NotRequired[Tensor]  # (B, 2D, h, w)


class EncodedImage(NamedTuple):
    """Photos after the encoders, ready for any number of prompts."""

    pixel_values: Tensor
    grid: Grid
    class_token: Tensor  # (B, C)
    tokens: Tensor  # (B, N, hidden_size), the paper's F_I
    deep_tokens: Tensor  # (B, N, C') the last two feature blocks
    looks: Looks
    evidence: Evidence | None = None


class Findings(NamedTuple):
    """What the two helpers make of P prompts. A model may have neither."""

    grounding: Grounding | None = None
    recognition: Recognition | None = None


class QUANetModel(KeepsPipeline, PreTrainedModel, CountingLayers):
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
        self.text: PromptEncoder | BertEncoder
        self.clip_image: PatchEncoder | None
        if config.siglip_config:
            self.text, self.clip_image = siglip_towers(config.siglip_config)
        elif config.clip_config:
            self.text, self.clip_image = clip_towers(open_clip.CLIP(**config.clip_config))
        else:
            self.text, self.clip_image = BertEncoder(config), None
        self.image_projection = nn.Linear(len(config.feature_blocks) * self.vision.width, width)
        self.category_projection = nn.Linear(self.text.width, width)
        self.quantity_projection = nn.Linear(self.vision.width, self.text.width)
        self.token_norm = nn.LayerNorm(width) if config.normalize_tokens else nn.Identity()
        self.grounder = self.recogniser = None
        if self.clip_image is not None:
            self.grounder = Grounder(config, self.text.width)
            self.guidance_projection = mlp(self.grounder.guidance_size, width, width)
        if self.clip_image is not None and config.known_words:
            deep = min(2, len(config.feature_blocks)) * self.vision.width
            self.recogniser = Recogniser(len(config.known_words), self.text.width, deep)
            self.recognition_projection = nn.Linear(RECOGNITION_CUES, width, bias=False)
        self.add_counting_layers(config)
        self.lessons = nn.ModuleList(
            Lesson(config, cast(LessonConfig, each), self.vision.width) for each in config.lessons
        )
        self.post_init()

    @classmethod
    def from_pretrained(cls, *arguments: object, **options: object) -> Self:
        # By default transformers would fetch compiled GPU kernels from the Hub, and run them.
        defaults = {"key_mapping": RENAMED_TENSORS, "use_kernels": False}
        return super().from_pretrained(*arguments, **defaults | options)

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
        return ".backbone." not in name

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
        return blocks + (self.clip_image.blocks() if self.clip_image else [])

    def predictor(self, processor: QUANetProcessor) -> QUANetPredictor:
        """What counts whole photos of any size with this model."""
        return QUANetPredictor(self, processor)

    def features(self, pixel_values: Tensor, clip_tokens: int | None) -> Features:
        """Run the image encoders on normalised pixels; the image-text one if it has tokens."""
        class_token, patches = self.vision(pixel_values.to(self.dtype))
        features = Features(class_token=class_token, patches=patches)
        if self.clip_image is not None and clip_tokens:
            features["clip"] = self.clip_image(pixel_values, clip_tokens)
        return features

    def encode_image(self, pixel_values: Tensor, known: Features | None = None) -> EncodedImage:
        """Prepare normalised pixels for any prompt. `known` spares the pass through DINOv2."""
        pixel_values = pixel_values.to(self.dtype)
        rows, columns = (side // self.vision.patch_size for side in pixel_values.shape[-2:])
        grid = rows, columns
        known = known or self.features(pixel_values, None)
        class_token, features = known["class_token"].to(self.dtype), known["patches"].to(self.dtype)
        tokens = self.token_norm(self.image_projection(features.flatten(2)))
        deep = features[:, :, -2:].flatten(2)
        colour = F.interpolate(pixel_values.float(), (4 * rows, 4 * columns), mode="bilinear")
        looks = Looks(as_map(features[:, :, -1], grid), as_map(tokens, grid), colour)
        return EncodedImage(pixel_values, grid, class_token, tokens, deep, looks)

    def described(self, image: EncodedImage, clip_features: Tensor) -> EncodedImage:
        """Add what grounding a prompt needs, from `clip_image`'s features (B, 2D, h, w)."""
        assert self.grounder is not None
        appearance = image.looks.appearance.flatten(2).mT
        features = F.interpolate(clip_features, image.grid, mode="bilinear").flatten(2).mT
        return image._replace(evidence=self.grounder.study(appearance, features.to(appearance)))

    def search(self, image: EncodedImage, text: Tensor | None) -> Findings:
        """Look for (B, P, D) prompt embeddings in the photos."""
        if self.grounder is None or text is None:
            return Findings()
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

    def is_present(self, findings: Findings) -> Tensor | None:
        """Yes or no (B, P). A prompt that describes the whole photo well is always present."""
        if (presence := self.presence(findings)) is None or findings.grounding is None:
            return None
        present = presence > self.config.presence_threshold
        if self.config.photo_threshold is None:
            return present
        return present | (findings.grounding.cosine > self.config.photo_threshold)

    def decode(
        self,
        image: EncodedImage,
        prompt: Prompt | None,
        findings: Findings,
        exemplars: Exemplars | None = None,
        candidates: int | None = None,
        lesson: int | None = None,
    ) -> Decoded:
        """Count what the prompt names, whose findings are the first, or what the exemplars show.

        `candidates` fixes the number of possible objects, for a graph of fixed shape. A `lesson`,
        by its number, needs neither prompt nor exemplars.
        """
        tokens, contexts = image.tokens, list[Prompt]()
        if prompt is not None:
            tokens, contexts = self._prompted(tokens, prompt, findings)
        layers = self if lesson is None else cast(Lesson, self.lessons[lesson])
        return layers.counted(image, tokens, contexts, exemplars, candidates)

    def _prompted(
        self, tokens: Tensor, prompt: Prompt, findings: Findings
    ) -> tuple[Tensor, list[Prompt]]:
        """The tokens with a prompt's guidance added, and the category that they attend to.

        A word that was not trained on is masked, so that its count rests on grounding alone.
        """
        category, mask = self.category_projection(prompt[0]), prompt[1]
        grounding, recognition = findings
        if grounding is None:
            return tokens, [(category, mask)]
        if self.training:
            mask = mask & (torch.rand_like(mask, dtype=torch.float) >= self.config.category_dropout)
        best = grounding.exemplars[:, 0].to(tokens.dtype) @ tokens
        tokens = tokens + self.guidance_projection(grounding.guidance[:, 0])
        if recognition is not None:
            mask = mask & recognition.familiar[:, :1]
            cues = recognition.cues() * mask[..., None]
            tokens = tokens + self.recognition_projection(cues.to(tokens.dtype))
        return tokens, [(category, mask), (best, torch.ones_like(best[..., 0]).bool())]

    def forward(
        self,
        pixel_values: Tensor,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        clip_tokens: int | None = None,
        labels: dict[str, Tensor] | None = None,
        features: Features | None = None,
        lesson: int | None = None,
        **kwargs: object,
    ) -> QUANetOutput:
        """Count in one pass. With `labels` from `QUANetProcessor`, also return the loss.

        Labels may hold `example_boxes`, which then join the prompt or stand in for it.
        """
        if pixel_values.dtype == torch.uint8:
            pixel_values = normalized(pixel_values)
        prompt, findings, given = None, Findings(), labels or {}
        tokens = None if input_ids is None else clip_tokens or self.config.clip_tokens
        features = features or self.features(pixel_values, tokens)
        image = self.encode_image(pixel_values, features)
        if "clip" in features:
            image = self.described(image, features["clip"].float())
        if input_ids is not None:
            text, mask = self.text(input_ids, attention_mask)
            if "named" in given:
                mask = mask & given["named"][:, None]
            prompt = text, mask
            probes = [self._embed_prompts(given, "probe")] if "probe_input_ids" in given else []
            findings = self.search(image, torch.cat([text[:, :1], *probes], dim=1))
        decoded = self.decode(image, prompt, findings, self._exemplars(image, given), None, lesson)
        density, objects, presence = decoded.density, decoded.objects, self.presence(findings)
        present = self.is_present(findings) if lesson is None else None
        kept = 1 if present is None else present[:, :1]
        terms = None if labels is None else self._losses(image, decoded, findings, labels)
        density = (density.flatten(1) * kept).view_as(density)
        return QUANetOutput(
            loss=None if terms is None else torch.stack(list(terms.values())).sum(),
            count=density.sum((1, 2)),
            density_map=density,
            presence=None if presence is None else presence[:, 0],
            boxes=objects and box_convert(objects.boxes, "cxcywh", "xyxy") * self.vision.patch_size,
            scores=objects and objects.scores * kept,
            losses=terms,
        )

    @staticmethod
    def _exemplars(image: EncodedImage, labels: dict[str, Tensor]) -> Exemplars | None:
        """Each photo's exemplars, which are marked in the photo that `example_photos` numbers."""
        if "example_boxes" not in labels:
            return None
        shown = Looks(*(maps[labels["example_photos"]] for maps in image.looks))
        looks = looks_in(shown, labels["example_boxes"], image.grid)
        return Exemplars(looks, labels["example_sizes"], labels["example_mask"])

    def _embed_prompts(self, labels: dict[str, Tensor], kind: str) -> Tensor:
        """Embed the labels' (B, P, L) prompts of one kind as (B, P, D)."""
        ids, mask = labels[f"{kind}_input_ids"], labels[f"{kind}_attention_mask"]
        text, _ = self.text(ids.flatten(0, 1), mask.flatten(0, 1))
        return text[:, 0].unflatten(0, ids.shape[:2])

    def _losses(
        self, image: EncodedImage, decoded: Decoded, findings: Findings, labels: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        similarities = None
        if self.config.alignment_weight and "factual" in labels:
            photo = self.quantity_projection(image.class_token)[:, None]
            quantities = self._embed_prompts(labels, "quantity")
            similarities = F.cosine_similarity(photo, quantities, dim=2)
        return weighted_losses(self.config, decoded, findings, similarities, labels)
