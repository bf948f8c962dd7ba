"""DE-CLIP: counts a crowd by matching tiles of a photo to prompts that state a number."""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Self

import open_clip
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, initialization
from transformers.utils import ModelOutput

from .configuration_declip import DECLIPConfig
from .encoders_declip import embed_text, embed_tiles
from .fusion_declip import DeepPrompts
from .hub_declip import KeepsPipeline
from .losses_declip import alignment_ranking_loss, nesting_loss, scale_loss
from .predictor_declip import DECLIPPredictor
from .processing_declip import DECLIPProcessor

NUMBER_PROMPT = "There are {} persons in the crowd"
# A tile passes a filter when plain CLIP finds its first sentence the best.
FILTERS = (
    [f"The object is {x}" for x in ("crowd", "tree", "car", "building", "road", "sky", "wall")],
    [f"The objects are human {x}" for x in ("heads", "bodies", "legs")],
)


@dataclass
class DECLIPOutput(ModelOutput):
    """`count` (B,) is the sum of `density_map` (B, H, W), which spans the input photo.

    `losses` holds the weighted terms of `loss`, by name.
    """

    loss: Tensor | None = None
    count: Tensor | None = None
    density_map: Tensor | None = None
    losses: dict[str, Tensor] | None = None


class Constants(NamedTuple):
    """What depends on the weights but not on the photo."""

    image_prompts: Tensor | None
    text: Tensor  # (N, D) embeddings of the number prompts
    numbers: Tensor  # (N,)


@cache
def token_ids(sentences: tuple[str, ...]) -> list[list[int]]:
    ids = open_clip.tokenize(list(sentences))
    return ids[:, : ids.argmax(1).max() + 1].tolist()


