"""Prints the QUANet card's table. DATA holds the folders that `ROWS` names."""

import argparse
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
from datasets import Dataset

import subitize
from subitize.counting.pipeline import ObjectCountingPipeline
from subitize.data.readers import read
from subitize.data.schema import objects_of, photo_of
from subitize.evaluation import Asking, Case, count_cases, source_errors, summarize
from subitize.evaluation.metrics import FORMATS, METRIC_NAMES

COLUMNS = "cases", "mae", "constant_mae", "median_relative_error", "source_error", "f1", "nmn"
LARGE = 0.1  # of the photo: the least area of the box of a large object
# Each row's folder, the source in it if not all, and how its photos are asked.
ROWS = {
    "fsc147": ("FSC147", None, Asking(absent_prompts=5)),
    "fsc147-examples": ("FSC147", None, Asking(examples=3)),
    "wild": ("wild", None, Asking(absent_prompts=0)),
    "wild-examples": ("wild", None, Asking(examples=3)),
    "kinds-together": ("kinds", None, Asking(zeros=True, together=True)),
    "kinds-alone": ("kinds", None, Asking(zeros=True)),
    "coco": ("objects", "coco", Asking(absent_prompts=5, min_count=2)),
    "coco-large": ("objects", "coco", None),
    "crowds-a": ("ShanghaiTech", "shanghaitech_a", Asking()),
    "crowds-b": ("ShanghaiTech", "shanghaitech_b", Asking()),
}


def large_objects(
    counter: ObjectCountingPipeline, photos: Dataset, rows: Sequence[int]
) -> Iterator[Case]:
    """The labels that have one object, which is large."""
    for row in photos.select(rows):
        photo = counter.open(photo_of(row))
        for each in objects_of(row):
            area = (each.boxes[:, 2:] - each.boxes[:, :2]).prod(1).sum()
            if each.count == 1 and area > LARGE * np.prod(photo.image.size):
                yield Case("", row["source"], each.label, 1, counter(photo, each.label).count)


def line(name: str, cases: list[Case]) -> str:
    metrics = summarize(cases)
    cells = [format(metrics[k], FORMATS.get(k, ".2f")) if k in metrics else "" for k in COLUMNS]
    exact = np.mean([round(case.count) == case.truth for case in cases])
    zeros = np.mean([case.count < 0.5 for case in cases if case.truth])
    errors = source_errors(cases)
    sources = ", ".join(f"{k} {v:.0%}" for k, v in errors.items()) if len(errors) > 1 else ""
    return f"| {name} | {' | '.join(cells)} | {exact:.0%} | {zeros:.1%} | {sources} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="quanet")
    parser.add_argument("--only", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--crowds", choices=["validation", "test"], default="validation")
    parser.add_argument("--exact", action="store_true", help="compute in float32")
    parser.add_argument("--cases", type=Path, help="a folder for each row's cases, as JSON")
    options = parser.parse_args()
    counter = subitize.load(options.model, exact=options.exact)
    titles = ["Photos", *(METRIC_NAMES[k] for k in COLUMNS), "Exact", "Counted as 0", "Sources"]
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    for name in options.only:
        folder, source, asking = ROWS[name]
        split = options.crowds if folder == "ShanghaiTech" else "validation"
        photos = read(str(options.data / folder), split)
        rows = [row for row, each in enumerate(photos["source"]) if source in (None, each)]
        if asking is None:
            cases = list(large_objects(counter, photos, rows))
        else:
            cases = list(count_cases(counter, photos, rows, asking))
        print(line(name, cases), flush=True)
        if options.cases:
            options.cases.mkdir(parents=True, exist_ok=True)
            (options.cases / f"{name}.json").write_text(json.dumps(list(map(asdict, cases))))


if __name__ == "__main__":
    main()
