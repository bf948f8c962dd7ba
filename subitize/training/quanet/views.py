"""Draws fresh training views: crops, mosaics and composed scenes, each with prompts to ask."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from datasets import Dataset
from numpy.random import Generator

from subitize.data.schema import labels_by_source, objects_of
from subitize.training.camera import photographed, through_instrument
from subitize.training.settings import ViewSettings

from .compose import composed
from .crops import Cropper, Size, pick, reduced, window_at
from .cutouts import Cutouts
from .drawings import drawn
from .scenes import NO_MARKS, Marks, Scene, scene_of, side_by_side, stacked

RICH_VOCABULARY = 20  # a source with fewer labels borrows absent prompts from the others
MOST_SPRITES = 6  # of one kind in a composed scene
SHARP_SPRITE = 56  # pixels
KEPT_PIXELS = 200_000_000  # of decoded photos, in each process
LARGE_BOX = 110  # pixels of a box that can fill a view
VAGUE_NAMES = ("objects", "things", "items", "pieces")
MANY = 8


@dataclass(frozen=True)
class View:
    scene: Scene
    prompts: list[str]  # the first is counted; those not in the scene's marks are absent
    real: bool  # whether its labels say what its pixels show
    pasted: bool  # a cut-out, or a thing in false colours, may be past recognising
    photo: int | None = None  # its row, if it is a crop of one photo

    @property
    def marks(self) -> Marks:
        return self.scene.marks.get(self.prompts[0], NO_MARKS)


class ViewSampler:
    """`related` maps each label, the photos' and any others that may be asked as absent, to those
    that may name the same things, itself included. `cutouts` come from the photos, and `stamps`
    from elsewhere. `first_pass` is the short side, in pixels, at which a photo is first seen."""

    def __init__(
        self,
        photos: Dataset,
        cutouts: list[list[Cutouts]],
        related: dict[str, set[str]],
        settings: ViewSettings,
        first_pass: int,
        stamps: Sequence[Cutouts] = (),
    ) -> None:
        self.photos, self.related, self.settings = photos, related, settings
        self.cropped, self.stamps = Cropper(settings, first_pass), stamps
        self.sources = list(photos["source"])
        self.vocabulary = labels_by_source(photos)
        self.held: list[set[str]] = []
        large: dict[str, list[int]] = defaultdict(list)
        facts = []
        for index, row in enumerate(photos):
            kinds = objects_of(row)
            for kind in (each for each in kinds if each.label not in row["uncounted"]):
                sides = np.sqrt((kind.boxes[:, 2:] - kind.boxes[:, :2]).prod(1))
                if len(kind.boxes) == kind.count:
                    large[kind.label] += [index] * int((sides > LARGE_BOX).sum())
            self.held.append({each.label for each in kinds} | set(row["uncounted"]))
            most = max((each.count for each in kinds), default=0)
            facts.append((most, all(each.located for each in kinds)))
        if not any(self.vocabulary.values()):
            raise ValueError("The training photos have no labels.")
        self.large = {label: rows for label, rows in large.items() if rows}
        counts, located = np.array(facts).T
        sizes = Counter(self.sources)
        # Within a source, photos with points and with more objects teach more.
        worth = np.sqrt(counts.clip(1, 40)) * np.where(located, 1, 0.4)
        for source, number in sizes.items():
            rows = np.equal(self.sources, source)
            worth[rows] *= settings.source_weights.get(source, number**0.5) / worth[rows].sum()
        self.weights, self.located_weights = worth, worth * located
        self.calm = 1 / (counts + MANY)  # a backdrop full of things would teach to overlook them
        self.cutouts = [kind for kinds_in_photo in cutouts for kind in kinds_in_photo]
        self.cutouts_of: dict[str, list[Cutouts]] = defaultdict(list)
        for cut in self.cutouts:
            self.cutouts_of[cut.label].append(cut)
        # Things of which a photo has many are mostly whole, and large ones are sharp.
        self.cutout_weights = np.array(
            [
                min(1, kind.side / SHARP_SPRITE)
                * min(kind.count, 9) ** 0.5
                / len(self.cutouts_of[kind.label]) ** 0.5
                for kind in self.cutouts
            ]
        )
        self.decoded: dict[int, Scene] = {}
        self.room = KEPT_PIXELS
        self.showing = {
            label: np.array([not kin.isdisjoint(held) for held in self.held])
            for label, kin in related.items()
        }

    def draw(self, rng: Generator, size: Size, by_example: bool = False) -> View:
        """With `by_example`, it holds objects to mark, which need no name that tells them apart."""
        settings, choice, real, photo, first = self.settings, rng.random(), True, None, []
        plain = not settings.augment or not self.located_weights.any()
        shares = np.cumsum([settings.composed_share, settings.mosaic_share, settings.close_share])
        if pasted := not plain and choice < shares[0]:
            scene, rows, real = self._composed(rng, size, by_example)
        elif not plain and choice < shares[1]:
            scene, rows = self._mosaic(rng, size)
        elif not plain and choice < shares[2] and self.large:
            scene, row, label = self._close_up(rng, size)
            rows, first = [row], [label]
        else:
            rows = [photo := pick(rng, self.weights)]
            scene = self.cropped(rng, self._scene(photo), size)
            if len(self.held[photo]) == 1 and (
                vague := self._vague(rng, scene, settings.vague_share)
            ):
                scene, real, photo = vague, False, None
        prompts = [*first, *self._prompts(rng, scene, rows)] if real else list(scene.marks)
        if not prompts:
            return self.draw(rng, size, by_example)
        view = self._view(rng, scene, prompts, real, pasted, photo)
        if by_example and not len(view.marks.points):
            return self.draw(rng, size, by_example)
        return view

    def draw_after(self, rng: Generator, size: Size, photo: int, label: str) -> View:
        """A view in which to count what was marked in a crop of `photo`.

        It is of the same photo, of another from its source, or of one that has no such thing.
        """
        free = self.located_weights * self._free_of([label])
        holds = np.array([label in held for held in self.held])
        alike = self.located_weights * holds * np.equal(self.sources, self.sources[photo])
        weights = rng.choice([0 * free, alike, free], p=[0.45, 0.35, 0.2])
        row = pick(rng, weights) if weights.any() else photo
        if label in self.held[row] and label not in self._scene(row).marks:  # it is uncounted there
            row = photo
        scene = self.cropped(rng, self._scene(row), size)
        return self._view(rng, scene, [label, *self._prompts(rng, scene, [row])], True, False, row)

    @staticmethod
    def _vague(rng: Generator, scene: Scene, share: float) -> Scene | None:
        """Now and then, a scene full of one kind under a name that tells nothing.

        That is how a word looks which the image-text model does not know: count what repeats.
        """
        counts = [each.count for each in scene.marks.values()]
        if len(counts) != 1 or counts[0] < MANY or rng.random() >= share:
            return None
        marks = dict.fromkeys([str(rng.choice(VAGUE_NAMES))], *scene.marks.values())
        return replace(scene, marks=marks)

    def _view(
        self,
        rng: Generator,
        scene: Scene,
        prompts: list[str],
        real: bool,
        pasted: bool,
        photo: int | None,
    ) -> View:
        if self.settings.augment:
            scene = replace(scene, image=photographed(rng, scene.image))
            if rng.random() < self.settings.instrument_share:
                scene, pasted = replace(scene, image=through_instrument(rng, scene.image)), True
        wanted = 1 + self.settings.probes
        return View(scene, (prompts * wanted)[:wanted], real, pasted, photo)

    def _scene(self, index: int) -> Scene:
        if index in self.decoded:
            return self.decoded[index]
        row = self.photos[index]
        scene = scene_of(row)
        scene = replace(
            scene, marks={k: m for k, m in scene.marks.items() if k not in row["uncounted"]}
        )
        scene = reduced(scene)
        if (pixels := scene.image.width * scene.image.height) <= self.room:
            self.decoded[index], self.room = scene, self.room - pixels
        return scene

    def _free_of(self, labels: Iterable[str]) -> np.ndarray:
        """Which photos show nothing that one of these labels might name."""
        shown = [self.showing[label] for label in labels]
        return ~np.any([np.zeros(len(self.held), bool), *shown], axis=0)

    def _close_up(self, rng: Generator, size: Size) -> tuple[Scene, int, str]:
        """A crop that one object fills, or nearly, with its photo and its label."""
        labels = list(self.large)
        label = labels[pick(rng, np.sqrt([len(self.large[each]) for each in labels]))]
        row = self.large[label][rng.integers(len(self.large[label]))]
        scene = self._scene(row)
        marks = scene.marks[label]
        index = pick(rng, marks.sizes.astype(float) ** 3)
        extent = (marks.extents[index] / size).max() * np.array(size) * rng.uniform(0.75, 2)
        centre = marks.points[index] + rng.normal(0, 0.08, 2) * extent
        full = np.array(scene.image.size, float)
        extent = np.minimum(extent * min(1, 1.25 * (full / extent).min()), full)
        scene = scene.crop(window_at(centre, extent, full), size)
        return scene.mirrored() if rng.random() < 0.5 else scene, row, label

    def _mosaic(self, rng: Generator, size: Size) -> tuple[Scene, list[int]]:
        """Two photos side by side, or four crops that make small objects and large counts."""
        left, top = (
            round(size[0] * rng.uniform(0.15, 0.85)),
            round(size[1] * rng.uniform(0.35, 0.65)),
        )
        first = pick(rng, self.located_weights)
        others = self.located_weights * self._free_of(self.held[first])
        pair = others.any() and rng.random() < 0.7
        picked = [first, pick(rng, others) if pair else first]
        whole = pair and rng.random() < 0.75
        halves = []
        for index, width in zip(picked, (left, size[0] - left), strict=True):
            scene = self._scene(index)
            if whole:
                halves.append(self.cropped(rng, scene, (width, size[1]), 0.8))
            else:
                cells = (self.cropped(rng, scene, (width, h), 0.4) for h in (top, size[1] - top))
                halves.append(stacked(*cells))
        return side_by_side(*halves), picked

    def _composed(self, rng: Generator, size: Size, rivals: bool) -> tuple[Scene, list[int], bool]:
        """A scene, the photo behind it, and whether it shows real things."""
        kinds: list[Cutouts] = []
        if (self.cutouts or self.stamps) and rng.random() >= self.settings.drawn_share:
            for _ in range(rng.choice([1, 2, 3], p=[0.4, 0.35, 0.25])):
                kind = self._cutouts(rng)
                if not any(kind.label in self.related[other.label] for other in kinds):
                    kinds.append(kind)
        candidates = self._free_of(kind.label for kind in kinds)
        row = pick(rng, self.calm * candidates if candidates.any() else self.weights)
        backdrop = self._scene(row).image
        if not candidates.any():  # every photo shows these things, so keep only its colours
            backdrop = backdrop.resize((4, 4)).resize(size)
        full = np.array(backdrop.size, float)
        extent = np.array(size) * (full / size).min() * rng.uniform(0.25, 0.99)
        left, top = rng.random(2) * (full - extent)
        backdrop = backdrop.resize(size, box=(left, top, left + extent[0], top + extent[1]))
        if kinds:
            scene = composed(rng, backdrop, kinds)
            vague = self._vague(rng, scene, 2 * self.settings.vague_share)
            return vague or scene, [row], vague is None
        if rng.random() < 0.25:
            return (
                drawn(rng, Scene(backdrop, {}).transposed().image, rivals).transposed(),
                [],
                False,
            )
        return drawn(rng, backdrop, rivals), [], False

    def _cutouts(self, rng: Generator) -> Cutouts:
        """Objects of one label: alike, from one photo, or varied, from several."""
        if self.stamps and (not self.cutouts or rng.random() < 0.5):
            return self.stamps[int(rng.integers(len(self.stamps)))]
        kind = self.cutouts[pick(rng, self.cutout_weights)]
        alike = self.cutouts_of[kind.label]
        more = rng.permutation(len(alike))[: rng.choice([0, 0, MOST_SPRITES])]
        sprites = kind.sprites[:2] + [
            s for i in more if alike[i].side > kind.side / 2 for s in alike[i].sprites[:1]
        ]
        return replace(kind, sprites=sprites[:MOST_SPRITES]) if len(more) else kind

    def _prompts(self, rng: Generator, scene: Scene, rows: list[int]) -> list[str]:
        """A prompt to count, then others that the scene holds, then some that it does not."""
        held = list(scene.marks)
        shown = set(held).union(*(self.held[row] for row in rows))
        if held:
            worth = np.array([scene.marks[label].count + 0.02 for label in held]) ** 0.7
            held = [
                held[i]
                for i in rng.choice(len(held), len(held), replace=False, p=worth / worth.sum())
            ]
        pool = set().union(*(self.vocabulary[self.sources[row]] for row in rows))
        kin = set().union(*(self.related[label] for label in shown))
        siblings = []
        if len(pool) < RICH_VOCABULARY and len(rows) == 1 and shown <= pool:
            # A few look-alikes, which their own source tells apart.
            siblings = rng.permutation(sorted(pool - shown)).tolist()[: self.settings.probes // 3]
        if len(pool) < RICH_VOCABULARY or rng.random() < 0.25:
            pool = set(self.related)
        absent = siblings + rng.permutation(sorted(pool - kin)).tolist()
        if absent and (not held or rng.random() < self.settings.absent_share):
            held.insert(0, absent.pop(rng.integers(min(len(absent), 4))))
        return held[: max(1, (1 + self.settings.probes) // 2)] + absent
