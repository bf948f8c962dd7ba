"""Counts people in one pass, with no zoom: python count.py PHOTO

Needs: pip install onnxruntime pillow
"""

import json
import sys
from pathlib import Path

import numpy as np
from onnxruntime import InferenceSession
from PIL import Image, ImageOps

HERE = Path(__file__).parent
settings = json.loads((HERE / "settings.json").read_text())
photo = ImageOps.exif_transpose(Image.open(sys.argv[1])).convert("RGB")
side, stretch = settings["tile_side"], (photo.width / photo.height) ** 0.5
rows, columns = (max(1, round(settings["grid"] * each)) for each in (1 / stretch, stretch))
pixels = np.array(photo.resize((columns * side, rows * side)))
tiles = pixels.reshape(rows, side, columns, side, 3).swapaxes(1, 2).reshape(-1, side, side, 3)
print(InferenceSession(HERE / "tiles.onnx").run(None, {"tiles": tiles})[0].sum())
