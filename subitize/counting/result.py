"""What a counter returns."""

import io
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from .density import density_of, with_aspect
from .examples import corners_of, shares_of
from .overlay import picture_of
from .points import gaps_of, locate, reading_order
from .predictor import Floats, Found
from .region import contains, within

if TYPE_CHECKING:
    try:  # or transformers would require them of whoever loads a package
        import pandas
        import supervision
    except ImportError:
        pass

CROWD_SCORE = 0.5  # of a point that shows a crowd's spread, not one object
CROWD_BOX = 0.1  # of the photo's short side: the largest box of such a point
NO_POINTS = 'This model does not locate individuals, so it has no points. Use the "quanet" model.'


@dataclass(frozen=True, eq=False)
class CountResult:
    """The count of one prompt in one photo. Places are in the upright photo's pixels."""

    prompt: str
    count: float
    range: tuple[int, int]  # holds the true count about eight times in ten
    doubt: str | None  # why to check this count, and what to try
    image: Image.Image = field(repr=False)  # the upright photo
    found: Found = field(repr=False)
    locates: bool = field(default=True, repr=False)  # whether the model tells individuals apart
    region: Floats | None = field(default=None, repr=False)  # the counted polygon
    zones: Mapping[str, CountResult] = field(default_factory=dict, repr=False)
    checked: bool = field(default=False, repr=False)  # by a person

    @classmethod
    def of(cls, prompt: str, image: Image.Image, found: Found, locates: bool) -> Self:
        crowd, boxes, scores, assessment = found
        crowd, (low, high, doubt, _) = with_aspect(crowd, image.size), assessment
        count = len(boxes) + float(crowd.sum())
        ends = max(0, round(min(low, count))), round(max(high, count))
        return cls(prompt, count, ends, doubt, image, (crowd, boxes, scores, assessment), locates)

    def within(self, region: Floats) -> Self:
        """The part of it inside a polygon (N, 2), with its share of the range."""
        crowd, boxes, scores, assessment = self.found
        crowd = within(crowd, region, self.image.size, by_object=self.locates)
        inside = contains(region, centres_of(boxes))
        count = int(inside.sum()) + float(crowd.sum())
        share = count / self.count if self.count else 1
        ends = math.floor(share * self.range[0] + 1e-6), math.ceil(share * self.range[1] - 1e-6)
        found = crowd, boxes[inside], scores[inside], assessment
        return replace(self, count=count, range=ends, found=found, region=region, zones={})

    def with_zones(self, zones: Mapping[str, Floats]) -> Self:
        return replace(self, zones={name: self.within(each) for name, each in zones.items()})

    def by_zone(self) -> list[tuple[str | None, CountResult]]:
        """Its zones with their names or, if it has none, itself."""
        return [*self.zones.items()] or [(None, self)]

    @property
    def urgency(self) -> float:
        """The higher, the sooner it should be checked. It is 0 if there is no doubt."""
        return (1 + self.range[1] - self.range[0]) / (self.count + 5) if self.doubt else 0

    def corrected(self, add: Iterable[ArrayLike] = (), remove: Iterable[int] = ()) -> Self:
        """As a person checked it: with more points or boxes, and less some indices of `points`."""
        kept, added = np.delete(self._located, list(remove), axis=0), corners_of(add, None)
        shares_of(added, self.image.size)
        if len(kept):  # a point gets a box of the usual size, as far as the photo has room
            room = np.minimum(added[:, :2], self.image.size - added[:, :2])
            reach = np.minimum(np.median(kept[:, 2:4] - kept[:, :2], axis=0) / 2, room)
            added += np.hstack([-reach, reach]) * (added[:, :1] == added[:, 2:3])
        boxes = np.vstack([kept[:, :4], added])
        scores = np.r_[kept[:, 4], np.ones(len(added), np.float32)]
        found = 0 * self.found[0], boxes, scores, (len(boxes), len(boxes), None, dict[str, float]())
        result = replace(self.of(self.prompt, self.image, found, True), region=self.region)
        zones = {name: each.region for name, each in self.zones.items() if each.region is not None}
        return replace(result, checked=True).with_zones(zones)

    @cached_property
    def density(self) -> Floats:
        """A map (H, W) that spans the photo and sums to the count."""
        crowd, boxes, *_ = self.found
        return crowd + density_of(boxes, self.image.size, crowd.shape)

    @property
    def boxes(self) -> Floats | None:
        """(N, 4) x1, y1, x2, y2 in reading order, where N is the rounded count."""
        return self._objects[:, :4] if self.locates else None

    @property
    def scores(self) -> Floats | None:
        """(N,) from 0 to 1."""
        return self._objects[:, 4] if self.locates else None

    @cached_property
    def points(self) -> Floats | None:
        """(N, 2) x, y."""
        return None if self.boxes is None else centres_of(self.boxes)

    @cached_property
    def _objects(self) -> Floats:
        (crowd, boxes, scores, _), size = self.found, np.array(self.image.size)
        spread = locate(crowd) * (size / crowd.shape[::-1]).astype(np.float32)
        reach = gaps_of(spread, CROWD_BOX * size.min())[:, None] / 2
        reach = np.minimum(reach.clip(min=0.5), np.minimum(spread, size - spread))
        rows = [
            np.column_stack([boxes, scores]),
            np.column_stack([spread - reach, spread + reach, np.full(len(spread), CROWD_SCORE)]),
        ]
        objects = np.concatenate(rows, dtype=np.float32)
        return objects[reading_order(centres_of(objects), size[1])]

    @property
    def _located(self) -> Floats:
        if not self.locates:
            raise ValueError(NO_POINTS)
        return self._objects

    def overlay(self, numbers: bool = True, density: bool = False) -> Image.Image:
        """The photo with a dot on each object, or with the density and regional counts.

        Dots carry their place in `points`, from 1, if `numbers` is set and they have room.
        """
        return picture_of([self], numbers, density)

    def to_pandas(self) -> pandas.DataFrame:
        return Results([self]).to_pandas()

    def to_supervision(self) -> supervision.Detections:
        return Results([self]).to_supervision()

    def _repr_jpeg_(self) -> bytes:
        return Results([self])._repr_jpeg_()


