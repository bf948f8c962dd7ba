"""Named cut-outs from Tux Paint's stamps and an emoji font, for more kinds than photos give."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .cutouts import Cutouts, is_whole

NAME = re.compile(r"An? ((?:[A-Za-z-]+ ){0,2}[A-Za-z-]+)[.!]")  # longer captions are sentences
SIDES = 48, 256  # pixels: smaller stamps are left out, and larger ones reduced
EMOJI_TYPE, EMOJI_SIZE = 109, (136, 128)  # the one size that Noto Color Emoji has
# Unicode's runs of plants, food, toys, animals, clothes, tools and vehicles.
EMOJI = (
    *((0x1F32D, 0x1F382), (0x1F3B7, 0x1F3C8), (0x1F400, 0x1F42C), (0x1F451, 0x1F462)),
    *((0x1F4BB, 0x1F4E7), (0x1F50B, 0x1F514), (0x1F526, 0x1F52E), (0x1F680, 0x1F6A4)),
    *((0x1F6F4, 0x1F6FC), (0x1F94A, 0x1F96F), (0x1F97B, 0x1F9AE), (0x1F9C0, 0x1F9CB)),
    *((0x1F9E2, 0x1F9FF), (0x1FA70, 0x1FABF), (0x1FAD0, 0x1FADB)),
)
ONE_THING = re.compile(r"(?!.*\b(and|with|face|sign|of|oncoming)\b)([a-z]+ )?[a-z]+(?<!s)")


def read_stamps(path: Path) -> list[Cutouts]:
    """The cut-outs in a folder of stamps, or in a font."""
    stamps = []
    for name, image in emoji_in(path) if path.is_file() else stamps_in(path):
        cut = image.crop(image.getbbox())
        cut.thumbnail((SIDES[1], SIDES[1]))
        if max(cut.size) >= SIDES[0] and is_whole(np.asarray(cut)[..., 3] > 100):
            stamps.append(Cutouts(name, [np.asarray(cut)]))
    if not stamps:
        raise FileNotFoundError(f"There are no stamps with names in {path}.")
    return stamps


def stamps_in(folder: Path) -> Iterator[tuple[str, Image.Image]]:
    """Each PNG that has a caption such as "A walnut." on the first line of its text file."""
    for caption in sorted(folder.rglob("*.txt")):
        name = NAME.fullmatch(caption.read_text("utf-8").partition("\n")[0].strip())
        if name and (path := caption.with_suffix(".png")).exists():
            with Image.open(path) as file:
                yield name[1].lower(), file.convert("RGBA")


def emoji_in(path: Path) -> Iterator[tuple[str, Image.Image]]:
    font = ImageFont.truetype(path, EMOJI_TYPE)
    for character in map(chr, chain(*(range(first, last + 1) for first, last in EMOJI))):
        if ONE_THING.fullmatch(name := unicodedata.name(character, "").lower()):
            image = Image.new("RGBA", EMOJI_SIZE)
            ImageDraw.Draw(image).text((0, 0), character, font=font, embedded_color=True)
            yield name, image
