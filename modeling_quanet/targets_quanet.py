"""Turns labelled points into the maps that QUANet trains on."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree
from torch import Tensor

from .losses_quanet import sum_pool

LARGEST_SIGMA = 4.0  # cells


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
