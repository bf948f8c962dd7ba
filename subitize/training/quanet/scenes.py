"""A labelled picture, and the geometry that moves its points with its pixels."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.spatial import KDTree

from subitize.data.schema import Floats, Objects, Row, floats, objects_of, photo_of


@dataclass(frozen=True)
class Marks:
    """The objects of one kind in a scene. `count` exceeds the points where only it is known."""

    count: int
    points: Floats  # (N, 2) x, y
    extents: Floats  # (N, 2) width, height
    boxed: NDArray[np.bool_]  # (N,) whether the extent is that of its own box, or a guess

    @property
    def located(self) -> bool:
        return len(self.points) == self.count

    @property
    def sizes(self) -> Floats:
        return np.sqrt(self.extents.prod(1))

    def inside(self, corner: Floats, far: Floats) -> Marks:
        """Those in a window. A box that the window cuts is cut too, as a labeller would draw it."""
        if not self.located:
            return self
        low, high = self.points - self.extents / 2, self.points + self.extents / 2
        low, high = low.clip(corner, far), high.clip(corner, far)
        visible = (high - low).prod(1) > LEAST_VISIBLE * self.extents.prod(1)
        centred = ((self.points >= corner) & (self.points < far)).all(1)
        kept, boxed = np.where(self.boxed, visible, centred), self.boxed[:, None]
        points = np.where(boxed, (low + high) / 2, self.points)
        extents = np.where(boxed, high - low, self.extents)
        return Marks(int(kept.sum()), points[kept], extents[kept], self.boxed[kept])

    def __add__(self, other: Marks) -> Marks:
        return Marks(
            self.count + other.count,
            np.concatenate([self.points, other.points]),
            np.concatenate([self.extents, other.extents]),
            np.concatenate([self.boxed, other.boxed]),
        )


NO_MARKS = Marks(0, np.zeros((0, 2), np.float32), np.zeros((0, 2), np.float32), np.zeros(0, bool))
LEAST_VISIBLE = 0.3  # the share of an object that must show for it to count


@dataclass(frozen=True)
class Scene:
    image: Image.Image
    marks: dict[str, Marks]

    def crop(self, box: tuple[float, float, float, float], size: tuple[int, int]) -> Scene:
        """Resize `box`, in pixels, to `size`, with the objects that are inside."""
        corner, far = floats(box[:2]), floats(box[2:])
        scale = floats(size) / (far - corner)
        inside = {label: each.inside(corner, far) for label, each in self.marks.items()}
        marks = {
            label: replace(
                each, points=(each.points - corner) * scale, extents=each.extents * scale
            )
            for label, each in inside.items()
        }
        return Scene(self.image.resize(size, Image.Resampling.BICUBIC, box), marks)

    def turned(self, angle: float, fill: tuple[int, int, int]) -> Scene:
        """Turn it about its middle, anticlockwise. Each object is taken for an ellipse."""
        size, cos, sin = floats(self.image.size), np.cos(angle), np.sin(angle)
        turn = floats([[cos, -sin], [sin, cos]])
        marks = {
            label: replace(
                each,
                points=(each.points - size / 2) @ turn + size / 2,
                extents=np.sqrt(each.extents**2 @ turn**2),
            ).inside(0 * size, size)
            for label, each in self.marks.items()
        }
        image = self.image.rotate(np.degrees(angle), Image.Resampling.BILINEAR, fillcolor=fill)
        return Scene(image, marks)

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
                k: replace(m, points=m.points[:, ::-1], extents=m.extents[:, ::-1])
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


def scene_of(row: Row) -> Scene:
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
    boxed = np.full(len(points), len(corners) == len(points))
    return Marks(objects.count, points, floats(extents.clip(min=1)), boxed)
