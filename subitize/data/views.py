"""Draws fresh training views: crops, mosaics and composed scenes, each with prompts to ask."""

import io
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from datasets import Dataset
from numpy.random import Generator
from PIL import Image, ImageEnhance

from subitize.training.settings import ViewSettings

from .compose import compose
from .scenes import FEATURE_STRIDE, Scene, scene_of, side_by_side, stacked
from .schema import labels_by_source, objects_of
from .sprites import Cutouts, cut_out

RICH_VOCABULARY = 20  # a source with fewer labels borrows absent prompts from the others
Size = tuple[int, int]


@dataclass(frozen=True)
class View:
    scene: Scene
    prompts: list[str]  # the first is counted; those not in the scene's marks are absent
    real: bool  # whether its labels say what its pixels show


class ViewSampler:
    """`features` has a file of CLIP features for each photo. `related` maps each label to those
    that may name the same things, itself included: none of them is ever asked as absent."""

    def __init__(
        self,
        photos: Dataset,
        features: list[Path] | None,
        related: dict[str, set[str]],
        settings: ViewSettings,
        short_side: int,
    ) -> None:
        self.photos, self.features, self.related = photos, features, related
        self.settings, self.first_pass = settings, short_side * FEATURE_STRIDE
        self.sources = list(photos["source"])
        self.vocabulary = labels_by_source(photos)
        self.held: list[set[str]] = []
        facts = []
        for row in photos:
            kinds = objects_of(row)
            self.held.append({each.label for each in kinds} | set(row["uncounted"]))
            most = max((each.count for each in kinds), default=0)
            facts.append(
                (most, all(each.located for each in kinds), any(len(each.boxes) for each in kinds))
            )
        if not any(self.vocabulary.values()):
            raise ValueError("The training photos have no labels.")
        counts, located, boxed = np.array(facts).T
        sizes = Counter(self.sources)
        # Within a source, photos with points and with more objects teach more.
        worth = np.sqrt(counts.clip(1, 40)) * np.where(located, 1, 0.4)
        for source, number in sizes.items():
            rows = np.equal(self.sources, source)
            worth[rows] *= settings.source_weights.get(source, number**0.5) / worth[rows].sum()
        self.weights, self.located_weights, self.boxed_weights = (
            worth,
            worth * located,
            worth * boxed,
        )
        self.cutouts: dict[int, list[Cutouts]] = {}

    def draw(self, rng: Generator, size: Size) -> View:
        settings, choice = self.settings, rng.random()
        rows: list[int] = []
        plain = not settings.augment or not self.located_weights.any()
        if not plain and choice < settings.composed_share:
            scene = self._composed(rng, size)
        elif not plain and choice < settings.composed_share + settings.mosaic_share:
            scene, rows = self._mosaic(rng, size)
        else:
            rows = [self._pick(rng, self.weights)]
            scene = self._cropped(rng, self._scene(rows[0]), size)
        if settings.augment:
            scene = replace(scene, image=photographed(rng, scene.image))
        prompts = self._prompts(rng, scene, rows)
        return View(scene, prompts, real=bool(rows)) if prompts else self.draw(rng, size)

    @staticmethod
    def _pick(rng: Generator, weights: np.ndarray) -> int:
        return int(rng.choice(len(weights), p=weights / weights.sum()))

    def _scene(self, index: int) -> Scene:
        row = self.photos[index]
        scene = scene_of(row)
        marks = {label: m for label, m in scene.marks.items() if label not in row["uncounted"]}
        if self.features is None:
            return Scene(scene.image, marks)
        return Scene(
            scene.image, marks, torch.from_numpy(np.load(self.features[index])).permute(2, 0, 1)
        )

    def _cropped(self, rng: Generator, scene: Scene, size: Size, shrink: float = 1.0) -> Scene:
        """A crop at about the scale of the first pass or, for small objects, of a closer one."""
        whole = (0, 0, *scene.image.size)
        if not self.settings.augment:
            return scene.crop(whole, size)
        if rng.random() < 0.5:
            scene = scene.mirrored()
        if not all(marks.located for marks in scene.marks.values()):
            return scene.crop(whole, size)  # a bare count holds only for the whole photo
        full = np.array(scene.image.size, float)
        marks = [m for m in scene.marks.values() if m.count]
        main = marks[self._pick(rng, np.array([m.count for m in marks], float))] if marks else None
        typical = float(np.median(main.sizes)) if main else full.min()
        base = shrink * self.first_pass / full.min()
        low = max(*(size / full), 0.6 * base)
        high = max(1.15 * low, base * np.clip(shrink * 34 / (typical * base), 1.25, 5))
        scale = low * (high / low) ** (rng.random() ** 1.3) * rng.lognormal(0, 0.07, 2)
        extent = np.minimum(size / scale, full)
        centre = rng.random(2) * full
        if main and rng.random() < 0.8:
            centre = rng.choice(main.points) + rng.uniform(-0.35, 0.35, 2) * extent
        corner = (centre - extent / 2).clip(0, full - extent)
        scene = scene.crop((*corner, *np.minimum(corner + extent, full)), size)
        upside_down = rng.random() < 0.1
        return scene.transposed().mirrored().transposed() if upside_down else scene

    def _mosaic(self, rng: Generator, size: Size) -> tuple[Scene, list[int]]:
        """Two photos side by side, or four crops that make small objects and large counts."""
        columns, rows = (side // FEATURE_STRIDE for side in size)
        left, top = (round(n * rng.uniform(0.35, 0.65)) * FEATURE_STRIDE for n in (columns, rows))
        first = self._pick(rng, self.located_weights)
        kin = self._kin([first])
        others = self.located_weights * [not kin & held for held in self.held]
        pair = others.any() and rng.random() < 0.6
        picked = [first, self._pick(rng, others) if pair else first]
        scenes = [self._scene(index) for index in picked]
        halves = []
        for scene, width in zip(scenes, (left, size[0] - left), strict=True):
            if pair and rng.random() < 0.6:
                halves.append(self._cropped(rng, scene, (width, size[1]), 0.8))
            else:
                cells = (self._cropped(rng, scene, (width, h), 0.4) for h in (top, size[1] - top))
                halves.append(stacked(*cells))
        scene = side_by_side(*halves[:: rng.choice([1, -1])])
        if scene.features is not None:
            # CLIP would see the parts together, mixing patches a little and the whole fully.
            mixing = torch.tensor([rng.uniform(0, 0.3), 1.0]).repeat_interleave(
                len(scene.features) // 2
            )
            mean = scene.features.mean((1, 2), keepdim=True)
            scene = replace(
                scene, features=scene.features.lerp(mean, mixing.float()[:, None, None])
            )
        return scene, picked

    def _composed(self, rng: Generator, size: Size) -> Scene:
        kinds = [self._cutouts(rng)]
        if kinds[0].sprites and rng.random() < 0.2:
            second = self._cutouts(rng)
            if second.sprites and second.label not in self.related[kinds[0].label]:
                kinds.append(second)
        kin = set().union(*(self.related[kind.label] for kind in kinds))
        candidates = np.array([not kin & held for held in self.held], float)
        backdrop = self._scene(self._pick(rng, candidates) if candidates.any() else 0)
        if not candidates.any():  # every photo shows these things, so keep only its colours
            backdrop = replace(backdrop, image=backdrop.image.resize((4, 4)).resize(size), marks={})
        full = np.array(backdrop.image.size, float)
        extent = np.array(size) * (full / size).min() * rng.uniform(0.25, 0.8)
        left, top = rng.random(2) * (full - extent)
        turned = rng.random() < 0.25
        backdrop = backdrop.crop((left, top, left + extent[0], top + extent[1]), size)
        scene = compose(rng, backdrop.transposed() if turned else backdrop, kinds)
        return scene.transposed() if turned else scene

    def _cutouts(self, rng: Generator) -> Cutouts:
        """Cut-outs from a random photo, traced on first use; without any, a label to borrow."""
        for _ in range(10 if self.boxed_weights.any() else 0):
            index = self._pick(rng, self.boxed_weights)
            if index not in self.cutouts:
                scene, kinds = self._scene(index), objects_of(self.photos[index])
                found = (cut_out(scene, each) for each in sorted(kinds, key=lambda k: -k.count)[:2])
                self.cutouts[index] = [kind for kind in found if kind]
            if choices := self.cutouts[index]:
                return choices[rng.integers(len(choices))]
        index = self._pick(rng, self.weights * [bool(held) for held in self.held])
        features = self._scene(index).features
        return Cutouts(
            min(self.held[index]), [], None if features is None else features.float().mean((1, 2))
        )

    def _kin(self, rows: list[int]) -> set[str]:
        return set().union(*(self.related[label] for row in rows for label in self.held[row]))

    def _prompts(self, rng: Generator, scene: Scene, rows: list[int]) -> list[str]:
        """A prompt to count, then others that the scene holds, then some that it does not."""
        held = list(scene.marks)
        if held:
            worth = np.array([scene.marks[label].count + 0.05 for label in held])
            held = [
                held[i]
                for i in rng.choice(len(held), len(held), replace=False, p=worth / worth.sum())
            ]
        pool = set().union(*(self.vocabulary[self.sources[row]] for row in rows))
        if len(pool) < RICH_VOCABULARY or rng.random() < 0.25:
            pool = set().union(*self.vocabulary.values())
        absent = rng.permutation(sorted(pool - self._kin(rows)) if rows else []).tolist()
        if absent and (not held or rng.random() < self.settings.absent_share):
            held.insert(0, absent.pop())
        wanted = 1 + self.settings.probes
        return ((held[: max(1, wanted // 2)] + absent) * wanted)[:wanted]


def photographed(rng: Generator, image: Image.Image) -> Image.Image:
    """Vary exposure, colour, sharpness and compression, as cameras do."""
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        image = enhancer(image).enhance(rng.lognormal(0, 0.15))
    if rng.random() < 0.06:
        image = image.convert("L").convert("RGB")
    if rng.random() < 0.15:
        shrink = rng.uniform(1.2, 2.2)
        image = image.resize((int(image.width / shrink), int(image.height / shrink))).resize(
            image.size
        )
    if rng.random() < 0.4:
        file = io.BytesIO()
        image.save(file, "JPEG", quality=int(rng.integers(40, 95)))
        image = Image.open(file).convert("RGB")
    return image
