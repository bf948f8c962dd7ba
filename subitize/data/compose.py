"""Composed scenes: sprites pasted on a background, with exact labels and any density."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from numpy.random import Generator
from PIL import Image
from torch import Tensor

from . import layouts
from .scenes import Marks, Scene
from .schema import Floats, floats
from .sprites import Cutouts, drawn_shape, random_colour

LEAST_VISIBLE = 0.22  # share of an object that must show for it to count


def compose(rng: Generator, backdrop: Scene, kinds: Sequence[Cutouts]) -> Scene:
    """Fill a scene of the backdrop's size with one kind of object, or two.

    A kind is pasted as its own cut-outs, or as drawn shapes that borrow its label and features.
    """
    size = backdrop.image.size
    photo = np.asarray(backdrop.image, np.float32) / 255
    canvas = background(rng, photo)
    drawn = not kinds[0].sprites or (len(kinds) == 1 and rng.random() < 0.55)
    bars = drawn and rng.random() < 0.2
    if drawn:
        corner = rng.integers(0, min(size) // 2, 2)
        textures = [np.roll(photo, 40 * i, 1)[corner[0] :, corner[1] :][:64, :64] for i in range(6)]
        seeds = (
            rng.integers(2**32, size=6) if bars or rng.random() < 0.1 else [rng.integers(2**32)] * 2
        )
        sprites = [
            [
                drawn_shape(np.random.default_rng(s), t, bars)
                for s, t in zip(seeds, textures, strict=False)
            ]
        ]
    else:
        sprites = [kind.sprites for kind in kinds]
    layout = arrange(rng, size, sprites[0][0], drawn, bars)
    which = (rng.random(len(layout)) < rng.uniform(0.2, 0.6)) * (len(sprites) - 1)

    owner = np.full(canvas.shape[:2], -1, np.int32)
    areas = np.ones(len(layout))
    tint = rng.choice([0.02, 0.06, 0.45]) if drawn else rng.choice([0.02, 0.08])
    shadow = rng.uniform(0.15, 0.6) if rng.random() < 0.6 else 0
    if len(layout):
        side = 1.5 * np.median(layout[:, 2:4], axis=0)
        sprites = [[shrunk(sprite, side) for sprite in choices] for choices in sprites]
    for index, (place, kind) in enumerate(zip(layout, which, strict=True)):
        sprite = sprites[kind][rng.integers(len(sprites[kind]))]
        gains = np.append(rng.lognormal(0, tint, 3) * rng.lognormal(0, 0.07), 1).astype(np.float32)
        sprite = np.minimum(sprite[:, :: rng.choice([1, -1]) if not drawn else 1] * gains, 1)
        areas[index] = paste(canvas, owner, index, sprite, place, shadow)

    ys, xs = np.nonzero(owner >= 0)
    shown, sum_x, sum_y = (np.bincount(owner[ys, xs], w, len(layout)) for w in (None, xs, ys))
    points = np.column_stack([sum_x, sum_y]) / shown.clip(1)[:, None] + 0.5
    centred = ((layout[:, :2] >= 0) & (layout[:, :2] < size)).all(1)
    marks, features = {}, backdrop.features
    for number, kind in enumerate(kinds[: len(sprites)]):
        counted = (which == number) & centred & (shown > LEAST_VISIBLE * areas)
        marks[kind.label] = Marks(
            int(counted.sum()), points[counted].astype(np.float32), layout[counted, 2:4]
        )
        if features is not None and kind.features is not None:
            features = painted(rng, features, kind.features, np.append(which, -1)[owner] == number)
    if rng.random() < 0.6:
        canvas = cv2.GaussianBlur(canvas, (0, 0), rng.uniform(0.3, 0.8))
    return Scene(Image.fromarray((canvas.clip(0, 1) * 255).astype(np.uint8)), marks, features)


def background(rng: Generator, photo: Floats) -> Floats:
    """The photo, sharp or blurred, or a plain surface lit unevenly."""
    choice = rng.random()
    if choice < 0.35:
        return photo.copy()
    if choice < 0.5:
        return cv2.blur(photo, (15, 15))
    colour = random_colour(rng) if rng.random() < 0.7 else floats([rng.choice([0.05, 1, 1])] * 3)
    light = rng.normal(1, rng.choice([0, 0.05, 0.15]), (3, 3)).astype(np.float32)
    return cv2.resize(light, photo.shape[1::-1], interpolation=cv2.INTER_CUBIC)[..., None] * colour


def arrange(
    rng: Generator, size: tuple[int, int], sprite: Floats, drawn: bool, bars: bool
) -> Floats:
    """Choose the objects' size and layout."""
    if rng.random() < 0.03:
        return np.zeros((0, 5), np.float32)
    if bars:
        width = np.exp(rng.uniform(np.log(5), np.log(26)))
        extent = floats([width, min(0.8 * size[1], width * rng.uniform(4, 14))])
        layout = layouts.shelves(rng, size, extent)
    else:
        aspect = (
            rng.choice([1, 1, rng.uniform(0.6, 1), rng.uniform(0.2, 0.6)])
            if drawn
            else sprite.shape[1] / sprite.shape[0]
        )
        smallest = 4.5 if drawn else 8
        side = smallest * (min(size) / 2.4 / smallest) ** rng.beta(1.8, 1.25)
        extent = floats([side * aspect**0.5, side / aspect**0.5])
        pattern = (layouts.lattice, layouts.scatter, layouts.pile)[
            rng.integers(3 if side > 9 else 2)
        ]
        layout = pattern(rng, size, extent, upright=not drawn and rng.random() < 0.6)
    if not bars and rng.random() < 0.4:
        layout = layouts.in_perspective(rng, layout, size)
    reach = layout[:, 2:4].max(1, keepdims=True) / 2
    return layout[((layout[:, :2] > -reach) & (layout[:, :2] < size + reach)).all(1)]


