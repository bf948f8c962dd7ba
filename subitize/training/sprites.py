"""Pastes cut-outs on a canvas, and keeps track of which one each pixel shows."""

import math

import cv2
import numpy as np

from subitize.data.schema import Floats


def prepared(sprite: Floats, longest: float) -> tuple[Floats, float]:
    """An RGBA sprite, premultiplied and reduced so that warping does not alias, and its cover."""
    scale = min(1, longest / max(sprite.shape[:2]))
    size = [math.ceil(side * scale) for side in sprite.shape[1::-1]]
    premultiplied = np.dstack([sprite[..., :3] * sprite[..., 3:], sprite[..., 3]])
    return cv2.resize(premultiplied, size, interpolation=cv2.INTER_AREA), sprite[..., 3].mean()


def paste(
    canvas: Floats,
    owner: np.ndarray,
    index: int,
    sprite: Floats,
    place: Floats,
    gains: Floats,
    shadow: float,
) -> None:
    """Draw one prepared sprite, and mark the pixels that it covers as its own."""
    x, y, width, height, angle = place.tolist()
    cos, sin = math.cos(angle), math.sin(angle)
    offset = max(1, round(0.08 * min(width, height)))
    across = (abs(cos) * width + abs(sin) * height) / 2 + offset + 1
    down = (abs(sin) * width + abs(cos) * height) / 2 + offset + 1
    left, right = max(0, int(x - across)), min(canvas.shape[1], int(x + across) + 1)
    top, bottom = max(0, int(y - down)), min(canvas.shape[0], int(y + down) + 1)
    if right <= left or bottom <= top:
        return
    rows, columns = sprite.shape[:2]
    a, b, c, d = (
        cos * width / columns,
        -sin * height / rows,
        sin * width / columns,
        cos * height / rows,
    )
    shift_x = x - left - (1 + a * (columns - 1) + b * (rows - 1)) / 2
    shift_y = y - top - (1 + c * (columns - 1) + d * (rows - 1)) / 2
    matrix = np.array([[a, b, shift_x], [c, d, shift_y]])
    warped = cv2.warpAffine(sprite, matrix, (right - left, bottom - top))
    region, alpha = canvas[top:bottom, left:right], warped[..., 3]
    kept = 1 - alpha
    if shadow:
        kept[offset:, offset:] *= (
            1 - shadow * cv2.blur(alpha, (2 * offset + 1,) * 2)[:-offset, :-offset]
        )
    region *= cv2.cvtColor(kept, cv2.COLOR_GRAY2RGB)
    region += cv2.transform(warped, np.eye(3, 4, dtype=np.float32) * gains[:, None])
    owner[top:bottom, left:right][alpha > 0.4] = index
