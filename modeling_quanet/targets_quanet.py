"""Turns labelled points into the maps that QUANet trains on."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree
from torch import Tensor

from .losses_quanet import sum_pool

LARGEST_SIGMA = 4.0  # cells
RESOLVED = 3.0  # the least spacing, in cells, at which an object has a region of its own
REACH = 0.75  # of its spacing


def spacing_of(points: NDArray[np.float32], sizes: NDArray[np.float32]) -> NDArray[np.float32]:
    """The room that each object has: its size, or less where its neighbours are closer."""
    distances = KDTree(points).query(points, k=[2, 3])[0].mean(1)  # infinite with too few
    return np.minimum(sizes, 1.3 * distances).astype(np.float32)


def target_maps(
    points: Tensor, spacing: Tensor, grid: tuple[int, int], cells: int, blur: float
) -> tuple[Tensor, Tensor]:
    """Return a density map of `cells` cells a token that sums to N, and log spacing a token.

    `points` (N, 2) as x, y and `spacing` (N,) are in tokens. Each point becomes a Gaussian whose
    sigma is `blur` times its spacing and at least one cell: the centre of a large object is
    less certain than that of a small one.
    """
    sigma = (blur * spacing * cells).clamp(1, LARGEST_SIGMA)[:, None]
    down, across = (
        (-0.5 * ((torch.arange(side * cells) + 0.5 - at[:, None] * cells) / sigma) ** 2).softmax(1)
        for side, at in zip(grid, (points[:, 1], points[:, 0]), strict=True)
    )
    # Subnormal tails would slow every later product down.
    down, across = (torch.where(bell > 1e-9, bell, 0) for bell in (down, across))
    density = down.T @ across
    weighted = down.T @ (across * spacing.clamp(min=0.05).log()[:, None])
    mass, total = sum_pool(torch.stack([density, weighted]), cells)
    return density, total / mass.clamp(min=1e-6)


def owner_map(
    points: NDArray[np.float32], spacing: NDArray[np.float32], grid: tuple[int, int], cells: int
) -> Tensor:
    """Number each cell: 0 far from all objects, 1 among crowded ones, and from 2 by its object."""
    owners = np.zeros((grid[0] * cells, grid[1] * cells), np.int32)
    if len(points):
        places = (points[:, ::-1] * cells).astype(int).clip(0, np.array(owners.shape) - 1)
        owners[tuple(places.T)] = np.arange(len(points)) + 1
        distances, seeds = ndimage.distance_transform_edt(owners == 0, return_indices=True)
        nearest = owners[tuple(seeds)] - 1
        separate = spacing * cells >= RESOLVED
        numbers = np.where(separate, separate.cumsum() + 1, 1).clip(max=owners.size + 1)
        reach = np.maximum(REACH * spacing * cells, RESOLVED + 1)
        owners[:] = numbers[nearest] * (distances <= reach[nearest])
    return torch.from_numpy(owners)
