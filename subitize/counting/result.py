"""What a counter returns."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
from PIL import Image

from .density import density_of, with_aspect
from .overlay import draw_dots, draw_outline, draw_regional_counts, glowing
from .points import gaps_of, locate, reading_order
from .predictor import Floats, Found
from .region import contains, within

CROWD_SCORE = 0.5  # of a point that shows a crowd's spread, not one object
CROWD_BOX = 0.1  # of the photo's short side: the largest box of such a point


@dataclass(frozen=True, eq=False)
class CountResult:
    """The count of one prompt in one photo. Places are in the upright photo's pixels."""

    prompt: str
    count: float
    image: Image.Image = field(repr=False)  # the upright photo
    found: Found = field(repr=False)
    locates: bool = field(default=True, repr=False)  # whether the model tells individuals apart
    region: Floats | None = field(default=None, repr=False)  # the counted polygon

    @classmethod
    def of(
        cls, prompt: str, image: Image.Image, found: Found, locates: bool, region: Floats | None
    ) -> Self:
        crowd, boxes, scores = found
        crowd = with_aspect(crowd, image.size)
        if region is not None:
            crowd = within(crowd, region, image.size, by_object=locates)
            inside = contains(region, centres_of(boxes))
            boxes, scores = boxes[inside], scores[inside]
        count = len(boxes) + float(crowd.sum())
        return cls(prompt, count, image, (crowd, boxes, scores), locates, region)

    @cached_property
    def density(self) -> Floats:
        """A map (H, W) that spans the photo and sums to the count."""
        crowd, boxes, _ = self.found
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
        (crowd, boxes, scores), size = self.found, np.array(self.image.size)
        spread = locate(crowd) * (size / crowd.shape[::-1]).astype(np.float32)
        reach = gaps_of(spread, CROWD_BOX * size.min())[:, None] / 2
        reach = np.minimum(reach.clip(min=0.5), np.minimum(spread, size - spread))
        rows = [
            np.column_stack([boxes, scores]),
            np.column_stack([spread - reach, spread + reach, np.full(len(spread), CROWD_SCORE)]),
        ]
        objects = np.concatenate(rows, dtype=np.float32)
        return objects[reading_order(centres_of(objects), size[1])]

    def overlay(self, numbers: bool = True) -> Image.Image:
        """The photo with the density as a glow, and a dot on each object or regional counts.

        Dots carry their place in `points`, from 1, if `numbers` is set and they have room.
        """
        picture = glowing(self.image, self.density)
        scale = np.divide(picture.size, self.image.size)
        if self.region is not None:
            draw_outline(picture, self.region * scale)
        if self.points is None:
            draw_regional_counts(picture, self.density)
        elif len(self.points):
            draw_dots(picture, self.points * scale, numbers)
        return picture


def centres_of(boxes: Floats) -> Floats:
    return (boxes[:, :2] + boxes[:, 2:4]) / 2
