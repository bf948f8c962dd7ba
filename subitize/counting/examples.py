"""Checks the boxes and clicks that show what to count."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from .predictor import Floats

MOST_EXAMPLES = 32
FORM = "An example is a box x1, y1, x2, y2 or a point x, y, in pixels."


def corners_of(examples: Iterable[ArrayLike], most: int | None = MOST_EXAMPLES) -> Floats:
    """Boxes (E, 4) as x1, y1, x2, y2. A click is a box of no size."""
    try:
        rows = [np.asarray(each, np.float32) for each in examples]
    except (TypeError, ValueError) as error:
        raise ValueError(FORM) from error
    if any(row.shape not in ((2,), (4,)) or not np.isfinite(row).all() for row in rows):
        raise ValueError(f"{FORM} Give a list of them.")
    if most and len(rows) > most:
        raise ValueError(f"Give at most {most} examples. Three are usually enough.")
    if any(len(row) == 4 and (row[:2] >= row[2:]).any() for row in rows):
        raise ValueError(
            "A box is x1, y1, x2, y2 with x1 < x2 and y1 < y2, not a width and height."
        )
    if most and rows and max(row.max() for row in rows) <= 1:
        raise ValueError("An example is in pixels, not in shares of the photo from 0 to 1.")
    return np.array([np.resize(row, 4) for row in rows], np.float32).reshape(-1, 4)


def shares_of(corners: Floats, size: tuple[int, int]) -> Floats:
    """The same boxes as centre and size, in shares of the photo's sides."""
    low, high = np.split(corners / np.tile(size, 2), 2, axis=1)
    if (abs((low + high) / 2 - 0.5) > 0.5).any():
        raise ValueError(f"An example lies outside its photo, which is {size[0]} x {size[1]}.")
    low, high = low.clip(0, 1), high.clip(0, 1)
    return np.hstack([(low + high) / 2, high - low]).astype(np.float32)
