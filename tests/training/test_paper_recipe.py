"""The full-size model of the paper learns real photos. Run with: pytest -m slow -s"""

import json
import shutil

import pytest

from subitize.data.readers import read
from subitize.data.schema import photo_of
from subitize.training.command import train
from subitize.training.settings import parse_settings


@pytest.mark.slow
def test_the_papers_recipe_overfits_three_real_photos(benchmarks, tmp_path):
    # Square photos, so that the one window that is trained on is also the one that is counted.
    square = [
        row for row in read(str(benchmarks / "FSC147"), "train") if photo_of(row).size == (384, 384)
    ]
    folder = tmp_path / "photos" / "train"
    folder.mkdir(parents=True)
    with (folder / "metadata.jsonl").open("w") as metadata:
        for count in (10, 25, 60):
            row = min(square, key=lambda row: abs(row["objects"][0]["count"] - count))
            name = shutil.copy(row["image"]["path"], folder / f"{count}.jpg").name
            print(json.dumps({"file_name": name, "objects": row["objects"]}), file=metadata)

    flags = "--recipe quanet-paper --steps 130 --average-decay 0.85 --batch-size 1"
    flags += " --encoder-learning-rate 2e-5 --warmup-steps 10 --schedule linear"
    flags += " --workers 0 --validations 1 --validation-split train --set views.augment=false"
    flags += " processor.target_blur=0.2"  # spikes of sigma 1 take thousands of steps to fit
    paths = ["--data", str(folder.parent), "--output", str(tmp_path / "run")]
    train(parse_settings([*paths, *flags.split()]))
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert metrics["mae"] < 0.25 * metrics["constant_mae"]
