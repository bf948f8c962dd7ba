"""A labelled picture, and the geometry that moves its points with its pixels."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image
from scipy.spatial import KDTree

from subitize.data.schema import Floats, Objects, floats, objects_of, photo_of


@dataclass(frozen=True)
class Marks:
    """The objects of one kind in a scene. `count` exceeds the points where only it is known."""

    count: int
    points: Floats  # (N, 2) x, y
    extents: Floats  # (N, 2) width, height

    @property
    def located(self) -> bool:
        return len(self.points) == self.count

    @property
    def sizes(self) -> Floats:
        return np.sqrt(self.extents.prod(1))

    def __add__(self, other: Marks) -> Marks:
        return Marks(
            self.count + other.count,
            np.concatenate([self.points, other.points]),
            np.concatenate([self.extents, other.extents]),
        )


NO_MARKS = Marks(0, np.zeros((0, 2), np.float32), np.zeros((0, 2), np.float32))


@dataclass(frozen=True)
class Scene:
    image: Image.Image
    marks: dict[str, Marks]

    def crop(self, box: tuple[Any, ...], size: tuple[int, int]) -> Scene:
        """Resize `box`, in pixels, to `size`, keeping the objects whose points are inside."""
        corner, far = floats(box[:2]), floats(box[2:])
        scale = floats(size) / (far - corner)
        marks = {}
        for label, old in self.marks.items():
            inside = ((old.points >= corner) & (old.points < far)).all(1)
            count = int(inside.sum()) if old.located else old.count
            marks[label] = Marks(
                count, (old.points[inside] - corner) * scale, old.extents[inside] * scale
            )
        return Scene(self.image.resize(size, Image.Resampling.BICUBIC, box), marks)

    def mirrored(self) -> Scene:
        shift, sign = floats([self.image.width, 0]), floats([-1, 1])
        return Scene(
            self.image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
            {k: replace(m, points=shift + sign * m.points) for k, m in self.marks.items()},
        )

    def transposed(self) -> Scene:
        return Scene(
            self.image.transpose(Image.Transpose.TRANSPOSE),
            {
                k: Marks(m.count, m.points[:, ::-1], m.extents[:, ::-1])
                for k, m in self.marks.items()
            },
        )


def side_by_side(left: Scene, right: Scene) -> Scene:
    """Join two scenes of the same height."""
    image = Image.fromarray(np.hstack([np.asarray(left.image), np.asarray(right.image)]))
    marks = dict(left.marks)
    for label, old in right.marks.items():
        moved = replace(old, points=old.points + floats([left.image.width, 0]))
        marks[label] = marks.get(label, NO_MARKS) + moved
    return Scene(image, marks)


def stacked(top: Scene, bottom: Scene) -> Scene:
    """Join two scenes of the same width."""
    return side_by_side(top.transposed(), bottom.transposed()).transposed()


def scene_of(row: dict[str, Any]) -> Scene:
    image = photo_of(row)
    return Scene(image, {each.label: marks_of(each, image.size) for each in objects_of(row)})


def marks_of(objects: Objects, size: tuple[int, int]) -> Marks:
    """Give each point an extent: its own box, the nearest example's, or the gap to neighbours."""
    # Published sets have points just outside the photo, which count in their totals.
    points = objects.points.clip(0, floats(size) - 0.01)
    corners, far = objects.boxes[:, :2], objects.boxes[:, 2:]
    if not len(points):
        return replace(NO_MARKS, count=objects.count)
    if len(corners) == len(points):
        extents = far - corners
    elif len(corners):
        extents = (far - corners)[KDTree((corners + far) / 2).query(points)[1]]
    else:
        gaps = KDTree(points).query(points, k=[2, 3, 4])[0].mean(1)
        extents = np.minimum(gaps, min(size) / 12)[:, None].repeat(2, axis=1)
    return Marks(objects.count, points, extents.clip(min=1).astype(np.float32))
