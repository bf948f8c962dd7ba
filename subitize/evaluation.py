"""Measures a counter on labelled photos."""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from datasets import Dataset

from .data.schema import Floats, Objects, floats, labels_by_source, objects_of, photo_of
from .writers.tables import CsvWriter

EMPTY_PHOTO_LABELS = 3
GAME_LEVELS = (1, 2, 3)  # level 0 is the absolute error
METRIC_NAMES = {
    "cases": "Photo and label pairs",
    "mae": "MAE",
    "rmse": "RMSE",
    "median_relative_error": "Median relative error",
    **{f"game{level}": f"GAME {level}" for level in (0, *GAME_LEVELS)},
    "nmn": "NMN",
    "constant_guess": "Best constant guess",
    "constant_mae": "... its MAE",
}


class CaseWriter(CsvWriter):
    columns = (
        *("image", "source", "prompt", "truth", "count", "error"),
        *("game1", "game2", "game3", "absent_count"),
    )


@dataclass(frozen=True)
class Case:
    """One label of one photo."""

    image: str
    source: str
    prompt: str
    truth: int
    count: float
    game: tuple[float, ...] | None  # at GAME_LEVELS; None where the photo has no points
    absent_count: float | None  # the mean answer to classes that the photo does not hold

    def row(self) -> list[object]:
        """The values of `CaseWriter.columns`."""
        figures = self.count, self.count - self.truth, *(self.game or [None] * 3), self.absent_count
        rounded = [None if figure is None else round(figure, 3) for figure in figures]
        return [self.image, self.source, self.prompt, self.truth, *rounded]


def count_cases(
    counter: Any,
    dataset: Dataset,
    rows: Iterable[int],
    absent_prompts: int | None = None,
    min_count: int = 0,
) -> Iterator[Case]:
    """Ask these rows for each of their labels, and for their source's other labels.

    `absent_prompts` caps the latter at a seeded sample.
    """
    vocabulary = labels_by_source(dataset)
    for index in rows:
        row = dataset[index]
        kinds = [each for each in objects_of(row) if each.label not in row["uncounted"]]
        held = {each.label for each in kinds} | set(row["uncounted"])
        if not held:  # a photo of nothing tests its source's labels, or a few of them
            labels = sorted(vocabulary[row["source"]])[:EMPTY_PHOTO_LABELS]
            kinds = [Objects(label, 0, np.zeros((0, 2)), np.zeros((0, 4))) for label in labels]
            held = set(labels)
        if not (kinds := [each for each in kinds if each.count >= min_count]):
            continue
        absent = sorted(vocabulary[row["source"]] - held)
        absent = random.Random(index).sample(absent, len(absent))[:absent_prompts]
        name = Path(row["image"]["path"] or f"row {index}").name
        try:
            photo = photo_of(row)
        except (OSError, ValueError) as error:
            raise ValueError(f"{row['image']['path'] or name}: {error}") from error
        results = counter(photo, prompt=[each.label for each in kinds] + absent)
        false = float(np.mean([r.count for r in results[len(kinds) :]])) if absent else None
        for each, result in zip(kinds, results, strict=False):
            game = None
            if each.located:
                points = each.points / floats(photo.size)
                game = tuple(grid_error(result.density, points, level) for level in GAME_LEVELS)
            yield Case(name, row["source"], each.label, each.count, result.count, game, false)


def grid_error(density: Floats, points: Floats, level: int) -> float:
    """One photo's GAME: the summed count error of 4 ** level regions. Points run from 0 to 1."""
    parts = 2**level
    # The share of each cell that lies in each band, since bands need not end on whole cells.
    down, across = (
        np.diff((np.linspace(0, side, parts + 1)[:, None] - np.arange(side)).clip(0, 1), axis=0)
        for side in density.shape
    )
    x, y = points.clip(0, 1).T
    truth = np.histogram2d(y, x, parts, [(0, 1), (0, 1)])[0]
    return float(np.abs(down @ density @ across.T - truth).sum())


def summarize(cases: Sequence[Case]) -> dict[str, float]:
    """The metrics, leaving out any that no case can give."""
    if not cases:
        raise ValueError("There are no labels to measure against.")
    truth = np.array([case.truth for case in cases])
    errors = np.abs([case.count for case in cases] - truth)
    metrics = {"cases": len(cases), "mae": errors.mean(), "rmse": np.sqrt(np.mean(errors**2))}
    if (truth > 0).any():
        metrics["median_relative_error"] = np.median(errors[truth > 0] / truth[truth > 0])
    if games := [(abs(case.count - case.truth), *case.game) for case in cases if case.game]:
        metrics |= {f"game{level}": value for level, value in enumerate(np.mean(games, axis=0))}
    if false := [c.absent_count / c.truth for c in cases if c.absent_count is not None and c.truth]:
        metrics["nmn"] = np.mean(false)
    guess = np.median(truth)  # the constant with the least absolute error
    metrics |= {"constant_guess": guess, "constant_mae": np.abs(truth - guess).mean()}
    return {name: value if name == "cases" else float(value) for name, value in metrics.items()}


def report(metrics: dict[str, float]) -> str:
    formats = {"cases": "d", "median_relative_error": ".1%", "nmn": ".3f"}
    return "\n".join(
        f"{METRIC_NAMES[name]:<24}{value:>9{formats.get(name, '.2f')}}"
        for name, value in metrics.items()
    )
