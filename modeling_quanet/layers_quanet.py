"""The layers that turn a photo's guided tokens into density and objects."""

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn

from .configuration_quanet import QUANetConfig
from .decoder_quanet import DACDecoder, InteractionBlock, mlp
from .exemplars_quanet import ExemplarMatcher, Exemplars
from .objects_quanet import Candidates, ObjectHead

if TYPE_CHECKING:
    from .modeling_quanet import EncodedImage

type Prompt = tuple[Tensor, Tensor]  # tokens (B, L, D) and their mask (B, L)


class Decoded(NamedTuple):
    density: Tensor  # (B, H, W) objects a cell
    streams: list[Tensor]
    log_spacing: Tensor  # (B, rows, columns) log of the room that one object has, in tokens
    objects: Candidates | None
    labels: Tensor | None = None  # (B, K) which of a lesson's names each candidate has


class CountingLayers(nn.Module):
    """A model has these layers, and each lesson that it was taught has a tuned copy."""

    def add_counting_layers(self, config: QUANetConfig) -> None:
        width = config.hidden_size
        self.category_norm = nn.LayerNorm(width)
        self.interaction = nn.ModuleList(
            InteractionBlock(width, config.interaction_heads, config.mlp_ratio)
            for _ in range(config.interaction_blocks)
        )
        self.norm = nn.LayerNorm(width)
        self.decoder = DACDecoder(config)
        self.spacing_head = mlp(width, width // 2, 1)
        self.matcher = ExemplarMatcher(width) if config.takes_examples else None
        self.object_head = ObjectHead(config) if config.object_head else None

    def counted(
        self,
        image: EncodedImage,
        tokens: Tensor,
        contexts: list[Prompt],
        exemplars: Exemplars | None,
        candidates: int | None,
    ) -> Decoded:
        """`tokens` are the image's, with any prompt's guidance, and attend to the `contexts`."""
        cues = None
        if exemplars is not None:
            if self.matcher is None:
                raise ValueError("This model was trained without examples.")
            guidance, category, cues = self.matcher(image.looks, exemplars)
            tokens, contexts = tokens + guidance, [*contexts, (category, exemplars.mask)]
        category, mask = (torch.cat(parts, dim=1) for parts in zip(*contexts, strict=True))
        category = self.category_norm(category)
        for block in self.interaction:
            tokens = block(tokens, category, mask)
        tokens = self.norm(tokens)
        density, streams, features = self.decoder(tokens, image.grid, image.pixel_values)
        spacing = self.spacing_head(tokens).float().view(-1, *image.grid)
        objects = None
        if self.object_head is not None:
            objects = self.object_head(
                image.looks, tokens, features, density, spacing, cues, candidates
            )
        return Decoded(density, streams, spacing, objects)
