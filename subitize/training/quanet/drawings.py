"""Composed scenes of made-up shapes, in which the thing to count is the one that repeats."""

import numpy as np
from numpy.random import Generator
from PIL import Image

from subitize.data.schema import Floats, floats

from . import layouts
from .compose import arrange, camouflaged, colour_of, mixed_in, render, shifted
from .grounds import background
from .scenes import Scene
from .shapes import drawn_shape, random_colour
from .vocabulary import REFERENCE_WORDS

OTHERS = "others"
# Drawn things have no true name, so they teach counting where grounding has only a vague idea.
SHAPE_NAMES = ("balls", "beads", "buttons", "caps", "circles", "dots", "objects", "pills", "sweets")
BAR_NAMES = ("bars", "books", "boxes", "planks")
UNRECOGNISABLE = 18  # pixels: on a plain ground, a smaller thing may be whatever it is called
VISIBLE = 0.3  # the least difference, summed over red, green and blue, of a thing from its ground


def drawn(rng: Generator, backdrop: Image.Image, rivals: bool) -> Scene:
    """Fill a scene with made-up shapes, textured from the backdrop.

    With `rivals` it may hold a second kind, which only examples can tell from the first.
    """
    size, photo = backdrop.size, np.asarray(backdrop, np.float32) / 255
    bars, plain = rng.random() < 0.12, rng.random() < 0.55
    canvas = background(rng, photo, plain)

    def shape(seed: int | np.integer | None = None) -> Floats:
        top, left = rng.integers(0, min(size) // 2, 2)
        own = rng if seed is None else np.random.default_rng(seed)
        return drawn_shape(own, photo[top:, left:][:64, :64], bars)

    varied = bars or rng.random() < 0.2
    seeds = [None] * 6 if varied else [rng.integers(2**32)] * 2
    sprites, groups = [[*map(shape, seeds)]], [places(rng, size, bars)]
    tint = float(rng.choice([0.02, 0.06, 0.45]))
    side = np.sqrt(np.median(groups[0][:, 2:4].prod(1))) if len(groups[0]) > 3 else 0
    if side > 15 and not varied and rng.random() < 0.15:
        sprites[0] = [camouflaged(0.6, each, canvas) for each in sprites[0]]
    elif side < UNRECOGNISABLE and not varied:
        ground = canvas[::8, ::8].mean((0, 1))
        if abs(colour_of(sprites[0][0]) - ground).sum() < VISIBLE:
            sprites[0] = [shifted(each, VISIBLE * np.sign(0.6 - ground)) for each in sprites[0]]
    if rivals and side > 9 and not varied and rng.random() < 0.5:
        other = recoloured(rng, sprites[0][0]) if rng.random() < 0.5 else shape()
        sprites, groups, tint = [*sprites, [other]], mixed_in(rng, groups), 0.04
    elif side > 15 and rng.random() < 0.35:  # holes, crumbs or a pattern on the ground
        extent = floats([rng.uniform(2.5, side / 4.5)] * 2)
        crumbs = (layouts.lattice, layouts.scatter)[rng.integers(2)](rng, size, 4 * extent, False)
        crumbs[:, 2:4] = extent
        sprites.append([shape() * floats([*[rng.random()] * 3, 1])])
        groups.append(crumbs[:400])
    names = BAR_NAMES if bars else SHAPE_NAMES
    anything = plain and side < UNRECOGNISABLE and rng.random() < 0.6
    label = str(rng.choice(REFERENCE_WORDS if anything else names))
    scene = render(rng, canvas, [label, OTHERS][: len(groups)], sprites, groups, tint, False)
    return Scene(scene.image, {label: scene.marks[label]})


def places(rng: Generator, size: tuple[int, int], bars: bool) -> Floats:
    if bars:
        width = np.exp(rng.uniform(np.log(5), np.log(26)))
        extent = floats([width, min(0.8 * size[1], width * rng.uniform(4, 14))])
        return layouts.shelves(rng, size, extent)
    aspect = rng.choice([1, 1, rng.uniform(0.6, 1), rng.uniform(0.3, 0.6), rng.uniform(0.1, 0.35)])
    if rng.random() < 0.2:
        side = np.exp(rng.uniform(np.log(3), np.log(14)))
        return layouts.specks(rng, size, side * floats([aspect**0.35, aspect**-0.65]))
    return arrange(rng, size, aspect, False, None)


def recoloured(rng: Generator, sprite: Floats) -> Floats:
    """The same sprite in a clearly different colour."""
    changes = (random_colour(rng) - colour_of(sprite) for _ in range(4))
    return shifted(sprite, max(changes, key=lambda each: abs(each).sum()))
