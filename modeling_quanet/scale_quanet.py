"""The rule for scale: where objects are too small, count again at a scale that gives them room."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .detections_quanet import Detections
from .passes_quanet import EncodedPhoto, TileResult
from .processing_quanet import QUANetProcessor
from .tiles_quanet import Tile, blend, tiles_of

STEPS = (1.5, 2.0, 3.0, 4.0)  # few, so that prompts share their tiles
TILE_SIDE, TILE_OVERLAP = 24, 3  # tokens; attention makes a larger tile dearer for its area
SEAM = 0.6  # tokens: this near the middle of an overlap, both tiles may report an object
SURE = 0.5


@dataclass(eq=False)
class Estimate:
    """What is known of one kind of thing in one photo, at the closest scale so far."""

    photo: EncodedPhoto
    tiles: list[Tile]
    maps: Tensor  # (2, H, W) the density, and the objects' spacing in tokens
    candidates: Detections
    spent: int = 0  # tokens
    earlier: float | None = None  # the density's sum before the latest pass, if there was one

    @classmethod
    def empty(cls, photo: EncodedPhoto, tiles: list[Tile], cells: int) -> Estimate:
        rows, columns = tiles[0].grid
        return cls(photo, tiles, torch.zeros(2, rows * cells, columns * cells), Detections.none())

    @property
    def grid(self) -> tuple[int, int]:
        return self.tiles[0].grid

    @property
    def cells(self) -> int:
        return self.maps.shape[1] // self.grid[0]

    def enlarged(self, step: float) -> Estimate:
        """The same estimate on the tiles of a larger scale."""
        tiles = tiles_at(self.grid, step)
        size = [side * self.cells for side in tiles[0].grid]
        maps = F.interpolate(self.maps[None], size, mode="bilinear")[0]
        maps[0] *= self.maps[0].numel() / maps[0].numel()
        maps[1] *= step
        return Estimate(self.photo, tiles, maps, self.candidates, self.spent)

    def tiles_with_small(self, spacing: float) -> list[Tile]:
        """The tiles that hold an object with less than this spacing."""
        small = self.maps[0] * (self.maps[1] < spacing)
        return [tile for tile in self.tiles if small[tile.cells(self.cells)].sum() > 0.5]

    def updated(self, results: dict[Tile, TileResult]) -> Estimate:
        """With these tiles counted anew. An object that they may have cut stays as it was."""
        parts = {tile: self.maps[:, *tile.cells(self.cells)] for tile in self.tiles}
        maps = blend(parts | {tile: each.maps for tile, each in results.items()}, self.cells)
        old = self.candidates
        longest = (old.boxes[:, 2:] * self.grid[::-1]).max(1, initial=0)
        large = (longest > 2 * TILE_OVERLAP) & (old.scores > SURE)
        found = Detections.none()
        for tile in self.tiles:
            own = results[tile].candidates if tile in results else old[~large]
            own = own[~own.inside(old[large])] if tile in results else own
            depths = [other.depth(own.points) for other in self.tiles if other.touches(tile)]
            own = own[tile.depth(own.points) >= np.max(depths, axis=0).clip(0) - 2 * SEAM]
            twins = own.twins_in(found)
            np.maximum.at(found.scores, twins[twins >= 0], own.scores[twins >= 0])
            found = Detections.joined([found, own[twins < 0]])
        spent = self.spent + sum(tile.tokens for tile in results)
        earlier = float(self.maps[0].sum()) if self.spent else None
        found = Detections.joined([old[large], found])
        return Estimate(self.photo, self.tiles, maps, found, spent, earlier)


def tiles_at(grid: tuple[int, int], step: float) -> list[Tile]:
    return tiles_of((round(step * grid[0]), round(step * grid[1])), TILE_SIDE, TILE_OVERLAP)


def step_for(spacing: float, estimate: Estimate, settings: QUANetProcessor) -> float | None:
    """The least step that gives objects of this spacing room, as far as the photo's pixels go."""
    pixels = max(estimate.grid) * settings.patch_size / max(estimate.photo.photo.size)
    steps = [step for step in STEPS if step * pixels <= settings.max_enlargement]
    if spacing >= settings.min_spacing or not steps:
        return None
    return next((step for step in steps if step * spacing >= settings.zoomed_spacing), steps[-1])


def closer(estimate: Estimate, settings: QUANetProcessor) -> tuple[Estimate, list[Tile]] | None:
    """The estimate at its next scale and the tiles to count there, or None if it is final."""
    density, spacing = estimate.maps.flatten(1).numpy()
    density = density.clip(0)
    if (count := density.sum()) <= max(settings.zoom_above, settings.few_small[0]):
        return None
    # The spacing below which the smallest objects lie, leaving a few aside.
    few = np.clip(settings.small_share * count, settings.few_small[0], settings.few_small[1])
    order = spacing.argsort()
    small = spacing[order[min(np.searchsorted(density[order].cumsum(), few), len(order) - 1)]]
    if (step := step_for(small, estimate, settings)) is None:
        return None
    larger = estimate.enlarged(step)
    due = larger.tiles_with_small(step * settings.zoomed_spacing)
    affordable = estimate.spent + sum(tile.tokens for tile in due) <= settings.max_tokens
    return (larger, due) if due and affordable else None
