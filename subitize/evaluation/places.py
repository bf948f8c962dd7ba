"""Compares where a counter puts objects with where they are labelled."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial import KDTree

from subitize.counting.points import gaps_of
from subitize.data.schema import Floats, Objects

LARGEST_GUESS = 0.1  # of the photo's short side, for an object with no box


def grid_error(density: Floats, points: Floats, level: int) -> float:
    """One photo's GAME: the summed count error of 4 ** level regions. Points run from 0 to 1."""
    parts = 2**level
    # The share of each cell that lies in each band, since bands need not end on whole cells.
    down, across = (
        np.diff((np.linspace(0, side, parts + 1)[:, None] - np.arange(side)).clip(0, 1), axis=0)
        for side in density.shape
    )
    x, y = points.clip(0, 1).T
    truth = np.histogram2d(y, x, parts, [(0, 1), (0, 1)])[0]
    return float(np.abs(down @ density @ across.T - truth).sum())


def sizes_of(objects: Objects, size: tuple[int, int]) -> Floats:
    """Each object's size: that of its box, of the example boxes, or else the gap to the next."""
    sides = np.sqrt((objects.boxes[:, 2:] - objects.boxes[:, :2]).prod(1))
    if len(sides) == objects.count:
        return sides
    if len(sides):
        return np.full(objects.count, np.median(sides))
    return gaps_of(objects.points, LARGEST_GUESS * min(size))


def matches(found: Floats, truth: Floats, sizes: Floats) -> int:
    """The most true points that can each be given a found point of its own, within its size."""
    if not (len(found) and len(truth)):
        return 0
    near = KDTree(found).query_ball_point(truth, sizes)
    starts, columns = np.cumsum([0, *map(len, near)]), np.concatenate(near).astype(int)
    graph = csr_array((np.ones(len(columns)), columns, starts), (len(truth), len(found)))
    return int((maximum_bipartite_matching(graph) >= 0).sum())
