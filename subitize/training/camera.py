"""Varies a picture as cameras do."""

import io

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

LUMA = np.array([0.299, 0.587, 0.114])


def photographed(rng: Generator, image: Image.Image, grey_share: float = 0.06) -> Image.Image:
    """Change exposure, colour, sharpness and compression, and leave everything in its place."""
    brightness, contrast, saturation = rng.lognormal(0, 0.17, 3)
    colour = np.diag(rng.lognormal(0, 0.04, 3))
    if rng.random() < 0.1:  # so that a kind is not known by its colour alone
        colour += rng.random() * (np.eye(3)[rng.permutation(3)] - colour)
    colour = LUMA + saturation * (rng.random() >= grey_share) * (colour - LUMA)
    matrix = brightness * np.column_stack([contrast * colour, [115 * (1 - contrast)] * 3])
    pixels = cv2.transform(np.asarray(image), matrix)
    if rng.random() < 0.2:
        small = [
            max(1, int(side / shrink)) for shrink in [rng.uniform(1.2, 2.4)] for side in image.size
        ]
        pixels = cv2.resize(pixels, small, interpolation=cv2.INTER_AREA)
        pixels = cv2.resize(pixels, image.size, interpolation=cv2.INTER_CUBIC)
    image = Image.fromarray(pixels)
    if rng.random() < 0.4:
        file = io.BytesIO()
        image.save(file, "JPEG", quality=int(rng.integers(40, 95)))
        image = Image.open(file).convert("RGB")
    return image


def through_instrument(rng: Generator, image: Image.Image) -> Image.Image:
    """As a microscope or a thermal camera might show it: one channel, in any shades, with noise."""
    level = cv2.transform(np.asarray(image), rng.dirichlet([1, 1, 1])[None])
    noise = rng.standard_normal(level.shape, np.float32) * rng.uniform(0, 7)
    level = cv2.convertScaleAbs(level + noise)
    tint = 1 if rng.random() < 0.6 else rng.uniform(0.2, 1, 3)
    dark, light = rng.uniform(0, 0.3) * np.ones(3), rng.uniform(0.6, 1, 1) * tint * np.ones(3)
    ramp = np.linspace(0, 1, 256)[:: rng.choice([1, 1, -1]), None] ** rng.lognormal(0, 0.4)
    shades = (255 * (dark + ramp * (light - dark))).astype(np.uint8)
    return Image.fromarray(cv2.applyColorMap(level, shades[:, None]))
