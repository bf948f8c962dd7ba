"""Counts in one pass, with no zoom: python count.py PHOTO PROMPT

Needs Python 3.14 and: pip install onnxruntime pillow scipy tokenizers
"""

import json
import sys
from pathlib import Path

import numpy as np
from onnxruntime import InferenceSession
from PIL import Image, ImageOps
from quanet.detections_quanet import Detections, objects_and_crowd, peaks_as_objects
from quanet.prompts_quanet import category_of, category_prompt
from tokenizers import Tokenizer

HERE = Path(__file__).parent
settings = json.loads((HERE / "settings.json").read_text())
photo = ImageOps.exif_transpose(Image.open(sys.argv[1])).convert("RGB")


def patches(image: Image.Image, rows: int, columns: int, side: int) -> np.ndarray:
    return np.array(image.resize((columns * side, rows * side))).reshape(
        rows, side, columns, side, 3
    )


columns, rows = (round(side * settings["short_side"] / min(photo.size)) for side in photo.size)
clip_rows = max(1, round((settings["clip_tokens"] * rows / columns) ** 0.5))
clip_columns = round(settings["clip_tokens"] / clip_rows)
name, graph, label = category_of(sys.argv[2]), "photo.onnx", None
for number, lesson in enumerate(settings["lessons"]):  # a name that was taught has its own graph
    if name in lesson["names"]:
        graph, label = f"lesson-{number}.onnx", lesson["names"].index(name)
        name = lesson["prompt"] or name
        break
ids = Tokenizer.from_file(str(HERE / "tokenizer.json")).encode(category_prompt(name)).ids
inputs = {
    "photo": patches(photo, rows, columns, settings["patch_size"]),
    "small": patches(photo, clip_rows, clip_columns, settings["clip_patch_size"]),
    "prompt": InferenceSession(HERE / "prompt.onnx").run(
        None, {"input_ids": np.array([ids], np.int64)}
    )[0],
}
density, spacing, confidence, *found = InferenceSession(HERE / graph).run(None, inputs)
crowded = spacing < settings["crowd_spacing"] * settings["cells_per_token"]
if label is not None:
    candidates = Detections(found[0] / ((columns, rows) * 2), *found[1:])
elif found:
    candidates = Detections.of(found[0] / ((columns, rows) * 2), found[1])
else:  # the model has no object head
    candidates, clumped = peaks_as_objects(density, spacing)
    crowded |= clumped
objects, crowd = objects_and_crowd(candidates, density, crowded, settings["score_range"])
own = objects.labels == (label or 0)
share = own.mean() if len(own) else 1
print((own.sum() + share * crowd.sum()) * confidence)
