"""Decodes picture files."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np
from imagecodecs import png_decode
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError
from pillow_heif import register_heif_opener
from tifffile import TiffFile

from .levels import eight_bit
from .tiffs import SIGNATURES, is_raw, pages_of, pixels_of, suits_pillow

MAX_PIXELS = 120_000_000
RAW_SUFFIXES = {
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dng", ".iiq", ".nef", ".nrw", ".orf"),
    *(".pef", ".raf", ".rw2", ".srw", ".x3f"),
}
RAW = "This is a camera's raw file. Export it as a JPEG or a TIFF."
PAGED_FORMATS = {"AVIF", "GIF", "HEIF", "PNG", "WEBP"}  # an MPO's further frames are previews
JPEG_END = b"\xff\xd9"
# Compressed data that means nothing, after each of the markers at which a decoder starts afresh.
JPEG_FILLER = b"".join(bytes([*range(1, 65), 0xFF, 0xD0 + number % 8]) for number in range(9))


def check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise ValueError(
            f"The photo is {width} x {height}; it must have 1 to {MAX_PIXELS:,} pixels."
        )


def page_count(file: IO[bytes]) -> int:
    if is_tiff(file):
        with TiffFile(file) as tiff:
            return 1 if is_raw(tiff) else len(pages_of(tiff))
    with pillow_image(file) as image:
        return getattr(image, "n_frames", 1) if image.format in PAGED_FORMATS else 1


def size_of(file: IO[bytes], index: int) -> tuple[int, int]:
    """A page's width and height when it is upright, from the file's header."""
    if is_tiff(file):
        with TiffFile(file) as tiff:
            page = pages_of(tiff)[index]
            size, turn = (page.imagewidth, page.imagelength), page.tags.valueof("Orientation", 1)
    else:
        with pillow_image(file) as image:
            size, turn = image.size, orientation_of(image)
    return size[::-1] if turn > 4 else size


def decoded(file: IO[bytes], index: int | None) -> Image.Image:
    """One page, or with no index the only one. Its EXIF data may still turn it."""
    if is_tiff(file):
        with TiffFile(file) as tiff:
            if is_raw(tiff) or not (pages := pages_of(tiff)):
                raise ValueError(RAW)
            page = pages[index or 0]
            check_size(page.imagewidth, page.imagelength)
            if not suits_pillow(page):
                return image_of(pixels_of(page), page.tags.valueof("Orientation", 1))
            index = page.index
    with pillow_image(file) as image:
        if index is not None:
            image.seek(index)
        check_size(*image.size)
        # Pillow keeps only the high byte of 16-bit colour, which is black for 12-bit data.
        deep = image.format == "PNG" and image.mode.startswith("RGB")
        deep &= any(";16" in str(tile.args) for tile in image.tile)
        try:
            image.load()
        except OSError:
            if image.format in ("JPEG", "MPO") and (whole := without_end_marker(file)):
                return whole
            raise
        return image_of(deep_colour(file), orientation_of(image)) if deep else image


def is_tiff(file: IO[bytes]) -> bool:
    file.seek(0)
    signature = file.read(4)
    file.seek(0)
    return signature in SIGNATURES


@contextmanager
def pillow_image(file: IO[bytes]) -> Iterator[ImageFile.ImageFile]:
    register_heif_opener()
    try:
        with Image.open(file) as image:
            yield image
    except UnidentifiedImageError as error:
        raise ValueError("This is not an image file of a known format.") from error
    except Image.DecompressionBombError as error:
        raise ValueError(f"The photo is over the limit of {MAX_PIXELS:,} pixels.") from error


def orientation_of(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def image_of(pixels: np.ndarray, orientation: int = 1) -> Image.Image:
    """An image of (H, W, 1 to 4) values of any depth, in which an even last one is opacity."""
    if pixels.dtype != np.uint8:
        parts = np.split(pixels, [-1], axis=2) if pixels.shape[2] % 2 == 0 else [pixels]
        pixels = np.dstack([eight_bit(part) for part in parts])
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image.getexif()[ExifTags.Base.Orientation] = int(orientation)
    return image


def deep_colour(file: IO[bytes]) -> np.ndarray:
    file.seek(0)
    return np.asarray(png_decode(file.read()))


def without_end_marker(file: IO[bytes]) -> Image.Image | None:
    """A JPEG that lacks only its end marker, as some trail cameras write.

    Its pixels do not depend on what follows its data. Those of a file that was cut short do.
    """
    file.seek(0)
    data = file.read().removesuffix(JPEG_END[:1])
    plain, filled = (Image.open(io.BytesIO(data + end + JPEG_END)) for end in (b"", JPEG_FILLER))
    return plain if plain.tobytes() == filled.tobytes() else None