class Results(list[CountResult]):
    """The results of several prompts in one photo."""

    def overlay(self, numbers: bool = True, density: bool = False) -> Image.Image:
        """One picture of them all, with dots coloured by name and a legend."""
        return picture_of(self, numbers, density)

    def to_pandas(self) -> pandas.DataFrame:
        """A row for each object: label, x, y, x1, y1, x2, y2 and score."""
        objects, _, labels = self._columns()
        columns = ["x", "y", "x1", "y1", "x2", "y2", "score"]
        table = import_module("pandas").DataFrame(
            np.c_[centres_of(objects), objects], None, columns
        )
        table.insert(0, "label", labels)
        return table

    def to_supervision(self) -> supervision.Detections:
        objects, numbers, labels = self._columns()
        return import_module("supervision").Detections(
            objects[:, :4], confidence=objects[:, 4], class_id=numbers, data={"class_name": labels}
        )

    def _columns(self) -> tuple[Floats, np.ndarray, np.ndarray]:
        """The objects' boxes and scores (N, 5), and the number and the text of each one's name."""
        parts = [each._located for each in self]
        numbers = np.repeat(np.arange(len(parts)), [len(each) for each in parts])
        return np.vstack(parts), numbers, np.array([each.prompt for each in self])[numbers]

    def _repr_jpeg_(self) -> bytes:
        file = io.BytesIO()
        self.overlay().save(file, "JPEG", quality=85)
        return file.getvalue()


def centres_of(boxes: Floats) -> Floats:
    return (boxes[:, :2] + boxes[:, 2:4]) / 2
