"""Objects in a photo, with boxes as centre and size in shares of its width and height."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree

SAME_PLACE = 0.35  # of a box's sides: how far apart two finds of one object may be
SAME_SIZE = 2.0  # and the factor by which their sizes may differ
NEAREST = 4
FAINTEST_PEAK = 3e-4  # objects a cell
CLUMP = 1.5  # a peak with more mass is several objects


@dataclass(frozen=True)
class Detections:
    boxes: NDArray[np.float32]  # (N, 4) x, y, width, height
    scores: NDArray[np.float32]  # (N,)
    labels: NDArray[np.intp]  # (N,) which of a lesson's names each has; 0 with no lesson

    @classmethod
    def of(cls, boxes: np.ndarray, scores: np.ndarray) -> Detections:
        return cls(boxes.astype(np.float32), scores.astype(np.float32), np.zeros(len(scores), int))

    @classmethod
    def none(cls) -> Detections:
        return cls.of(np.zeros((0, 4)), np.zeros(0))

    @classmethod
    def joined(cls, parts: Iterable[Detections]) -> Detections:
        every = [cls.none(), *parts]
        columns = zip(*((each.boxes, each.scores, each.labels) for each in every), strict=True)
        return cls(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: np.ndarray) -> Detections:
        return Detections(self.boxes[index], self.scores[index], self.labels[index])

    @property
    def points(self) -> NDArray[np.float32]:
        return self.boxes[:, :2]

    def values_in(self, maps: np.ndarray) -> np.ndarray:
        """What a map (H, W) that spans the photo holds at each centre."""
        x, y = (self.points * maps.shape[::-1]).astype(int).T
        return maps[y.clip(0, maps.shape[0] - 1), x.clip(0, maps.shape[1] - 1)]

    def inside(self, others: Detections) -> NDArray[np.bool_]:
        """Whether each centre lies in the ellipse of one of a few other boxes."""
        offsets = (self.points[:, None] - others.points) / (others.boxes[:, 2:] / 2)
        return (np.square(offsets).sum(2) < 1).any(1)

    def twins_in(self, others: Detections) -> NDArray[np.intp]:
        """For each object, its index among others that were found apart from these, or -1."""
        twins = np.full(len(self), -1)
        if not (len(self) and len(others)):
            return twins
        near = KDTree(others.points).query(self.points, [*range(1, NEAREST + 1)])[1]
        boxes, rivals = self.boxes[:, None], others.boxes[near.clip(max=len(others) - 1)]
        sides = (boxes[..., 2:] + rivals[..., 2:]) / 2
        apart = np.abs((boxes[..., :2] - rivals[..., :2]) / sides).max(2)
        ratio = np.abs(np.log(boxes[..., 2:] / rivals[..., 2:]).mean(2))
        pairs = np.argwhere(
            (apart < SAME_PLACE) & (ratio < np.log(SAME_SIZE)) & (near < len(others))
        )
        taken = set()
        for own, rank in pairs[apart[tuple(pairs.T)].argsort(kind="stable")].tolist():
            if twins[own] < 0 and near[own, rank] not in taken:
                twins[own] = near[own, rank]
                taken.add(near[own, rank])
        return twins

    def likeliest(self, low: float, high: float) -> Detections:
        """The best-scored, as many as the scores add up to when `low` is none and `high` is one.

        A threshold would drop every one of many objects that are each a little doubtful.
        """
        number = round(float(np.interp(self.scores, (low, high), (0, 1)).sum()))
        return self.surest(number)

    def surest(self, number: int) -> Detections:
        return self[np.argsort(-self.scores, kind="stable")[:number]]


def peaks_as_objects(
    density: NDArray[np.float32], room: NDArray[np.float32]
) -> tuple[Detections, NDArray[np.bool_]]:
    """For a model with no object head: a candidate at each peak, scored by the mass nearest to it.

    `room` is the objects' spacing in cells. The mask has the cells of peaks that hold several.
    """
    smooth = ndimage.gaussian_filter(density, 0.7)
    peaks = np.argwhere((smooth == ndimage.maximum_filter(smooth, 3)) & (smooth > FAINTEST_PEAK))
    if not len(peaks):
        return Detections.none(), np.zeros(density.shape, bool)
    owners = KDTree(peaks).query(np.argwhere(np.ones_like(density)))[1]
    mass = np.bincount(owners, density.ravel())
    sides = np.tile(room[tuple(peaks.T)][:, None], 2)
    boxes = np.hstack([peaks[:, ::-1] + 0.5, sides]) / np.tile(density.shape[::-1], 2)
    found = Detections.of(boxes, mass.clip(0, 1))
    return found, (mass > CLUMP)[owners].reshape(density.shape)


def objects_and_crowd(
    candidates: Detections,
    density: NDArray[np.float32],
    crowded: NDArray[np.bool_],
    score_range: Sequence[float],
) -> tuple[Detections, NDArray[np.float32]]:
    """The objects outside the crowded cells of a map, and the density inside them."""
    crowd = density * crowded
    objects = candidates[~candidates.values_in(crowded)].likeliest(*score_range)
    return objects, crowd * (crowded.all() or crowd.sum() >= 0.5)