class DECLIPModel(KeepsPipeline, PreTrainedModel):
    """Counts people in photos whose sides are whole numbers of CLIP's tiles."""

    config: DECLIPConfig
    config_class = DECLIPConfig
    base_model_prefix = "declip"
    main_input_name = "pixel_values"
    _supports_sdpa = True
    _no_split_modules = ["DECLIPModel"]  # noqa: RUF012

    def __init__(self, config: DECLIPConfig) -> None:
        super().__init__(config)
        self.clip = open_clip.CLIP(**config.clip_config or {})
        del self.clip.attn_mask  # a buffer that loading would leave uninitialised
        towers = self.clip.transformer, self.clip.visual.transformer
        if config.prompt_depth > (layers := min(tower.layers for tower in towers)):
            raise ValueError(
                f"prompt_depth is {config.prompt_depth}, but CLIP has {layers} layers."
            )
        self.prompts = DeepPrompts(config, (towers[0].width, towers[1].width))
        self.remembered: dict[object, Any] = {}
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, DeepPrompts):
            for prompts in module.parameters(recurse=False):
                initialization.normal_(prompts, std=0.1)
        else:
            super()._init_weights(module)

    def is_trained(self, name: str) -> bool:
        """Whether training changes this tensor of the state dict. The rest are CLIP's."""
        return name.startswith("prompts.")

    def freeze_backbones(self) -> None:
        """Leave gradients on only for the prompts and the fusion module."""
        self.clip.requires_grad_(False)

    def predictor(self, processor: DECLIPProcessor) -> DECLIPPredictor:
        """What counts whole photos of any size with this model."""
        return DECLIPPredictor(self, processor)

    def train(self, mode: bool = True) -> Self:
        self.remembered.pop("constants", None)
        return super().train(mode)

    @property
    def arithmetic(self) -> tuple[object, ...]:
        """What a remembered embedding depends on, apart from the weights."""
        return self.device, self.dtype, torch.is_autocast_enabled(self.device.type)

    def sentence_ids(self, sentences: list[str]) -> Tensor:
        if (key := (self.device, *sentences)) not in self.remembered:
            with torch.inference_mode(False):  # training may need it later
                self.remembered[key] = torch.tensor(token_ids(key[1:]), device=self.device)
        return self.remembered[key]

    def constants(self) -> Constants:
        """Run the fusion and the text encoder: once for a model, unless it is learning."""
        state = self.arithmetic, [tensor._version for tensor in self.prompts.parameters()]
        known_state, known = self.remembered.get("constants", (None, None))
        if known_state == state and not torch.is_grad_enabled():
            return known
        text_prompts, image_prompts = self.prompts()
        ids = self.sentence_ids([NUMBER_PROMPT.format(n) for n in self.config.numbers])
        numbers = torch.tensor(self.config.numbers).float().to(self.device, non_blocking=True)
        fresh = Constants(image_prompts, embed_text(self.clip, ids, text_prompts), numbers)
        if not torch.is_grad_enabled():
            self.remembered["constants"] = state, fresh
        return fresh

    @torch.no_grad()
    def plain_similarities(self, tiles: Tensor, sentences: list[str]) -> Tensor:
        """100 times the cosines (B, S) of tiles and sentences, by CLIP with no prompts."""
        if (key := (self.arithmetic, *sentences)) not in self.remembered:
            self.remembered[key] = embed_text(self.clip, self.sentence_ids(sentences))
        images = embed_tiles(self.clip, tiles.to(self.dtype))[:, 0]
        return 100 * (images[:, None] * self.remembered[key]).sum(2)

    def forward(
        self, pixel_values: Tensor, labels: dict[str, Tensor] | None = None, **kwargs: object
    ) -> DECLIPOutput:
        """Count each tile. With `labels`, a photo is a row of its nested crops, smallest first.

        The labels hold no count that a person made. They are `ranks` (B, crops), the prompt of
        each crop, or a detector's `density` and where it is `known`, shaped as the map.
        """
        side, cells = self.clip.visual.image_size[0], self.clip.visual.grid_size[0]
        rows = pixel_values.shape[2] // side
        tiles = as_tiles(pixel_values.to(self.dtype), side).flatten(0, 1)
        constants = self.constants()
        embeddings = embed_tiles(self.clip, tiles, constants.image_prompts)
        with torch.autocast(self.device.type, enabled=False):  # neighbouring numbers are close
            similarities = 100 * embeddings @ constants.text.T
            if self.config.readout == "expected":
                density = similarities[:, 1:].softmax(-1) @ constants.numbers / cells**2
                if labels is None:  # a tile that is best matched by "0 persons" holds exactly none
                    density = density * (constants.numbers[similarities[:, :1].argmax(-1)] > 0)
            else:
                counts = constants.numbers[similarities[:, 0].argmax(-1)]
                counts = counts * self._passes_filters(tiles) if labels is None else counts
                density = counts[:, None].expand(-1, cells**2) / cells**2
        similarities = similarities.unflatten(0, (len(pixel_values), -1))
        density = density.reshape(len(pixel_values), -1, cells, cells)
        terms = None
        if labels is not None:
            terms = self._losses(similarities, density, constants.numbers, labels)
        return DECLIPOutput(
            loss=None if terms is None else torch.stack(list(terms.values())).sum(),
            count=density.sum((1, 2, 3)),
            density_map=density.unflatten(1, (rows, -1)).transpose(2, 3).flatten(3).flatten(1, 2),
            losses=terms,
        )

    def _passes_filters(self, tiles: Tensor) -> Tensor:
        scores = self.plain_similarities(tiles, [*FILTERS[0], *FILTERS[1]])
        crowd, heads = scores.split([len(sentences) for sentences in FILTERS], dim=1)
        return (crowd.argmax(1) == 0) & (heads.argmax(1) == 0)

    def _losses(
        self, similarities: Tensor, density: Tensor, numbers: Tensor, labels: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        config, terms, ranks = self.config, {}, labels.get("ranks")
        patches = density.flatten(2)
        counts = patches.detach()
        if "density" in labels:
            target, known = (
                as_tiles(labels[name][:, None], density.shape[-1]).flatten(2)
                for name in ("density", "known")
            )
            counts = torch.where(known, target, counts)
            terms["scale"] = scale_loss(similarities[:, :, 1:], patches, target, known, numbers)
        if ranks is None:
            ranks = (counts.sum(2, keepdim=True).log1p() - numbers.log1p()).abs().argmin(2)
        terms["ranking"] = alignment_ranking_loss(similarities[:, :, 0], ranks, config.margin)
        terms["nesting"] = nesting_loss(density)
        weights = {name: getattr(config, f"{name}_weight") for name in terms}
        return {name: weights[name] * t.mean() for name, t in terms.items() if weights[name]}


def as_tiles(maps: Tensor, side: int) -> Tensor:
    """Cut (B, C, H, W) into squares, in reading order: (B, tiles, C, side, side)."""
    return maps.unfold(2, side, side).unfold(3, side, side).flatten(2, 3).transpose(1, 2)