def shrunk(sprite: Floats, largest: Floats) -> Floats:
    """Reduce a sprite beforehand, since warping alone would alias."""
    width, height = np.minimum(sprite.shape[1::-1], np.ceil(largest)).astype(int)
    return cv2.resize(sprite, (width, height), interpolation=cv2.INTER_AREA)


def paste(
    canvas: Floats, owner: np.ndarray, index: int, sprite: Floats, place: Floats, shadow: float
) -> float:
    """Draw one sprite, mark the pixels that it covers as its own, and return its whole area."""
    x, y, width, height, angle = place.tolist()
    cos, sin = np.cos(angle), np.sin(angle)
    offset = max(1, round(0.08 * min(width, height)))
    across = (abs(cos) * width + abs(sin) * height) / 2 + offset + 1
    down = (abs(sin) * width + abs(cos) * height) / 2 + offset + 1
    left, right = max(0, int(x - across)), min(canvas.shape[1], int(x + across) + 1)
    top, bottom = max(0, int(y - down)), min(canvas.shape[0], int(y + down) + 1)
    if right > left and bottom > top:
        linear = np.array([[cos, -sin], [sin, cos]]) * [
            width / sprite.shape[1],
            height / sprite.shape[0],
        ]
        shift = [x - left - 0.5, y - top - 0.5] - linear @ (np.array(sprite.shape[1::-1]) - 1) / 2
        premultiplied = sprite.copy()
        premultiplied[..., :3] *= sprite[..., 3:]
        warped = cv2.warpAffine(
            premultiplied, np.column_stack([linear, shift]), (right - left, bottom - top)
        )
        region, alpha = canvas[top:bottom, left:right], warped[..., 3:]
        if shadow:
            cast = cv2.blur(alpha, (2 * offset + 1,) * 2)[:-offset, :-offset, None]
            region[offset:, offset:] *= 1 - shadow * cast
        region[:] = region * (1 - alpha) + warped[..., :3]
        owner[top:bottom, left:right][alpha[..., 0] > 0.4] = index
    return float(sprite[..., 3].mean()) * width * height


def painted(rng: Generator, features: Tensor, kind: Tensor, mask: np.ndarray) -> Tensor:
    """Stand in for a CLIP pass: blend in a kind's features, as coarsely as CLIP sees."""
    side = int(rng.integers(5, 16))
    cover = cv2.resize(mask.astype(np.float32), (side, side), interpolation=cv2.INTER_AREA)
    cover = (cover ** rng.uniform(0.25, 0.6) * rng.normal(0.9, 0.12, cover.shape)).clip(0, 1)
    local = torch.from_numpy(cv2.resize(cover, (features.shape[2], features.shape[1]))).float()
    overall = torch.full_like(local, rng.uniform(0.4, 0.9) * mask.any())
    weights = torch.stack([local, overall]).repeat_interleave(len(kind) // 2, dim=0)
    return features.lerp(kind[:, None, None], weights)
