"""Reads one point for each object off a density map."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree


def locate(density: NDArray[np.float32]) -> NDArray[np.float32]:
    """As many points as the rounded sum, as (N, 2) x, y in cells.

    Each peak of the map takes the mass nearest to it. Points go to the peaks by mass, and a peak
    that holds several objects spreads its points over its cells.
    """
    number = round(float(density.sum()))
    if number == 0:
        return np.zeros((0, 2), np.float32)
    smooth = ndimage.gaussian_filter(density, 0.7)
    occupied = smooth >= min(1e-4, 0.01 * smooth.max())
    cells = np.argwhere(occupied)[:, ::-1] + 0.5
    mass = smooth[occupied].astype(np.float64)
    peaks = cells[(smooth == ndimage.maximum_filter(smooth, 3))[occupied]]
    owner = KDTree(peaks).query(cells)[1]
    shares = np.bincount(owner, mass, len(peaks)) * number / mass.sum()

    # Sainte-Lague apportionment: a peak's k-th point is worth its share over k - 1/2.
    bids = np.ceil(shares).astype(int) + 1
    bidder = np.repeat(np.arange(len(peaks)), bids)
    rank = np.arange(len(bidder)) - np.repeat(bids.cumsum() - bids, bids)
    won = np.argsort(-shares[bidder] / (rank + 0.5), kind="stable")[:number]
    bidder, rank = bidder[won], rank[won]
    seats = np.bincount(bidder, minlength=len(peaks))[bidder]

    points, shared = peaks[bidder], seats > 1
    if shared.any():
        order = owner.argsort(kind="stable")
        quantile = shares.cumsum()[bidder] - shares[bidder] * (rank + 0.5) / seats
        index = np.searchsorted(mass[order].cumsum() * number / mass.sum(), quantile[shared])
        points[shared] = cells[order[index.clip(max=len(order) - 1)]]
    for _ in range(3):  # each point settles on the centre of the mass around it
        nearest = KDTree(points).query(cells)[1]
        weight, *moments = (np.bincount(nearest, mass**2 * v, number) for v in (1, *cells.T))
        fed = weight > 0
        points[fed] = np.column_stack(moments)[fed] / weight[fed, None]
    return points.astype(np.float32)


def gaps_of(points: NDArray[np.float32], most: float) -> NDArray[np.float64]:
    """The distance (N,) from each point to the nearest other one, up to `most`."""
    return KDTree(points).query(points, k=[2])[0][:, 0].clip(max=most)


def reading_order(points: NDArray[np.float32], height: float) -> NDArray[np.intp]:
    """Row by row, where a row is a little over half as tall as the objects' spacing."""
    if not len(points):
        return np.zeros(0, np.intp)
    room = np.median(gaps_of(points, height))
    rows, top = np.empty(len(points)), -np.inf
    for index in points[:, 1].argsort(kind="stable"):
        top = points[index, 1] if points[index, 1] - top > 0.6 * room else top
        rows[index] = top
    return np.lexsort((points[:, 0], rows))
