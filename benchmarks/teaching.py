"""Teaches from the first three photos of each source, and measures on its others."""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
from datasets import Dataset

import subitize
from subitize.counting.pipeline import ObjectCountingPipeline
from subitize.data.readers import read
from subitize.evaluation import count_cases, source_errors

from .accuracy import ROWS

TAUGHT, LEAST_PHOTOS = 3, 7


def taught_from(counter: ObjectCountingPipeline, photos: Dataset) -> ObjectCountingPipeline:
    with tempfile.TemporaryDirectory() as folder:
        rows = [{"file_name": row["image"]["path"], "objects": row["objects"]} for row in photos]
        Path(folder, "train").mkdir()
        Path(folder, "train", "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return counter.teach(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds wild/ and kinds/")
    parser.add_argument("--model", default="quanet")
    parser.add_argument("--only", nargs="+", help="these sources")
    options = parser.parse_args()
    counter = subitize.load(options.model)
    print("| Source | Before | After | Seconds |\n|---|---|---|---|")
    for folder, _, asking in (ROWS["wild"], ROWS["kinds-together"]):
        photos, figures = read(str(options.data / folder), "validation"), []
        assert asking is not None
        for source in dict.fromkeys(photos["source"]):
            rows = [row for row, each in enumerate(photos["source"]) if each == source]
            if len(rows) < LEAST_PHOTOS or source not in (options.only or [source]):
                continue
            start = time.perf_counter()
            taught = taught_from(counter, photos.select(rows[:TAUGHT]))
            seconds = time.perf_counter() - start
            before, after = (
                source_errors(list(count_cases(each, photos, rows[TAUGHT:], asking)))[source]
                for each in (counter, taught)
            )
            figures.append((before, after, seconds))
            print(f"| {source} | {before:.0%} | {after:.0%} | {seconds:.0f} |", flush=True)
        if figures:
            print("| Mean of {} | {:.0%} | {:.0%} | {:.0f} |".format(folder, *np.mean(figures, 0)))


if __name__ == "__main__":
    main()
