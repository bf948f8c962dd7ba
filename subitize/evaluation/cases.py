"""Asks a counter about labelled photos, as a user would."""

import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from datasets import Dataset

from subitize.counting.pipeline import ObjectCountingPipeline
from subitize.counting.result import CountResult
from subitize.data.schema import Objects, Row, floats, labels_by_source, objects_of, photo_of
from subitize.writers.tables import CsvWriter

from .places import grid_error, matches, sizes_of

EMPTY_PHOTO_LABELS = 3
GAME_LEVELS = (1, 2, 3)  # level 0 is the absolute error


@dataclass(frozen=True)
class Asking:
    """Which labels of a photo are asked for, and how."""

    absent_prompts: int | None = None  # a seeded sample of the source's other labels; or all
    min_count: int = 0
    together: bool = False  # in one call, so that each object goes to one label
    zeros: bool = False  # the absent labels are cases too
    examples: int = 0  # so many of a label's boxes stand in for its name


@dataclass(frozen=True)
class Case:
    """One label of one photo."""

    image: str
    source: str
    prompt: str
    truth: int
    count: float
    game: tuple[float, ...] | None = None  # at GAME_LEVELS; None where the photo has no points
    absent_count: float | None = None  # the mean answer to labels that the photo does not hold
    matched: int | None = None  # true objects with a point of their own
    range: tuple[int, int] = (0, 0)
    doubted: bool = False
    signals: dict[str, float] | None = None  # from which the model worked out those two

    def row(self) -> list[object]:
        """The values of `CaseWriter.columns`."""
        figures = self.count, self.count - self.truth, *(self.game or [None] * 3), self.absent_count
        rounded = [None if figure is None else round(figure, 3) for figure in figures]
        return [self.image, self.source, self.prompt, self.truth, *rounded, self.matched]


class CaseWriter(CsvWriter):
    columns = (
        *("image", "source", "prompt", "truth", "count", "error"),
        *("game1", "game2", "game3", "absent_count", "matched"),
    )


def count_cases(
    counter: ObjectCountingPipeline, dataset: Dataset, rows: Iterable[int], asking: Asking
) -> Iterator[Case]:
    """Ask these rows for each of their labels, and for their source's other labels."""
    vocabulary = labels_by_source(dataset)
    for index in rows:
        row: Row = dataset[index]
        kinds, absent = labels_of(row, vocabulary[row["source"]])
        absent = random.Random(index).sample(absent, len(absent))[: asking.absent_prompts]
        if asking.zeros:
            kinds, absent = [*kinds, *map(nothing, absent)], []
        if asking.examples:
            kinds, absent = [each for each in kinds if len(each.boxes)], []
        if not (cases := [each for each in kinds if each.count >= asking.min_count]):
            continue
        photo = counter.open(photo_of(row))
        together = asking.together and not asking.examples
        labels = [each.label for each in (kinds if together else cases)] + absent
        if asking.examples:
            results = [counter(photo, examples=each.boxes[: asking.examples]) for each in cases]
        elif together:
            results = counter(photo, prompt=labels)
        else:
            results = [counter(photo, prompt=label) for label in labels]
        answers = dict(zip(labels, results, strict=True))
        false = float(np.mean([answers[label].count for label in absent])) if absent else None
        name = Path(row["image"]["path"] or f"row {index}").name
        yield from (case_of(name, row, each, answers[each.label], false) for each in cases)


def labels_of(row: Row, vocabulary: set[str]) -> tuple[list[Objects], list[str]]:
    """A photo's counted objects, and the labels of its source that it lacks."""
    kinds = [each for each in objects_of(row) if each.label not in row["uncounted"]]
    if not kinds and not row["uncounted"]:  # a photo of nothing tests a few of those
        kinds = [nothing(label) for label in sorted(vocabulary)[:EMPTY_PHOTO_LABELS]]
    return kinds, sorted(vocabulary - {each.label for each in kinds} - set(row["uncounted"]))


def nothing(label: str) -> Objects:
    return Objects(label, 0, np.zeros((0, 2)), np.zeros((0, 4)))


def case_of(name: str, row: Row, truth: Objects, result: CountResult, false: float | None) -> Case:
    game = matched = None
    if truth.located:
        points = truth.points / floats(result.image.size)
        game = tuple(grid_error(result.density, points, level) for level in GAME_LEVELS)
        if result.points is not None:
            matched = matches(result.points, truth.points, sizes_of(truth, result.image.size))
    figures = truth.count, result.count, game, false, matched
    doubts = result.range, bool(result.doubt), result.found[3][3]
    return Case(name, row["source"], truth.label, *figures, *doubts)
