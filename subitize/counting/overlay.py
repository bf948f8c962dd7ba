"""Draws a count on its photo."""

from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, ImageOps

from .points import gaps_of

if TYPE_CHECKING:
    from .result import CountResult

SIDES = 1024, 2048  # the long side is brought into this range, so that dots can be read
SMALLEST_TYPE = 9
REGIONS_A_SIDE = 4
DOT = 0.13  # the radius of a dot, as a share of its object's room
PALETTE = (
    *("#ffffff", "#ff3d9a", "#22d3ee", "#facc15", "#4ade80", "#fb923c", "#a78bfa", "#2563eb"),
    *("#dc2626", "#0d9488", "#a16207", "#fbcfe8"),
)


def picture_of(
    results: Sequence[CountResult], numbers: bool, density: bool, side: int | None = None
) -> Image.Image:
    """One photo's results, on a picture whose long side is `side` or else within `SIDES`."""
    first = results[0]
    scale = (side or float(np.clip(max(first.image.size), *SIDES))) / max(first.image.size)
    width, height = (max(1, round(each * scale)) for each in first.image.size)
    picture = first.image.resize((width, height), reducing_gap=3.0)
    if density or not first.locates:
        draw_glow(picture, np.sum([each.density for each in results], axis=0))
    if first.region is not None:
        draw_outline(picture, first.region * scale)
    for name, zone in first.zones.items():
        if zone.region is not None:
            total = sum(each.zones[name].count for each in results)
            draw_outline(picture, zone.region * scale, f"{name}: {total:,.0f}")
    if not first.locates:
        draw_regional_counts(picture, first.density)
    for result, colour in zip(results, cycle(PALETTE)):
        if result.boxes is not None and len(result.boxes):
            draw_dots(picture, result.boxes * scale, colour, numbers)
    names = [f"{each.count:,.0f} {each.prompt}" for each in results]
    return with_legend(picture, names) if len(results) > 1 else picture


def draw_glow(picture: Image.Image, density: NDArray[np.floating]) -> None:
    if density.sum() >= 0.5:
        # Full strength is the density at a typical object, not at the one densest spot.
        typical = np.square(density).sum() / density.sum()
        heat = Image.fromarray((255 * (density / (1.5 * typical)).clip(0, 1)).astype(np.uint8))
        heat = heat.resize(picture.size)
        glow = ImageOps.colorize(heat, "#5b21b6", "#fde047", mid="#f43f5e")
        picture.paste(glow, mask=heat.point(lambda value: min(140, 1.2 * value)))


def draw_dots(
    picture: Image.Image, boxes: NDArray[np.floating], colour: str, numbers: bool
) -> None:
    """A dot on each object, or a ring around one that a dot would hide."""
    draw, longest = ImageDraw.Draw(picture), max(picture.size)
    points, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]).mean(1)
    gaps = gaps_of(points.astype(np.float32), longest)
    rooms = np.minimum(np.where(sizes > 0, sizes, longest / 25), 1.5 * gaps)
    digits = max(2, len(str(len(points))))
    type_size = min(longest / 60, 0.45 * float(np.median(rooms)) / (0.6 * digits))
    numbered = numbers and type_size >= SMALLEST_TYPE
    font = ImageFont.load_default(max(type_size, SMALLEST_TYPE))
    for number, (point, room, gap) in enumerate(zip(points.tolist(), rooms, gaps, strict=True), 1):
        radius = float(np.clip(DOT * room, 1.5, longest / 100))
        if numbered:
            draw.circle(point, type_size * (0.3 * digits + 0.2), colour, "black")
            draw.text(point, str(number), "black", font, "mm")
        elif radius < 2 and gap > 2 * room + 4:
            draw.circle(point, room / 2 + 4, None, "black", width=3)
            draw.circle(point, room / 2 + 3, None, colour)
        else:
            draw.circle(point, radius, colour, "black", width=int(radius > 2))


def with_legend(picture: Image.Image, names: Sequence[str]) -> Image.Image:
    """The picture above a line for each name, so that no object is covered."""
    line = max(16, max(picture.size) // 36)
    font = ImageFont.load_default(0.65 * line)
    width = max(font.getlength(name) for name in names) + 2 * line
    columns = max(1, int(picture.width // width))
    height = picture.height + line * (1 + (len(names) - 1) // columns) + line // 2
    whole = Image.new("RGB", (picture.width, height), "#1f2937")
    whole.paste(picture)
    draw = ImageDraw.Draw(whole)
    for index, (name, colour) in enumerate(zip(names, cycle(PALETTE))):
        x, y = (
            index % columns * width + 0.7 * line,
            picture.height + (index // columns + 0.75) * line,
        )
        draw.circle((x, y), line / 4, colour, "black")
        draw.text((x + line / 2, y), " ".join(name.split()), "white", font, "lm")
    return whole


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


def draw_outline(picture: Image.Image, polygon: NDArray[np.floating], title: str = "") -> None:
    draw, corners = ImageDraw.Draw(picture), [*polygon.ravel().tolist(), *polygon[0].tolist()]
    for colour, width in (("black", 6), ("#22d3ee", 3)):
        draw.line(corners, colour, width)
    x, y = polygon[polygon.sum(1).argmin()].clip(0) + 8
    font = ImageFont.load_default(max(picture.size) / 45)
    draw.text((x, y), title, "#22d3ee", font, stroke_width=2, stroke_fill="black")
