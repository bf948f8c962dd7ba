"""Density maps that span a photo."""

import numpy as np
from PIL import Image

from .predictor import Floats

BLUR = 0.16  # of an object's sides


def with_aspect(density: Floats, size: tuple[int, int]) -> Floats:
    """Stretch a map to the photo's own aspect ratio, with no negative cell and the same sum."""
    scale = max(density.shape) / max(size)
    width, height = (max(1, round(side * scale)) for side in size)
    positive = Image.fromarray(density.clip(min=0))
    resized = np.array(positive.resize((width, height), Image.Resampling.BILINEAR))
    total = resized.sum()
    return resized * (max(0.0, float(density.sum())) / total) if total > 0 else resized


def density_of(boxes: Floats, size: tuple[int, int], shape: tuple[int, ...]) -> Floats:
    """A map of this shape with a Gaussian of mass 1 in each box (N, 4) of the photo."""
    bells = []
    for axis, cells in enumerate(shape[::-1]):
        low, high = boxes[:, [axis, axis + 2]].T[..., None] * np.float32(cells / size[axis])
        distance = np.arange(cells, dtype=np.float32) + 0.5 - (low + high) / 2
        distance /= np.maximum(BLUR * (high - low), 0.7)
        bell = np.exp(-np.square(distance).clip(max=16) / 2) * (abs(distance) < 4)
        bells.append(bell / bell.sum(1, keepdims=True))
    return bells[1].T @ bells[0]
