"""Opens whatever a user calls a photo as an upright 8-bit RGB image."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import IO, Any

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener

Photo = str | os.PathLike[str] | IO[bytes] | Image.Image | np.ndarray

MAX_PIXELS = 120_000_000


def open_photo(photo: Photo) -> Image.Image:
    """Take a path, an open file, a PIL image, or an (H, W) or (H, W, 1 to 4) array."""
    if isinstance(photo, np.ndarray):
        return as_rgb(from_array(photo))
    if isinstance(photo, Image.Image):
        return as_rgb(
            photo, copy=True
        )  # the result must not change when the caller draws on theirs
    if not isinstance(photo, str | os.PathLike) and not hasattr(photo, "read"):
        raise TypeError(f"A photo is a path, a PIL image or an array, not {type(photo).__name__}.")
    register_heif_opener()
    try:
        with Image.open(photo) as image:
            # Pillow keeps only the high byte of 16-bit colour, which is black for 12-bit data.
            deep = image.mode == "RGB" and any(";16" in str(tile.args) for tile in image.tile)
            rgb = as_rgb(image)
        return deep_colour(photo) if deep else rgb
    except UnidentifiedImageError as error:
        raise ValueError("This is not an image file of a known format.") from error
    except Image.DecompressionBombError as error:
        raise ValueError(f"The photo is over the limit of {MAX_PIXELS:,} pixels.") from error


def opened_groups(photos: Iterable[Photo], size: int) -> Iterator[list[Any]]:
    """Groups of up to `size` open photos, fewer if they are large; a bad one gives its error.

    For groups of several, threads decode the next photos while the caller counts.
    """

    def attempt(photo: Photo) -> Image.Image | Exception:
        try:
            return open_photo(photo)
        except (OSError, ValueError, SyntaxError, EOFError) as error:  # all of Pillow's
            return error

    if size == 1:
        yield from ([attempt(photo)] for photo in photos)
        return
    waiting, group, pixels = iter(photos), [], 0
    with ThreadPoolExecutor(8) as pool:
        ahead = deque(pool.submit(attempt, photo) for photo in islice(waiting, size // 2))
        while ahead:
            group.append(image := ahead.popleft().result())
            ahead.extend(pool.submit(attempt, photo) for photo in islice(waiting, 1))
            pixels += image.width * image.height if isinstance(image, Image.Image) else 0
            if len(group) == size or pixels > 2 * MAX_PIXELS or not ahead:
                yield group
                group, pixels = [], 0


def as_rgb(image: Image.Image, copy: bool = False) -> Image.Image:
    if not 0 < image.width * image.height <= MAX_PIXELS:
        raise ValueError(
            f"The photo is {image.width} x {image.height}; it must have 1 to {MAX_PIXELS:,} pixels."
        )
    image.load()
    if copy or image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(eight_bit(np.asarray(image)))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def deep_colour(file: Any) -> Image.Image:
    if hasattr(file, "seek"):
        file.seek(0)
    data = np.frombuffer(
        file.read() if hasattr(file, "read") else Path(file).read_bytes(), np.uint8
    )
    values = cv2.imdecode(data, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH)
    if values is None:
        raise ValueError("This 16-bit colour file cannot be decoded.")
    return from_array(values)


def from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)):
        raise ValueError(f"An array must be height x width x 1 to 4 channels, not {array.shape}.")
    return Image.fromarray(array if array.dtype == np.uint8 else eight_bit(array))


def eight_bit(values: np.ndarray) -> np.ndarray:
    """Scale by the bits in use, so that 12-bit data in a 16-bit file is not nearly black."""
    top = float(values.max())
    if not np.isfinite(top) or values.min() < 0:
        raise ValueError("Pixel values must be finite and not negative.")
    full = 1 if top <= 1 else 2 ** max(8, int(top).bit_length()) - 1
    scaled = np.multiply(values, 255 / full, dtype=np.float32)
    return scaled.round(out=scaled).astype(np.uint8)


def upright_size(path: os.PathLike[str]) -> tuple[int, int]:
    """The width and height that `open_photo` would give, from the file's header."""
    register_heif_opener()
    with Image.open(path) as image:
        turned = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation, 1) > 4
        return (image.height, image.width) if turned else image.size
