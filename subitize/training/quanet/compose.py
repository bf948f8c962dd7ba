"""Composed scenes: sprites pasted on a background, with exact labels and any density."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy import ndimage

from subitize.data.schema import Floats, floats
from subitize.training.sprites import paste, prepared

from . import layouts
from .cutouts import Cutouts
from .grounds import background, foliage
from .scenes import LEAST_VISIBLE, Marks, Scene

MOSTLY_VISIBLE = 0.7  # an object that shows less is marked on what shows, not at its box's centre
TEXTURED = 0.12  # the spread of a ground whose parts can pass for things in front
SHARP_PORTRAIT = 90  # pixels of a cut-out that can fill a view


def composed(rng: Generator, backdrop: Image.Image, kinds: Sequence[Cutouts]) -> Scene:
    """Fill a scene with cut-outs of the first kind, and mix in or strew the others."""
    size, photo = backdrop.size, np.asarray(backdrop, np.float32) / 255
    sprites = [[sprite / np.float32(255) for sprite in kind.sprites] for kind in kinds]
    few = rng.random() < 0.35
    groups = [arrange(rng, size, aspect_of(sprites[0][0]), few, kinds[0].side)]
    if few and kinds[0].side > SHARP_PORTRAIT and rng.random() < 0.6:
        groups = [layouts.portrait(rng, size, aspect_of(sprites[0][0]))]
    for kind in kinds[1:]:
        if rng.random() < 0.6 and len(groups[0]) > 1:
            groups = mixed_in(rng, groups)
        else:
            groups.append(arrange(rng, size, 1, rng.random() < 0.7, kind.side))
    plain = rng.random() < (0.15 if few else 0.45)
    if not plain and rng.random() < 0.2:
        sprites[0] = [camouflaged(rng.uniform(0.4, 0.9), each, photo) for each in sprites[0]]
    labels = [kind.label for kind in kinds]
    canvas, tint = background(rng, photo, plain), rng.choice([0.02, 0.08, 0.15])
    return render(rng, canvas, labels, sprites, groups, tint, True)


def camouflaged(share: float, sprite: Floats, photo: Floats) -> Floats:
    """The sprite with its mean colour moved this far towards the photo's."""
    return shifted(sprite, share * (photo[::8, ::8].mean((0, 1)) - colour_of(sprite)))


def colour_of(sprite: Floats) -> Floats:
    return np.average(sprite[..., :3].reshape(-1, 3), axis=0, weights=sprite[..., 3].ravel())


def shifted(sprite: Floats, change: Floats) -> Floats:
    return floats((sprite + np.pad(change, (0, 1))).clip(0, 1))


def mixed_in(rng: Generator, groups: list[Floats]) -> list[Floats]:
    """Give some places of the first group to a new one: of the same size, so hard to tell apart."""
    taken = rng.random(len(groups[0])) < rng.uniform(0.2, 0.6)
    return [groups[0][~taken], *groups[1:], groups[0][taken]]


