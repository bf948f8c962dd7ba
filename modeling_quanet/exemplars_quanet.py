"""Finds what looks like some marked objects, the exemplars, in this photo or in another."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .decoder_quanet import mlp
from .sampling_quanet import Grid, as_map, in_boxes

EXEMPLAR_CUES = 13
COLOUR_SPREAD = 0.6  # of normalised pixels: about 35 levels of 255


class Looks(NamedTuple):
    """How a photo looks, as maps (B, C, H, W), or how its exemplars do, as (B, E, C)."""

    appearance: Tensor  # DINOv2's last tokens
    tokens: Tensor  # the paper's F_I
    colour: Tensor


class Exemplars(NamedTuple):
    looks: Looks
    sizes: Tensor  # (B, E, 2) width and height in tokens; 0 where they are not known
    mask: Tensor  # (B, E) false for padding


def looks_in(maps: Looks, boxes: Tensor, grid: Grid) -> Looks:
    """How the objects in boxes (B, E, 4) look. A click is a box of no size."""
    return Looks(*(in_boxes(each, boxes, grid) for each in maps))


class ExemplarMatcher(nn.Module):
    """Like the grounder, it tells the tokens only how alike things are, not what they are."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.guidance = mlp(EXEMPLAR_CUES, width, width)
        self.size = nn.Linear(3, width)

    def forward(self, photo: Looks, exemplars: Exemplars) -> tuple[Tensor, Tensor, Tensor]:
        """Return guidance (B, N, C), the exemplars as a category (B, E, C), and the cues."""
        mask, grid = exemplars.mask[..., None], photo.tokens.shape[2:]
        weights = mask / mask.sum(1, keepdim=True).clamp(min=1)
        cues = []
        for maps, wanted in zip(photo[:2], exemplars.looks[:2], strict=True):
            likeness = (F.normalize(wanted, dim=2) @ F.normalize(maps.flatten(2), dim=1)).float()
            mean, best = (likeness * weights).sum(1), likeness.masked_fill(~mask, 0).amax(1)
            cues += [4 * best - 2, 4 * mean - 2, 4 * (mean - mean.mean(1, keepdim=True))]
        gaps = (photo.colour[:, None] - exemplars.looks.colour[..., None, None]).square().mean(2)
        alike = ((-gaps / COLOUR_SPREAD**2).exp() * mask[..., None]).amax(1, keepdim=True)
        cells = alike.shape[2] // grid[0]
        cues += [2 * pool(alike, cells).flatten(1) - 1 for pool in (F.max_pool2d, F.avg_pool2d)]

        sized = (exemplars.sizes[..., :1] > 0) & mask
        sizes = torch.cat([exemplars.sizes.clamp(min=0.1).log() - 0.7, sized], dim=2) * sized
        shares = sized / sized.sum(1, keepdim=True).clamp(min=1)
        typical = (sizes * shares).sum(1, keepdim=True)
        spread = ((sizes - typical).abs() * shares).sum((1, 2))[:, None, None]
        constant = torch.cat([typical, spread, torch.ones_like(spread)], dim=2)
        constant = constant.expand(-1, grid[0] * grid[1], -1)
        given = mask.any(1, keepdim=True)
        every = torch.cat([torch.stack(cues, dim=2), constant], dim=2) * given
        dtype = self.size.weight.dtype
        category = exemplars.looks.tokens.to(dtype) + self.size(sizes.to(dtype))
        return self.guidance(every.to(dtype)) * given, category, as_map(every, (grid[0], grid[1]))
