"""Cuts a photo's token grid into overlapping tiles, and joins their maps again."""

import math
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Tile(NamedTuple):
    """A window of the token grid that covers the photo at one zoom."""

    rows: range
    columns: range
    grid: tuple[int, int]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    @property
    def box(self) -> tuple[float, float, float, float]:
        (height, width), rows, columns = self.grid, self.rows, self.columns
        return columns.start / width, rows.start / height, columns.stop / width, rows.stop / height

    @property
    def tokens(self) -> int:
        return len(self.rows) * len(self.columns)

    @property
    def centre(self) -> np.ndarray:
        return np.reshape(self.box, (2, 2)).mean(0)

    def to_photo(self, boxes: np.ndarray) -> np.ndarray:
        """Boxes (N, 4) of centre and size, from this tile's tokens to shares of the photo."""
        corner = np.array([self.columns.start, self.rows.start, 0, 0])
        return ((boxes + corner) / np.tile(self.grid[::-1], 2)).astype(np.float32)

    def from_photo(self, boxes: np.ndarray) -> np.ndarray:
        corner = np.array([self.columns.start, self.rows.start, 0, 0])
        return (boxes * np.tile(self.grid[::-1], 2) - corner).astype(np.float32)

    def depth(self, points: np.ndarray) -> np.ndarray:
        """How far, in tokens, points (N, 2) of the photo are inside the edges that cut it."""
        edges, tokens = np.reshape(self.box, (2, 2)), np.array(self.grid[::-1])
        low, high = np.where([edges[0] > 0, edges[1] < 1], edges, [[-np.inf], [np.inf]])
        return (np.minimum(points - low, high - points) * tokens).min(1)

    def touches(self, other: Tile) -> bool:
        pairs = zip(self[:2], other[:2], strict=True)
        return all(a.start < b.stop and b.start < a.stop for a, b in pairs)

    def cells(self, per_token: int = 1) -> tuple[slice, ...]:
        return tuple(slice(s.start * per_token, s.stop * per_token) for s in self[:2])

    def weights(self, per_token: int) -> Tensor:
        """Blending weights that fall towards the edges, where a tile sees objects cut."""
        down, across = (
            torch.minimum(ramp := torch.arange(side * per_token) + 0.5, ramp.flip(0)) ** 2
            for side in self.shape
        )
        return down[:, None] * across


def spans(length: int, longest: int, overlap: int) -> list[range]:
    """The fewest equal spans of at most `longest` that cover `length` and overlap."""
    number = max(1, math.ceil((length - overlap) / (longest - overlap)))
    size = math.ceil((length + (number - 1) * overlap) / number)
    starts = (round(i * (length - size) / max(1, number - 1)) for i in range(number))
    return [range(start, start + size) for start in starts]


def tiles_of(grid: tuple[int, int], longest: int, overlap: int) -> list[Tile]:
    sides = (spans(length, longest, overlap) for length in grid)
    return [Tile(rows, columns, grid) for rows, columns in product(*sides)]


def blend(parts: dict[Tile, Tensor], per_token: int) -> Tensor:
    """Join the tiles' (..., h, w) maps, so that an object on a seam counts once."""
    tile, part = next(iter(parts.items()))
    if len(parts) == 1:
        return part
    shape = [side * per_token for side in tile.grid]
    total, weight = part.new_zeros(*part.shape[:-2], *shape), part.new_zeros(shape)
    for tile, part in parts.items():
        (rows, columns), weights = tile.cells(per_token), tile.weights(per_token).to(part)
        total[..., rows, columns] += part * weights
        weight[rows, columns] += weights
    return total / weight
