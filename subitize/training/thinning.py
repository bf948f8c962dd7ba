"""Keeps points apart."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree


def thinned(points: np.ndarray, radii: np.ndarray | float) -> np.ndarray:
    return points[unshadowed(points, radii)]


def unshadowed(points: np.ndarray, radii: np.ndarray | float) -> NDArray[np.bool_]:
    """Which points (N, 2) are outside the radius of every earlier one that stays."""
    kept = np.ones(len(points), bool)
    for index, near in enumerate(KDTree(points).query_ball_point(points, radii)):
        if kept[index]:
            kept[[other for other in near if other > index]] = False
    return kept
