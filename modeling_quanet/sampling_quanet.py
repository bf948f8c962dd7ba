"""Reads maps at points x, y and inside boxes x, y, width, height, all in tokens."""

import torch
import torch.nn.functional as F
from torch import Tensor

type Grid = tuple[int, int]  # rows and columns of tokens


def as_map(tokens: Tensor, grid: Grid) -> Tensor:
    """Tokens (B, N, C) as a map (B, C, rows, columns)."""
    return tokens.mT.unflatten(2, grid)


def centres(rows: int, columns: int, like: Tensor) -> Tensor:
    """The x, y (rows * columns, 2) of the middle of each cell of a map, in cells."""
    y, x = (torch.arange(side, device=like.device) + 0.5 for side in (rows, columns))
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=-1).flatten(0, 1)


def at_points(maps: Tensor, points: Tensor, grid: Grid) -> Tensor:
    """The values (B, K, C) at points (B, K, 2) of maps (B, C, H, W) of any resolution."""
    places = torch.stack([points[..., 0] / grid[1], points[..., 1] / grid[0]], dim=-1)
    places = 2 * places[:, None].float() - 1
    values = F.grid_sample(maps.float(), places, padding_mode="border", align_corners=False)
    return values[:, :, 0].mT


def in_boxes(maps: Tensor, boxes: Tensor, grid: Grid) -> Tensor:
    """The mean (B, K, C) of four samples well inside each box (B, K, 4)."""
    steps = 0.36 * (centres(2, 2, boxes) - 1)
    points = boxes[..., None, :2] + steps * boxes[..., None, 2:]
    return at_points(maps, points.flatten(1, 2), grid).unflatten(1, (-1, 4)).mean(2)


def mass_in(density: Tensor, boxes: Tensor, grid: Grid) -> Tensor:
    """The sum (B, K) of density maps (B, H, W) inside each box (B, K, 4)."""
    integral = F.pad(density.cumsum(1).cumsum(2), (1, 0, 1, 0))[:, None]
    corners = boxes[..., None, :2] + (centres(2, 2, boxes) - 1) * boxes[..., None, 2:]
    places = 2 * torch.stack([corners[..., 0] / grid[1], corners[..., 1] / grid[0]], dim=-1) - 1
    sums = F.grid_sample(integral, places, padding_mode="border", align_corners=True)[:, 0]
    return (sums[..., 0] - sums[..., 1] - sums[..., 2] + sums[..., 3]).clamp(min=0)
