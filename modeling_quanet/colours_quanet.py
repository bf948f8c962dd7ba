"""Names an object's colour from its pixels, which an image-text model gets wrong more often."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

# How each colour comes out in an ordinary photo, as sRGB.
COLOURS = {
    "red": (190, 30, 35),
    "orange": (235, 120, 25),
    "yellow": (235, 205, 40),
    "green": (55, 150, 60),
    "blue": (40, 100, 190),
    "purple": (115, 55, 150),
    "pink": (240, 140, 175),
    "brown": (95, 58, 38),
    "black": (28, 28, 30),
    "white": (220, 220, 220),
    "grey": (120, 120, 120),
}
FULL_CHROMA, FULL_LIGHTNESS = 30, 80  # in CIELAB: beyond the first, a colour is no more its hue


def colour_distances(rgb: NDArray[np.floating]) -> NDArray[np.float32]:
    """The squared distances (N, colours) of sRGB values (N, 3) from each of `COLOURS`."""
    every = Image.fromarray(np.array([[*COLOURS.values(), *rgb]]).round().astype(np.uint8))
    bands = np.float32([np.asarray(band)[0] for band in every.convert("LAB").split()])
    lightness, a, b = bands[0] / 2.55, bands[1] - 128, bands[2] - 128
    chroma = np.hypot(a, b) + 1e-3
    gain = np.tanh(chroma / FULL_CHROMA) / chroma
    places = np.column_stack([lightness / FULL_LIGHTNESS, a * gain, b * gain])
    return np.square(places[len(COLOURS) :, None] - places[: len(COLOURS)]).sum(2)
