"""Reads named cut-outs from a folder of Tux Paint's stamps, for more kinds than photos give."""

import re
from pathlib import Path

import numpy as np
from PIL import Image

from .cutouts import Cutouts

NAME = re.compile(r"An? ([A-Za-z -]+)[.!]")  # other captions are sentences, not names
SIDES = 48, 256  # pixels: smaller stamps are left out, and larger ones reduced


def read_stamps(folder: Path) -> list[Cutouts]:
    """Each PNG that has a caption such as "A walnut." on the first line of its text file."""
    stamps = []
    for caption in sorted(folder.rglob("*.txt")):
        name = NAME.fullmatch(caption.read_text("utf-8").partition("\n")[0].strip())
        if name and (path := caption.with_suffix(".png")).exists():
            with Image.open(path) as file:
                image = file.convert("RGBA")
            image = image.crop(image.getbbox())
            image.thumbnail((SIDES[1], SIDES[1]))
            if max(image.size) >= SIDES[0]:
                stamps.append(Cutouts(name[1].lower(), [np.asarray(image)]))
    if not stamps:
        raise FileNotFoundError(f"There are no stamps with names in {folder}.")
    return stamps