def render(
    rng: Generator,
    canvas: Floats,
    labels: list[str],
    sprites: list[list[Floats]],
    groups: list[Floats],
    tint: float,
    keep_shape: bool,
) -> Scene:
    """Paste each label's sprites at its group's places, and mark those that still show."""
    layout = np.concatenate(groups)
    which = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    if len(groups) > 1:  # large things go behind, or they would hide everything; specks go first
        depth = np.log(layout[:, 2:4].prod(1)) + rng.normal(0, 1, len(layout))
        order = np.argsort(-depth if keep_shape else depth)
        layout, which = layout[order], which[order]
    choices = [
        [prepared(sprite, 1.4 * np.median(group[:, 2:4].max(1))) for sprite in kind]
        if len(group)
        else []
        for kind, group in zip(sprites, groups, strict=True)
    ]
    owner, areas = np.full(canvas.shape[:2], -1, np.int32), np.ones(len(layout))
    ground = canvas.copy()
    shadow = rng.uniform(0.15, 0.6) if rng.random() < 0.6 else 0
    gains = floats(
        rng.lognormal(0, tint, (len(layout), 3)) * rng.lognormal(0, 0.07, (len(layout), 1))
    )
    mirrored = keep_shape and rng.random() < 0.6
    for index, (kind, (pick, flip)) in enumerate(
        zip(which, rng.random((len(layout), 2)), strict=True)
    ):
        sprite, cover = choices[kind][int(pick * len(choices[kind]))]
        if keep_shape:
            side, stretch = math.sqrt(layout[index, 2] * layout[index, 3]), aspect_of(sprite) ** 0.5
            layout[index, 2:4] = side * stretch, side / stretch
        sprite = sprite[:, ::-1] if mirrored and flip < 0.5 else sprite
        paste(canvas, owner, index, sprite, layout[index], gains[index], shadow)
        areas[index] = cover * layout[index, 2] * layout[index, 3]

    if len(layout) and rng.random() < 0.25 and ground[::8, ::8].std((0, 1)).max() > TEXTURED:
        hidden = foliage(rng, canvas.shape, float(np.median(layout[:, 2:4])))
        canvas[hidden], owner[hidden] = ground[hidden], -1
    points, extents, shares = visible_parts(owner, areas)
    marks = {}
    for number, label in enumerate(labels):
        counted = (which == number) & (shares > LEAST_VISIBLE)
        count = int(counted.sum())
        marks[label] = Marks(count, points[counted], extents[counted], np.ones(count, bool))
    if rng.random() < 0.6:
        canvas = cv2.GaussianBlur(canvas, (0, 0), rng.uniform(0.3, 0.8))
    return Scene(Image.fromarray(cv2.convertScaleAbs(canvas, alpha=255)), marks)


def visible_parts(owner: np.ndarray, areas: Floats) -> tuple[Floats, Floats, Floats]:
    """The point, the extent and the share of what shows of each object that `owner` numbers."""
    ys, xs = np.nonzero(owner >= 0)
    shown, sum_x, sum_y = (np.bincount(owner[ys, xs], w, len(areas)) for w in (None, xs, ys))
    centroids = np.column_stack([sum_x, sum_y]) / shown.clip(1)[:, None] + 0.5
    boxes = np.zeros((len(areas), 4))
    for index, found in enumerate(ndimage.find_objects(owner + 1)):
        if found:
            boxes[index] = found[1].start, found[0].start, found[1].stop, found[0].stop
    shares, centres = shown / areas, (boxes[:, :2] + boxes[:, 2:]) / 2
    points = np.where(shares[:, None] > MOSTLY_VISIBLE, centres, centroids)
    return floats(points), floats(boxes[:, 2:] - boxes[:, :2]), shares


def arrange(
    rng: Generator, size: tuple[int, int], aspect: float, few: bool, cut_at: float | None
) -> Floats:
    """Choose the objects' size and layout. `cut_at` is a cut-out's own side, or None if drawn."""
    if rng.random() < 0.02:
        return np.zeros((0, 5), np.float32)
    drawn, largest = cut_at is None, min(min(size) / 2.4, 2.2 * (cut_at or math.inf))
    smallest = 3.5 if drawn else 16 if few else 8
    side = smallest * (largest / smallest) ** rng.beta(1.8, 1.25)
    extent = floats([side * aspect**0.5, side / aspect**0.5])
    patterns = (layouts.lattice, layouts.scatter, layouts.pile)[: 3 if side > 9 else 2]
    pattern = layouts.handful if few else patterns[rng.integers(len(patterns))]
    layout = pattern(rng, size, extent, upright=not drawn and rng.random() < (0.9 if few else 0.6))
    if len(layout) and rng.random() < 0.2:
        layout = layouts.among_larger(rng, layout, size)
    if rng.random() < 0.4:
        layout = layouts.in_perspective(rng, layout, size)
    reach = layout[:, 2:4].max(1, keepdims=True) / 2
    return layout[((layout[:, :2] > -reach) & (layout[:, :2] < size + reach)).all(1)]


def aspect_of(sprite: Floats) -> float:
    return sprite.shape[1] / sprite.shape[0]
