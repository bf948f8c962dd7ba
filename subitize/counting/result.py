"""What a counter returns."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .overlay import draw_dots, draw_outline, draw_regional_counts, glowing
from .points import locate


@dataclass(frozen=True, eq=False)
class CountResult:
    """The count of one prompt in one photo."""

    prompt: str
    count: float
    density: NDArray[np.float32] = field(repr=False)  # spans the photo; sums to the count
    image: Image.Image = field(repr=False)  # the upright photo
    locates: bool = field(default=True, repr=False)  # whether the map tells individuals apart
    region: NDArray[np.float32] | None = field(default=None, repr=False)  # the counted polygon

    @cached_property
    def points(self) -> NDArray[np.float32] | None:
        """(N, 2) x, y in the upright photo's pixels, where N is the rounded count."""
        scale = np.divide(self.image.size, self.density.shape[::-1], dtype=np.float32)
        return locate(self.density) * scale if self.locates else None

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
