"""A clip's frames as photos to train on."""

import io
from pathlib import Path

from datasets import Dataset

from subitize.data.schema import FEATURES
from subitize.video.frames import duration_of, frames_of

FRAMES, LEAST_APART = 200, 0.1  # seconds


def photos_of_clip(path: str) -> Dataset:
    rows, every = [], duration_of(path) / FRAMES or 1
    for time, frame in frames_of(path, max(every, LEAST_APART)):
        frame.save(file := io.BytesIO(), "JPEG", quality=95)
        image = {"path": f"{Path(path).stem}-{time}.jpg", "bytes": file.getvalue()}
        rows.append({"image": image, "source": Path(path).stem, "objects": [], "uncounted": []})
    return Dataset.from_list(rows, features=FEATURES)
