"""Crops a labelled photo at one of the scales at which the predictor would look at it."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from subitize.training.settings import ViewSettings

from .scenes import Scene

LARGEST_SIDE = 2560  # no view looks closer than this
type Size = tuple[int, int]
type Box = tuple[float, float, float, float]


def pick(rng: Generator, weights: np.ndarray) -> int:
    return int(rng.choice(len(weights), p=weights / weights.sum()))


def reduced(scene: Scene) -> Scene:
    if (scale := LARGEST_SIDE / max(scene.image.size)) >= 1:
        return scene
    width, height = (max(1, round(side * scale)) for side in scene.image.size)
    return scene.crop((0, 0, *scene.image.size), (width, height))


def window_at(centre: np.ndarray, extent: np.ndarray, full: np.ndarray) -> Box:
    """A box of this extent, moved as far as it takes to lie in a photo of the `full` size."""
    corner = (centre - extent / 2).clip(0, full - extent)
    (left, top), (right, bottom) = corner, np.minimum(corner + extent, full)
    return left, top, right, bottom


@dataclass(frozen=True)
class Cropper:
    settings: ViewSettings
    first_pass: int  # the short side, in pixels, at which a photo is first seen

    def __call__(self, rng: Generator, scene: Scene, size: Size, shrink: float = 1.0) -> Scene:
        """A crop at about the scale of the first pass or, for small objects, of a closer one."""
        whole = (0, 0, *scene.image.size)
        if not self.settings.augment:
            return scene.crop(whole, size)
        turned = rng.random() < 0.08
        size = (size[1], size[0]) if turned else size
        if all(marks.located for marks in scene.marks.values()):
            scene = scene.crop(self._window(rng, scene, size, shrink), size)
            if rng.random() < self.settings.turned_share:
                angle = rng.normal(0, rng.choice([0.15, 0.3, 1.5]))
                scene = scene.turned(angle, (int(rng.integers(256)),) * 3)
        else:
            scene = scene.crop(whole, size)  # a bare count holds only for the whole photo
        if rng.random() < 0.08:
            scene = scene.transposed().mirrored().transposed()
        scene = scene.transposed() if turned else scene
        return scene.mirrored() if rng.random() < 0.5 else scene

    def _window(self, rng: Generator, scene: Scene, size: Size, shrink: float) -> Box:
        full = np.array(scene.image.size, float)
        marks = [m for m in scene.marks.values() if m.count]
        main = marks[pick(rng, np.array([m.count for m in marks], float))] if marks else None
        typical = float(np.median(main.sizes)) if main else full.min()
        base = shrink * self.first_pass / full.min()
        low = max(*(size / full), 0.6 * base)
        high = max(1.15 * low, base * np.clip(shrink * 34 / (typical * base), 1.25, 5))
        scale = low * (high / low) ** (rng.random() ** 1.3) * rng.lognormal(0, 0.07, 2)
        extent = np.minimum(size / scale, full)
        centre = rng.random(2) * full
        if main and rng.random() < 0.8:
            centre = rng.choice(main.points) + rng.uniform(-0.35, 0.35, 2) * extent
        return window_at(centre, extent, full)
