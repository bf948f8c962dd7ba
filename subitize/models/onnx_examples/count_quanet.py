"""Counts in one pass, with no zoom: python count.py PHOTO PROMPT

Needs: pip install onnxruntime pillow scipy tokenizers
"""

import json
import sys
from pathlib import Path

import numpy as np
from onnxruntime import InferenceSession
from PIL import Image, ImageOps
from quanet.peaks_quanet import whole_objects
from quanet.prompts_quanet import category_prompt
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
ids = Tokenizer.from_file(str(HERE / "tokenizer.json")).encode(category_prompt(sys.argv[2])).ids
inputs = {
    "photo": patches(photo, rows, columns, settings["patch_size"]),
    "small": patches(photo, clip_rows, clip_columns, settings["clip_patch_size"]),
    "prompt": InferenceSession(HERE / "prompt.onnx").run(
        None, {"input_ids": np.array([ids], np.int64)}
    )[0],
}
density, spacing, confidence = InferenceSession(HERE / "photo.onnx").run(None, inputs)
print(whole_objects(density, spacing).sum() * confidence)
