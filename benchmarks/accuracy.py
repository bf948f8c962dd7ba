"""Prints the QUANet card's table. DATA holds FSC147/, objects/ and ShanghaiTech/."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from datasets import Dataset

import subitize
from subitize.data.readers import read
from subitize.evaluation import Case, count_cases, summarize
from subitize.training.quanet.scenes import Scene, scene_of, side_by_side
from subitize.training.settings import RECIPES

RESERVED = yaml.safe_load((RECIPES / "quanet.yaml").read_bytes())["exclude_sources"]
COLUMNS = {
    "cases": ("Cases", "d"),
    "mae": ("MAE", ".2f"),
    "constant_mae": ("Constant guess's MAE", ".2f"),
    "rmse": ("RMSE", ".2f"),
    "median_relative_error": ("Median relative error", ".1%"),
    "nmn": ("NMN", ".3f"),
}


def line(name: str, cases: Iterator[Case] | list[Case]) -> None:
    metrics = summarize(list(cases))
    cells = [format(metrics[k], form) if k in metrics else "" for k, (_, form) in COLUMNS.items()]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def rows_of(photos: Dataset, sources: set[str]) -> list[int]:
    return [index for index, source in enumerate(photos["source"]) if source in sources]


def scaled(scene: Scene, factor: float) -> Scene:
    width, height = scene.image.size
    return scene.crop((0, 0, width, height), (round(factor * width), round(factor * height)))


def pairs(scenes: list[Scene]) -> Iterator[Scene]:
    """Each scene once, in a seeded order, beside the next one of another class."""
    waiting = [scenes[i] for i in np.random.default_rng(0).permutation(len(scenes))]
    while waiting:
        left = waiting.pop()
        for index, right in enumerate(waiting):
            if right.marks.keys() != left.marks.keys():
                del waiting[index]
                yield side_by_side(*(scaled(s, 384 / s.image.height) for s in (left, right)))
                break


def cases_of(counter: Any, scenes: Iterator[Scene]) -> Iterator[Case]:
    for scene in scenes:
        for result in counter(scene.image, list(scene.marks)):
            truth = scene.marks[result.prompt].count
            yield Case("", "", result.prompt, truth, result.count, None, None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="quanet")
    parser.add_argument("--crowds", choices=["validation", "test"], default="validation")
    parser.add_argument("--exact", action="store_true", help="compute in float32")
    options = parser.parse_args()
    counter = subitize.load(options.model, exact=options.exact)
    print(f"| Photos | {' | '.join(name for name, _ in COLUMNS.values())} |\n{'|---' * 7}|")

    photos = read(str(options.data / "FSC147"), "validation")
    line("FSC-147", singles := list(count_cases(counter, photos, range(len(photos)))))
    scenes = [scene_of(row) for row in photos]
    line("FSC-147 in pairs", cases_of(counter, pairs(scenes)))

    photos = read(str(options.data / "objects"), "validation")
    small_sets = set(photos["source"]) - {"coco", *RESERVED}
    line(
        "Small sets, 5 or more", count_cases(counter, photos, rows_of(photos, small_sets), None, 5)
    )
    line("COCO, 2 or more", count_cases(counter, photos, rows_of(photos, {"coco"}), 10, 2))

    plain = np.array([case.count for case in singles[::3]])
    for factor in (0.5, 2):
        resized = (scaled(scene, factor) for scene in scenes[::3])
        counts = [case.count for case in cases_of(counter, resized)]
        change = np.median(abs(counts - plain) / plain.clip(1))
        print(f"| FSC-147, change at {factor} times the size | {len(plain)} |||| {change:.1%} ||")

    photos = read(str(options.data / "ShanghaiTech"), options.crowds)
    for part in sorted(set(photos["source"]), reverse=True):
        line(f"{part}, {options.crowds}", count_cases(counter, photos, rows_of(photos, {part})))


if __name__ == "__main__":
    main()
