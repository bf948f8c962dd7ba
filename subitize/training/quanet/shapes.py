"""Made-up objects for composed scenes."""

import colorsys

import cv2
import numpy as np
from numpy.random import Generator

from subitize.data.schema import Floats, floats

SPRITE_SIDE = 96


def random_colour(rng: Generator) -> Floats:
    return floats(colorsys.hsv_to_rgb(rng.random(), rng.random() ** 0.8, rng.beta(2, 1.1)))


def with_profile(rng: Generator, x: Floats, y: Floats) -> Floats:
    """Distances from an axis that may bend, for a width that varies: a pin, a flask or a pod."""
    widths = rng.uniform(0.25, 1, rng.integers(2, 5))
    ends = np.sort(rng.uniform(-0.85, 0.85, len(widths) - 1))
    profile = (widths / widths.max())[np.searchsorted(ends, y[:, :1])]
    profile = cv2.GaussianBlur(profile, (0, 0), rng.choice([0.5, 4, 12]))
    bend = rng.choice([0, 0, rng.uniform(0.2, 0.6)])
    return floats((x - bend * (2 * y**2 - 1)) / (profile * (1 - bend)))


def drawn_shape(rng: Generator, texture: Floats, bar: bool = False) -> Floats:
    """An RGBA sprite of a made-up object. A `bar` is a long box, like a book's spine.

    `texture` is any RGB picture. Many shapes carry marks and repeated parts, from which a
    counter learns that a thing with parts is still one thing.
    """
    side = SPRITE_SIDE
    x, y = np.meshgrid(*[np.linspace(-1.03, 1.03, side, dtype=np.float32)] * 2)
    power = rng.choice([6, 20]) if bar else rng.choice([2, 2, 2, 2, 2.5, 4, 12, 1.4])
    if not bar and rng.random() < 0.3:
        x, power = with_profile(rng, x, y), rng.choice([2, 3, 8])
    radius, angle = (abs(x) ** power + abs(y) ** power) ** (1 / power), np.arctan2(y, x)
    if not bar and rng.random() < 0.35:  # lumpy, or a star or flower
        lobes = rng.choice([2, 3, 4], 2) if rng.random() < 0.7 else rng.integers(5, 12, 1)
        for number in lobes:
            radius *= 1 + rng.uniform(0.03, 0.2) * (1 + np.cos(number * angle + rng.uniform(0, 7)))
    radius = radius.clip(max=2)
    alpha = ((1 - radius) * side / (3 if bar else rng.choice([3, 3, 3, 10, 24]))).clip(0, 1)

    colour = np.ones((side, side, 1), np.float32) * random_colour(rng)
    if rng.random() < 0.45:
        patch = cv2.resize(texture, (side, side), interpolation=cv2.INTER_AREA)
        colour += rng.uniform(0.2, 1) * (patch - colour)
    for _ in range(rng.choice([0, 0, 1, 1, 2, 3])):
        inner, frequency = rng.uniform(0.25, 0.85), rng.uniform(5, 16)
        pattern = [
            abs(y - rng.uniform(-0.8, 0.8)) < rng.uniform(0.03, 0.25),
            (np.sin(frequency * x) * np.sin(3 * frequency * y) > 0.3)
            & (abs(x) < 0.5)
            & (abs(y) < inner),
            np.sin(2 * frequency * (y + inner * x - x / 2)) > 0,
            radius < inner,
            abs(radius - inner) < 0.07,
            (np.cos(frequency * x) + np.cos(frequency * y) > 1.1) & (radius < 0.8),
            (np.sin(round(frequency) * 2 * angle) > 0) & (radius > 0.8),
        ][rng.integers(3 if bar else 7)]
        colour += (pattern * rng.uniform(0.3, 1))[..., None] * (random_colour(rng) - colour)

    if rng.random() < 0.7:  # lit as a ball or a cylinder
        light = rng.normal(0, 0.4, 2)
        depth = np.sqrt((1 - (x**2 if bar else radius**2)).clip(0))
        shade = (depth + light[0] * x + light[1] * y).clip(0, 1.2)
        colour *= (1 + rng.uniform(0.2, 0.75) * (shade - 1))[..., None]
        if rng.random() < 0.5:
            glint = (x - light[0] * 0.7) ** 2 + (0 if bar else (y - light[1] * 0.7) ** 2)
            colour += (
                rng.uniform(0.1, 0.8) * np.exp(-glint * rng.uniform(8, 50)).clip(1e-6)[..., None]
            )
    if bar or rng.random() < 0.3:
        colour *= (1 - rng.uniform(0.2, 0.8) * (radius > rng.uniform(0.8, 0.93)))[..., None]
    if not bar and rng.random() < 0.08:
        alpha *= radius > rng.uniform(0.25, 0.6)
    return np.dstack([colour.clip(0, 1), alpha]).astype(np.float32)
