"""Brings deep and floating-point pictures to 8 bits."""

import math

import numpy as np
from numpy.typing import NDArray

SAMPLES = 1_000_000
BULK = 0.001, 0.999  # quantiles; a value far outside them is a stuck pixel or a glint
FULL_SCALES = 1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1
NEARLY = 0.8
NO_DATA = -9999, 1e30  # what lies at or beyond these marks a place with no measurement


def eight_bit(values: np.ndarray, no_data: float | None = None) -> NDArray[np.uint8]:
    """Scale (H, W, ...) by the bulk of its valid values. A place with none gets their median."""
    if values.dtype == np.uint8:
        return values
    step = math.ceil(math.sqrt(values.size / SAMPLES))
    sample = values[::step, ::step].astype(np.float64)
    if not (sample := sample[is_valid(sample, no_data)]).size:
        raise ValueError("The picture has no finite values.")
    black, white = range_of(sample)
    with np.errstate(over="ignore"):
        scaled = values.astype(np.float32)
    scaled[~is_valid(scaled, no_data)] = np.median(sample)
    scaled -= black
    scaled *= 255 / (white - black)
    return scaled.clip(0, 255, out=scaled).round(out=scaled).astype(np.uint8)


def is_valid(values: np.ndarray, no_data: float | None) -> NDArray[np.bool_]:
    valid = (values > NO_DATA[0]) & (values < NO_DATA[1])
    return valid if no_data is None else valid & (values != no_data)


def range_of(values: NDArray[np.float64]) -> tuple[float, float]:
    """The values to show as black and as white.

    A picture that nearly fills a usual scale keeps that scale, so it equals its 8-bit twin.
    """
    low, high = np.quantile(values, BULK).tolist()
    if span := high - low:
        values = values[(values >= low - span) & (values <= high + span)]
    low, high = float(values.min()), float(values.max())
    if low == high:
        return 0, next((full for full in FULL_SCALES if high <= full), high)
    if not 0 <= low < NEARLY * high:  # signed, or on an offset as temperatures are
        return low, high
    return 0, next((full for full in FULL_SCALES if NEARLY * full <= high <= full), high)
