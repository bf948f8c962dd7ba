"""What a counter returns."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps

from .points_counting import locate

OVERLAY_SIDES = 640, 2048  # the long side is brought into this range, so that dots can be seen


@dataclass(frozen=True, eq=False)
class CountResult:
    """The count of one prompt in one photo."""

    prompt: str
    count: float
    density: NDArray[np.float32] = field(repr=False)  # spans the photo; sums to the count
    image: Image.Image = field(repr=False)  # the upright photo

    @cached_property
    def points(self) -> NDArray[np.float32]:
        """(N, 2) x, y in the upright photo's pixels, where N is the rounded count."""
        scale = np.divide(self.image.size, self.density.shape[::-1], dtype=np.float32)
        return locate(self.density) * scale

    def overlay(self) -> Image.Image:
        """The photo with the density as a glow and a dot on each object."""
        longest = max(self.image.size)
        scale = float(np.clip(longest, *OVERLAY_SIDES)) / longest
        size = max(1, round(self.image.width * scale)), max(1, round(self.image.height * scale))
        picture = self.image.resize(size, reducing_gap=3.0)
        if not len(self.points):
            return picture

        # Full strength is the density at a typical object, not at the one densest spot.
        typical = np.square(self.density).sum() / self.density.sum()
        strength = (self.density / (1.5 * typical)).clip(0, 1)
        heat = Image.fromarray((255 * strength).astype(np.uint8)).resize(size)
        glow = ImageOps.colorize(heat, "#5b21b6", "#fde047", mid="#f43f5e")
        picture.paste(glow, mask=heat.point(lambda value: min(160, 1.3 * value)))

        draw = ImageDraw.Draw(picture)
        radius = float(
            np.clip(np.sqrt(np.prod(size) / len(self.points)) / 12, 1.5, max(size) / 160)
        )
        for x, y in (self.points * scale).tolist():
            draw.circle((x, y), radius, fill="white", outline="black", width=round(radius / 3))
        return picture
