"""What lies behind and in front of a composed scene's objects."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from subitize.data.schema import Floats, floats

from .shapes import random_colour


def background(rng: Generator, photo: Floats, plain: bool) -> Floats:
    """The photo, sharp or blurred, or a plain surface lit unevenly."""
    if not plain:
        return photo.copy() if rng.random() < 0.7 else cv2.blur(photo, (15, 15))
    colour = random_colour(rng) if rng.random() < 0.65 else floats([rng.choice([0.05, 0.3, 1])] * 3)
    canvas = np.ones_like(photo) * colour
    if rng.random() < 0.25:
        canvas += rng.uniform(0.1, 0.4) * (photo - canvas)
    if rng.random() < 0.2:
        rule(rng, canvas)
    if rng.random() < 0.2:  # a dish, which is not one of the things on it
        size = np.array(canvas.shape[1::-1])
        centre, axes = rng.normal(0.5, 0.05, 2) * size, rng.uniform(0.8, 1.2, 2) * size.min()
        for thickness in (-1, int(rng.integers(1, 9))):
            dish = centre.tolist(), axes.tolist(), 0
            cv2.ellipse(canvas, dish, random_colour(rng).tolist(), thickness)
    light = 1 + rng.choice([0, 0.05, 0.15]) * noise(rng, canvas.shape, (3, 3))
    if rng.random() < 0.4:
        light += rng.uniform(0.01, 0.08) * noise(rng, canvas.shape, rng.integers(8, 160, 2))
    return canvas * light[..., None]


def rule(rng: Generator, canvas: Floats) -> None:
    """Draw the lines of slats, tiles or a board."""
    pitch, shade = int(rng.integers(12, 70)), rng.uniform(0.2, 0.8)
    for lines in [canvas, canvas.swapaxes(0, 1)][:: rng.choice([1, -1])][: rng.integers(1, 3)]:
        lines[(np.arange(len(lines)) + rng.integers(pitch)) % pitch <= pitch // 24] *= shade


def foliage(rng: Generator, shape: tuple[int, ...], side: float) -> NDArray[np.bool_]:
    """Patches or stalks, about as wide as things of this side, that hide parts of a scene."""
    cells = np.divide(shape[:2], max(side, 8) * rng.lognormal(-0.2, 0.6, 2)).clip(min=3)
    return noise(rng, shape, cells.astype(int)) > rng.uniform(0.6, 1.2)


def noise(rng: Generator, shape: tuple[int, ...], cells: tuple[int, int] | np.ndarray) -> Floats:
    values = rng.standard_normal(tuple(cells), np.float32)
    return cv2.resize(values, shape[1::-1], interpolation=cv2.INTER_CUBIC)
