"""Opens whatever a user calls a photo as an upright 8-bit RGB image."""

import io
import os
import struct
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps

from .files import (
    MAX_PIXELS,
    RAW,
    RAW_SUFFIXES,
    check_size,
    decoded,
    image_of,
    is_tiff,
    orientation_of,
    page_count,
    pillow_image,
    size_of,
)
from .pages import file_and_page, page_name

Photo = str | os.PathLike[str] | IO[bytes] | Image.Image | np.ndarray
# What the decoders raise for a damaged file.
DAMAGE = OSError, ValueError, SyntaxError, EOFError, RuntimeError, IndexError, struct.error


class PhotoError(OSError, ValueError):
    """A file that is no usable photo. `strerror` is the cause without the file's name."""

    def __str__(self) -> str:
        return f"{self.filename}: {self.strerror}" if self.filename else str(self.strerror)


def open_photo(photo: Photo) -> Image.Image:
    """Take a path, an open file, a PIL image, or an (H, W) or (H, W, 1 to 4) array."""
    if isinstance(photo, np.ndarray):
        if not photo.size or not (photo.ndim == 2 or (photo.ndim == 3 and photo.shape[2] <= 4)):
            raise ValueError(f"An array is height x width x 1 to 4 channels, not {photo.shape}.")
        check_size(photo.shape[1], photo.shape[0])
        return as_rgb(image_of(np.atleast_3d(photo)))
    if isinstance(photo, Image.Image):
        check_size(*photo.size)
        return as_rgb(photo, copy=True)  # it must not change when the caller draws on theirs
    if not isinstance(photo, str | os.PathLike) and not hasattr(photo, "read"):
        raise TypeError(f"A photo is a path, a PIL image or an array, not {type(photo).__name__}.")
    with reading(photo) as (file, page):
        pages = page_count(file)
        if page is None and pages > 1:
            raise ValueError(
                f"The file has {pages} pages. Count each: `counter.pages(path)` lists them, and "
                "the command line counts them all."
            )
        if page and page > pages:
            raise ValueError(f"The file has only {pages} page{'s' * (pages > 1)}.")
        return as_rgb(decoded(file, page and page - 1))


def pages_in(path: str | os.PathLike[str]) -> list[str]:
    """The names of a file's pages, or just its own if it has one or cannot be read."""
    try:
        with reading(path) as (file, page):
            pages = 1 if page else page_count(file)
    except OSError:  # opening it will say why
        pages = 1
    return [page_name(path, n + 1) for n in range(pages)] if pages > 1 else [os.fspath(path)]


def upright_size(path: str | os.PathLike[str]) -> tuple[int, int]:
    """The width and height that `open_photo` would give, from the file's header."""
    with reading(path) as (file, page):
        return size_of(file, (page or 1) - 1)


def viewing_turn(path: str | os.PathLike[str]) -> int:
    """The EXIF orientation that a program ignores if it shows what Pillow decodes."""
    with reading(path) as (file, _):
        if is_tiff(file):  # Pillow turns these itself
            return 1
        with pillow_image(file) as image:
            return orientation_of(image)


@contextmanager
def reading(photo: str | os.PathLike[str] | IO[bytes]) -> Iterator[tuple[IO[bytes], int | None]]:
    """The open file and the page that its name asks for. Any error in it names the file."""
    file: IO[bytes]
    if isinstance(photo, str | os.PathLike):
        name, (path, page) = os.fspath(photo), file_and_page(photo)
        file = Path(path).open("rb")  # noqa: SIM115
    else:
        name, page = str(getattr(photo, "name", "")), None
        if photo.seekable():
            photo.seek(0)
        file = io.BytesIO(photo.read())
    with file:
        try:
            if Path(name).suffix.lower() in RAW_SUFFIXES:
                raise ValueError(RAW)
            yield file if file.seekable() else io.BytesIO(file.read()), page
        except DAMAGE as error:
            raise PhotoError(None, str(error), name) from error


def opened_groups(photos: Iterable[Photo], size: int) -> Iterator[list[Image.Image | Exception]]:
    """Groups of up to `size` open photos, fewer if they are large; a bad one gives its error.

    For groups of several, threads decode the next photos while the caller counts.
    """

    def attempt(photo: Photo) -> Image.Image | Exception:
        try:
            return open_photo(photo)
        except (OSError, ValueError) as error:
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
    image.load()
    if copy or orientation_of(image) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        image = image_of(np.asarray(image)[..., None])
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
