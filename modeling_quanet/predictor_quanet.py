"""Counts in whole photos of any size: finds each kind at the scale that it needs, then names."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from scipy.spatial import KDTree

from .attributes_quanet import Name, parsed
from .detections_quanet import Detections, objects_and_crowd, peaks_as_objects
from .doubt_quanet import Assessment, Calibrator, Signals, assessed, kind_signals, unmatched
from .exemplars_quanet import Exemplars
from .naming_quanet import Namer
from .objects_quanet import peaks_of
from .passes_quanet import EncodedPhoto, Job, Passes, Presence
from .processing_quanet import QUANetProcessor
from .prompts_quanet import category_of
from .scale_quanet import Estimate, closer, step_for, tiles_at
from .tiles_quanet import Tile, tiles_of

if TYPE_CHECKING:
    from .modeling_quanet import QUANetModel

type Floats = NDArray[np.float32]
type Found = tuple[Floats, Floats, Floats, Assessment]
type Examples = tuple[EncodedPhoto, Floats]

UNNAMED = "objects"  # what examples with no prompt are called


@dataclass(frozen=True)
class Sighting:
    """One kind of thing in one photo."""

    objects: Detections
    crowd: Floats  # (H, W) the density of those that cannot be told apart
    clumps: Detections  # that density's peaks, which take a name for the mass around them
    signals: Signals | None  # None if the photo does not seem to hold the kind at all

    @property
    def count(self) -> float:
        return len(self.objects) + max(0.0, float(self.crowd.sum()))

    def part(self, chosen: NDArray[np.bool_]) -> Sighting:
        """Keep what is chosen of the objects and then the clumps."""
        objects, clumps = np.split(chosen, [len(self.objects)])
        crowd = self.crowd
        if not clumps.all():
            cells, crowd = np.argwhere(crowd), crowd.copy()
            owners = KDTree(self.clumps.points[:, ::-1] * crowd.shape).query(cells + 0.5)[1]
            crowd[tuple(cells.T)] *= clumps[owners]
        return Sighting(self.objects[objects], crowd, self.clumps[clumps], self.signals)


class QUANetPredictor:
    default_prompt = ""
    locates = True

    def __init__(self, model: QUANetModel, processor: QUANetProcessor) -> None:
        self.model, self.settings, self.passes = model, processor, Passes(model, processor)
        self._zooms = bool(processor.min_spacing and model.config.spacing_weight)
        lessons = enumerate(model.config.lessons)
        self._taught = {name: number for number, each in lessons for name in each["names"]}

    def check(self, prompts: Sequence[str], exclude: Sequence[str], examples: bool) -> None:
        self.settings.prompts([*prompts, *exclude])
        if both := set(map(category_of, prompts)) & set(map(category_of, exclude)):
            raise ValueError(f'"{both.pop()}" is both counted and excluded.')
        if exclude and self.model.grounder is None:
            raise ValueError("This model cannot exclude things: it was trained without grounding.")
        if examples and self.model.matcher is None:
            raise ValueError('This model was trained without examples. Use the one named "quanet".')

    def encode(self, photo: Image.Image) -> EncodedPhoto:
        grid = self.settings.grid_for(photo.width / photo.height)
        return EncodedPhoto(
            photo, tiles_of(grid, self.settings.tile_side, self.settings.tile_overlap)
        )

    @torch.inference_mode()
    def find(
        self,
        photos: Sequence[EncodedPhoto],
        prompts: Sequence[str],
        exclude: Sequence[str],
        examples: Examples | None,
    ) -> list[list[Found]]:
        asked = [self._name(text) for text in prompts]
        names = list(dict.fromkeys([*asked, *map(self._name, exclude)]))
        kinds, by_example = dict.fromkeys(name.kind for name in names), examples and asked[0].kind
        if len(kinds) > 1 or self._prompt(asked[0].kind, bool(examples)):
            self.passes.describe(photos)
        sightings = {
            kind: self._sightings(photos, kind, names, examples if kind == by_example else None)
            for kind in kinds
        }
        return [
            self._named(
                photo, {kind: each[photo] for kind, each in sightings.items()}, names, asked
            )
            for photo in photos
        ]

    def _named(
        self, photo: EncodedPhoto, seen: dict[str, Sighting], names: list[Name], asked: list[Name]
    ) -> list[Found]:
        pooled = {k: Detections.joined([each.objects, each.clumps]) for k, each in seen.items()}
        namer, answers = Namer(self.passes, photo), []
        chosen = dict(zip(names, namer.chosen(pooled, names), strict=True))
        for name in asked:
            own = seen[name.kind].part(chosen[name])
            if own.signals is None:
                others = any(map(len, pooled.values()))
                assessment = unmatched(name.description, 0 if others else self._repeats(photo))
            else:
                contested = sum(namer.contested[each] for each in {name.kind, name.description})
                calibrator = cast(Calibrator | None, self.settings.calibrator)
                assessment = assessed(own.count, own.signals, contested, calibrator)
            answers.append((own.crowd, corners(own.objects, photo), own.objects.scores, assessment))
        return answers

    def _repeats(self, photo: EncodedPhoto) -> int:
        if photo.repeats is None:
            results = self.passes.count([Job(photo, tile) for tile in photo.first_tiles], UNNAMED)
            photo.repeats = round(sum(float(each.maps[0].sum()) for each in results.values()))
        return photo.repeats

    def _name(self, text: str) -> Name:
        """A trained or taught label, such as "red blood cells", is a kind of its own."""
        name = parsed(category := category_of(text))
        if category in self._taught or self._is_trained(category) or self.model.grounder is None:
            name = Name(category, category)
        if name.kind not in self._taught:
            return name
        names = self.model.config.lessons[self._taught[name.kind]]["names"]
        return name._replace(kind=names[0], label=names.index(name.kind))

    def _prompt(self, kind: str, by_example: bool) -> str | None:
        if kind in self._taught:
            return self.model.config.lessons[self._taught[kind]]["prompt"]
        return None if by_example and kind == UNNAMED else kind

    def _is_trained(self, category: str) -> bool:
        return category in map(category_of, self.model.config.known_words)

    def _sightings(
        self,
        photos: Sequence[EncodedPhoto],
        kind: str,
        names: Sequence[Name],
        examples: Examples | None,
    ) -> dict[EncodedPhoto, Sighting]:
        cells = self.model.config.cells_per_token
        estimates = {photo: Estimate.empty(photo, photo.first_tiles, cells) for photo in photos}
        prompt, lesson = self._prompt(kind, bool(examples)), self._taught.get(kind)
        presences, lessons = dict.fromkeys(photos, Presence()), self.model.config.lessons
        shown_how = examples or (lesson is not None and lessons[lesson]["exemplars"])
        if examples is None and lesson is None:
            wordings = dict.fromkeys([kind, *(n.description for n in names if n.kind == kind)])
            presences = self.passes.presences(photos, list(wordings))
        plans = [self.first(estimates[p], examples) for p in photos if presences[p].present]
        marked: dict[EncodedPhoto, Examples | None] = dict.fromkeys(photos, examples)
        while plans:
            jobs = []
            for estimate, tiles in plans:
                shown = marked[estimate.photo]
                exemplars = self._exemplars(estimate, shown) if shown else None
                jobs += [Job(estimate.photo, tile, exemplars) for tile in tiles]
            results = self.passes.count(jobs, prompt, lesson)
            counted = [
                each.updated({tile: results[each.photo, tile] for tile in tiles})
                for each, tiles in plans
            ]
            estimates |= {each.photo: each for each in counted}
            plans = []
            for each in counted if self._zooms else ():
                plan = closer(each, self.settings)
                if not shown_how and len(best := self._own_examples(each, prompt or kind)):
                    small = np.median(size_of(best, each.grid)) < self.settings.own_below
                    if small and not marked[each.photo]:
                        plan = each, each.tiles
                    marked[each.photo] = (each.photo, best) if plan else None
                if not (plan or shown_how) and each.tiles is each.photo.first_tiles:
                    plan = self._multitude(each, prompt or kind)
                plans += [plan] if plan else []
        return {photo: self._sighting(each, presences[photo]) for photo, each in estimates.items()}

    def _multitude(self, estimate: Estimate, kind: str) -> tuple[Estimate, list[Tile]] | None:
        """A new start at twice the scale, if one closer tile shows that a "few" things are many.

        From afar, the dots on a shirt pass for one thing. So does a shirt, but then a part of it
        does not fit the name as well as the whole does.
        """
        photo, (few, many) = estimate.photo, self.settings.few_and_many
        if not self.settings.zoom_above < estimate.maps[0].sum() < few:
            return None
        surest = estimate.candidates.surest(1)
        if len(surest) and not (
            size_of(surest.boxes, estimate.grid)[0] > self.settings.large_side
            and Namer(self.passes, photo).fits_a_part(surest, kind)
        ):
            return None
        larger = estimate.enlarged(2)
        fullest = max(
            larger.tiles, key=lambda t: float(larger.maps[0][t.cells(larger.cells)].sum())
        )
        if self.passes.count([Job(photo, fullest)], kind)[photo, fullest].maps[0].sum() < many:
            return None
        return Estimate.empty(photo, larger.tiles, larger.cells), larger.tiles

    def _own_examples(self, estimate: Estimate, kind: str) -> Floats:
        """Small things are hard to see, and the surest few of them show what to look for.

        A trained label needs none, and they would narrow it to those that look like these.
        """
        wanted = self.model.matcher and not self._is_trained(kind)
        best = estimate.candidates.surest(self.settings.own_examples if wanted else 0)
        return best.boxes[best.scores > self.settings.own_score]

    def first(self, empty: Estimate, examples: Examples | None) -> tuple[Estimate, list[Tile]]:
        """The whole photo, at a scale that gives room to any examples whose size is known."""
        if examples and len(boxes := examples[1][examples[1][:, 2] > 0]):
            size = float(np.median(size_of(boxes, examples[0].grid)))
            if step := step_for(size, empty, self.settings):
                tiles = tiles_at(empty.grid, step)
                if sum(tile.tokens for tile in tiles) <= self.settings.max_tokens:
                    empty = Estimate.empty(empty.photo, tiles, empty.cells)
        return empty, empty.tiles

    def _exemplars(self, estimate: Estimate, examples: Examples) -> Exemplars:
        """The examples at the estimate's scale. Their size holds only in their own photo."""
        photo, boxes = examples
        tiles, at_home = estimate.tiles, photo is estimate.photo
        if not at_home:
            step = min(estimate.grid) / min(estimate.photo.grid)
            tiles = photo.first_tiles if step == 1 else tiles_at(photo.grid, step)
        sizes = torch.tensor(boxes[None, :, 2:] * estimate.grid[::-1] * at_home).float()
        mask = torch.ones(1, len(boxes), dtype=torch.bool, device=self.model.device)
        return Exemplars(self.passes.looks(photo, tiles, boxes), sizes.to(mask.device), mask)

    def _sighting(self, estimate: Estimate, presence: Presence) -> Sighting:
        density, spacing = estimate.maps.numpy()
        candidates, crowded = estimate.candidates, spacing < self.settings.crowd_spacing
        if self.model.object_head is None and self._zooms:
            candidates, clumped = peaks_as_objects(density, spacing * estimate.cells)
            crowded |= clumped
        elif self.model.object_head is None:  # nothing has given each object a peak of its own
            crowded[:] = True
        objects, crowd = objects_and_crowd(candidates, density, crowded, self.settings.score_range)
        peaks, heights = peaks_of(torch.from_numpy(crowd)[None], estimate.cells)
        points = (peaks[heights > 0].numpy() / estimate.grid[::-1]).astype(np.float32)
        clumps = Detections.of(np.tile(points, 2), heights[heights > 0].numpy())
        clumps.boxes[:, 2:] = clumps.values_in(spacing)[:, None] / estimate.grid[::-1]
        if len(clumps) and candidates.labels.any():
            clumps = replace(
                clumps, labels=candidates.labels[KDTree(candidates.points).query(points)[1]]
            )
        signals = kind_signals(estimate, objects, max(0.0, float(crowd.sum())), presence)
        empty = presence.chance < 0.5 and density.sum() < 0.5 and not len(objects)
        return Sighting(objects, crowd, clumps, signals if presence.present and not empty else None)


def size_of(boxes: Floats, grid: tuple[int, int]) -> Floats:
    """The side, in tokens, of a square with each box's area."""
    return np.sqrt((boxes[:, 2:] * grid[::-1]).prod(1))


def corners(objects: Detections, photo: EncodedPhoto) -> Floats:
    """The boxes as x1, y1, x2, y2 in pixels."""
    centres, sizes = np.split(objects.boxes, 2, axis=1)
    shares = np.hstack([centres - sizes / 2, centres + sizes / 2]).clip(0, 1)
    return (shares * np.tile(photo.photo.size, 2)).astype(np.float32)
