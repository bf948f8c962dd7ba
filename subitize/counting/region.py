"""Keeps the part of a count that lies in a box or a polygon."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw
from scipy.spatial import KDTree

from .points import locate
from .predictor import Floats

MOST_CORNERS = 10_000
FINENESS = 8  # samples along a cell's side, to find the share of it that is inside


def polygon_of(region: ArrayLike) -> Floats:
    """The corners (N, 2) of a box x1, y1, x2, y2, or of a polygon of three or more x, y."""
    try:
        corners = np.array(region, np.float32).reshape(-1, 2)
    except ValueError, TypeError:
        corners = np.zeros((0, 2), np.float32)
    if not 2 <= len(corners) <= MOST_CORNERS or not (abs(corners) < 1e7).all():
        raise ValueError(
            f"A region is a box x1, y1, x2, y2 or a polygon of 3 to {MOST_CORNERS:,} x, y pairs, "
            "in pixels."
        )
    if len(corners) == 2:
        if (corners[0] >= corners[1]).any():
            raise ValueError(
                "A box is x1, y1, x2, y2 with x1 < x2 and y1 < y2, not a width and height."
            )
        corners = corners.ravel()[[[0, 1], [2, 1], [2, 3], [0, 3]]]
    if np.linalg.matrix_rank(corners - corners[0]) < 2:
        raise ValueError("The region has no area: its corners lie on one line.")
    if corners.max() <= 1:
        raise ValueError("A region is in pixels, not in shares of the photo from 0 to 1.")
    return corners


def within(density: Floats, polygon: Floats, size: tuple[int, int], by_object: bool) -> Floats:
    """The density inside the polygon. `by_object`, one on its edge goes where its dot is."""
    if (polygon.min(0) >= size).any() or (polygon.max(0) <= 0).any():
        raise ValueError(f"The region lies outside the photo, which is {size[0]} x {size[1]}.")
    rows, columns = density.shape
    if by_object and len(points := locate(density)):
        inside = contains(polygon, points * np.divide(size, (columns, rows)))
        cells = np.argwhere(density > 0)
        kept = np.zeros(density.shape, bool)
        kept[tuple(cells.T)] = inside[KDTree(points).query(cells[:, ::-1] + 0.5)[1]]
        return density * kept
    mask = Image.new("L", (FINENESS * columns, FINENESS * rows))
    ImageDraw.Draw(mask).polygon((polygon * mask.size / size).ravel().tolist(), fill=255)
    return density * (np.asarray(mask.reduce(FINENESS)) / np.float32(255))


def contains(polygon: Floats, points: np.ndarray) -> NDArray[np.bool_]:
    """Whether each point is inside. One on an edge that two polygons share is in only one."""
    inside, (x, y) = np.zeros(len(points), bool), points.T
    for ends in zip(polygon, np.roll(polygon, 1, axis=0), strict=True):
        (x1, y1), (x2, y2) = sorted(ends, key=lambda corner: corner[1])
        inside ^= (y1 <= y) & (y < y2) & ((x - x1) * (y2 - y1) < (x2 - x1) * (y - y1))
    return inside
