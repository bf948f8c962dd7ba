"""Things to paste into composed scenes: cut-outs of labelled boxes, and drawn shapes."""

import colorsys
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator
from torch import Tensor

from .scenes import Scene
from .schema import Floats, Objects, floats

SPRITE_SIDE = 96
SMALLEST_CUTOUT = 22  # pixels; smaller boxes have no outline worth cutting
CUTOUTS_PER_KIND = 3


@dataclass(frozen=True)
class Cutouts:
    """Objects of one kind from one photo, with what CLIP made of them there."""

    label: str
    sprites: list[Floats]  # (h, w, 4) RGBA, 0 to 1
    features: Tensor | None  # (C,)


def cut_out(scene: Scene, objects: Objects) -> Cutouts | None:
    """Trace the largest boxes that the photo shows whole, keeping those that come out clean."""
    size = floats(scene.image.size)
    sprites, features = [], []
    boxes = sorted(objects.boxes, key=lambda box: -np.prod(box[2:] - box[:2]))
    for box in boxes[:CUTOUTS_PER_KIND]:
        extent = box[2:] - box[:2]
        low, high = box[:2] - 0.15 * extent, box[2:] + 0.15 * extent
        whole = (low >= 0).all() and (high <= size).all()
        if not whole or extent.min() < SMALLEST_CUTOUT / 2 or extent.max() < SMALLEST_CUTOUT:
            continue
        width, height = (extent * 1.3 * min(1, SPRITE_SIDE / extent.max())).astype(int).clip(min=12)
        sprite = traced(np.asarray(scene.image.resize((width, height), box=(*low, *high))))
        if sprite is not None:
            sprites.append(sprite)
            if (inner := scene.crop(tuple(box), (56, 56)).features) is not None:
                features.append(inner[:, 1:3, 1:3].mean((1, 2)))
    if not sprites:
        return None
    return Cutouts(
        objects.label, sprites, sum(features[1:], features[0]) / len(features) if features else None
    )


def traced(rgb: np.ndarray) -> Floats | None:
    """GrabCut the object that fills all but a margin of the picture."""
    height, width = rgb.shape[:2]
    x, y = np.meshgrid(np.linspace(-1.3, 1.3, width), np.linspace(-1.3, 1.3, height))
    in_box, radius = np.maximum(abs(x), abs(y)) < 1.04, np.hypot(x, y)
    trimap = np.select(
        [~in_box, radius < 0.15, radius < 0.95],
        [cv2.GC_BGD, cv2.GC_FGD, cv2.GC_PR_FGD],
        cv2.GC_PR_BGD,
    ).astype(np.uint8)
    cv2.setRNGSeed(0)
    models = np.zeros((1, 65)), np.zeros((1, 65))
    cv2.grabCut(rgb, trimap, (0, 0, 0, 0), *models, 2, cv2.GC_INIT_WITH_MASK)
    outlines, _ = cv2.findContours(trimap & 1, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    outline = max(outlines, key=cv2.contourArea)
    left, top, across, down = cv2.boundingRect(outline)
    fills_box = across > 0.62 * width and down > 0.62 * height
    if not fills_box or not 0.25 < cv2.contourArea(outline) / in_box.sum() < 0.92:
        return None
    alpha = cv2.fillPoly(np.zeros((height, width), np.float32), [outline], (1,))
    sprite = np.dstack([rgb / np.float32(255), cv2.GaussianBlur(alpha, (3, 3), 0.7)])
    return sprite[top : top + down, left : left + across]


def random_colour(rng: Generator) -> Floats:
    return floats(colorsys.hsv_to_rgb(rng.random(), rng.random() ** 0.8, rng.beta(2, 1.1)))


def drawn_shape(rng: Generator, texture: Floats, bar: bool = False) -> Floats:
    """An RGBA sprite of a made-up object. A `bar` is a long box, like a book's spine.

    `texture` is any RGB picture. Many shapes carry marks and repeated parts, from which a
    counter learns that a thing with parts is still one thing.
    """
    side = SPRITE_SIDE
    x, y = np.meshgrid(*[np.linspace(-1.03, 1.03, side, dtype=np.float32)] * 2)
    power = rng.choice([6, 20]) if bar else rng.choice([2, 2, 2, 2, 2.5, 4, 12, 1.4])
    radius, angle = (abs(x) ** power + abs(y) ** power) ** (1 / power), np.arctan2(y, x)
    if not bar and rng.random() < 0.35:  # lumpy, or a star or flower
        lobes = rng.choice([2, 3, 4], 2) if rng.random() < 0.7 else rng.integers(5, 12, 1)
        for number in lobes:
            radius *= 1 + rng.uniform(0.03, 0.2) * (1 + np.cos(number * angle + rng.uniform(0, 7)))
    alpha = ((1 - radius) * side / 3).clip(0, 1)

    colour = np.ones((side, side, 1), np.float32) * random_colour(rng)
    if rng.random() < 0.45:
        patch = cv2.resize(texture, (side, side), interpolation=cv2.INTER_AREA)
        colour += rng.uniform(0.2, 1) * (patch - colour)
    for _ in range(rng.choice([0, 0, 1, 1, 2, 3])):
        inner, frequency = rng.uniform(0.25, 0.85), rng.uniform(5, 16)
        pattern = [
            abs(y - rng.uniform(-0.8, 0.8)) < rng.uniform(0.03, 0.25),
            (np.sin(frequency * x) * np.sin(3 * frequency * y) > 0.3)
            & (abs(x) < 0.5)
            & (abs(y) < inner),
            radius < inner,
            abs(radius - inner) < 0.07,
            (np.cos(frequency * x) + np.cos(frequency * y) > 1.1) & (radius < 0.8),
            (np.sin(round(frequency) * 2 * angle) > 0) & (radius > 0.8),
        ][rng.integers(3 if bar else 6)]
        colour += (pattern * rng.uniform(0.3, 1))[..., None] * (random_colour(rng) - colour)

    if rng.random() < 0.7:  # lit as a ball or a cylinder
        light = rng.normal(0, 0.4, 2)
        depth = np.sqrt((1 - (x**2 if bar else radius**2)).clip(0))
        shade = (depth + light[0] * x + light[1] * y).clip(0, 1.2)
        colour *= (1 + rng.uniform(0.2, 0.75) * (shade - 1))[..., None]
        if rng.random() < 0.5:
            glint = (x - light[0] * 0.7) ** 2 + (0 if bar else (y - light[1] * 0.7) ** 2)
            colour += (
                rng.uniform(0.1, 0.8) * np.exp(-glint * rng.uniform(8, 50)).clip(1e-6)[..., None]
            )
    if bar or rng.random() < 0.3:
        colour *= (1 - rng.uniform(0.2, 0.8) * (radius > rng.uniform(0.8, 0.93)))[..., None]
    if not bar and rng.random() < 0.08:
        alpha *= radius > rng.uniform(0.25, 0.6)
    return np.dstack([colour.clip(0, 1), alpha]).astype(np.float32)
