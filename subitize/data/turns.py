"""Moves points between a photo as it is stored and as its EXIF orientation, `turn`, shows it."""

import numpy as np
from numpy.typing import ArrayLike


def upright(points: ArrayLike, size: tuple[int, int], turn: int) -> np.ndarray:
    """`points` are (..., 2), and `size` is the upright photo's."""
    return mirrored(np.asarray(points, float)[..., :: -1 if turn > 4 else 1], size, turn)


def as_stored(points: ArrayLike, size: tuple[int, int], turn: int) -> np.ndarray:
    return mirrored(np.asarray(points, float), size, turn)[..., :: -1 if turn > 4 else 1]


def mirrored(points: np.ndarray, size: tuple[int, int], turn: int) -> np.ndarray:
    return np.where([turn in (2, 3, 6, 7), turn in (3, 4, 7, 8)], size - points, points)
