"""Draws a count on its photo."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, ImageOps
from scipy.spatial import KDTree

SIDES = 1024, 2048  # the long side is brought into this range, so that dots can be read
SMALLEST_TYPE = 9
REGIONS_A_SIDE = 4


def glowing(photo: Image.Image, density: NDArray[np.floating]) -> Image.Image:
    scale = float(np.clip(max(photo.size), *SIDES)) / max(photo.size)
    size = max(1, round(photo.width * scale)), max(1, round(photo.height * scale))
    picture = photo.resize(size, reducing_gap=3.0)
    if density.sum() >= 0.5:
        # Full strength is the density at a typical object, not at the one densest spot.
        typical = np.square(density).sum() / density.sum()
        heat = Image.fromarray((255 * (density / (1.5 * typical)).clip(0, 1)).astype(np.uint8))
        heat = heat.resize(size)
        glow = ImageOps.colorize(heat, "#5b21b6", "#fde047", mid="#f43f5e")
        picture.paste(glow, mask=heat.point(lambda value: min(140, 1.2 * value)))
    return picture


def draw_dots(picture: Image.Image, points: NDArray[np.floating], numbers: bool) -> None:
    draw, longest = ImageDraw.Draw(picture), max(picture.size)
    room = float(np.median(KDTree(points).query(points, k=[2])[0].clip(max=longest)))
    digits = max(2, len(str(len(points))))
    type_size = min(longest / 50, 0.85 * room / (0.6 * digits + 0.5))
    numbered = numbers and type_size >= SMALLEST_TYPE
    font = ImageFont.load_default(max(type_size, SMALLEST_TYPE))
    radius = type_size * (0.3 * digits + 0.2) if numbered else np.clip(room / 6, 1.5, longest / 160)
    for number, point in enumerate(points.tolist(), start=1):
        draw.circle(point, float(radius), "white", "black", width=1 if radius > 2 else 0)
        if numbered:
            draw.text(point, str(number), "black", font, "mm")


def draw_regional_counts(picture: Image.Image, density: NDArray[np.floating]) -> None:
    """Whole counts that add up to the rounded total, on a grid of nearly square regions."""
    draw, longest = ImageDraw.Draw(picture), max(picture.size)
    down, across = (
        np.linspace(0, side, max(1, round(REGIONS_A_SIDE * side / max(density.shape))) + 1).astype(
            int
        )
        for side in density.shape
    )
    sums = np.add.reduceat(np.add.reduceat(density, down[:-1], 0), across[:-1], 1)
    counts = np.diff(sums.cumsum().round(), prepend=0).reshape(sums.shape)
    ys, xs = down * picture.height / density.shape[0], across * picture.width / density.shape[1]
    font = ImageFont.load_default(longest / 28)
    for (row, column), count in np.ndenumerate(counts):
        box = xs[column], ys[row], xs[column + 1], ys[row + 1]
        draw.rectangle(box, outline="white")
        centre = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
        draw.text(centre, f"{count:,.0f}", "white", font, "mm", stroke_width=3, stroke_fill="black")


def draw_outline(picture: Image.Image, polygon: NDArray[np.floating]) -> None:
    corners = [*polygon.ravel().tolist(), *polygon[0].tolist()]
    for colour, width in (("black", 6), ("#22d3ee", 3)):
        ImageDraw.Draw(picture).line(corners, colour, width)
