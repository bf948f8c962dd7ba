"""Finds the photos that a user means."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from natsort import natsort_keygen, ns

from subitize.counting.pages import file_and_page, file_and_time

JPEG_SUFFIXES = {".jfif", ".jpe", ".jpeg", ".jpg", ".mpo"}
PHOTO_SUFFIXES = JPEG_SUFFIXES | {
    *(".avif", ".bmp", ".gif", ".heic", ".heif", ".hif", ".j2k", ".jp2", ".pbm", ".pgm", ".png"),
    *(".pnm", ".ppm", ".tga", ".tif", ".tiff", ".webp"),
}
VIDEO_SUFFIXES = {
    ".3gp",
    ".avi",
    ".m2ts",
    ".m4v",
    ".mkv",
    ".mov",
    ".mp4",
    ".mpg",
    ".mts",
    ".webm",
    ".wmv",
}
OVERLAY_MARK = b"subitize overlay"  # a comment at the start of each picture that --save writes


def is_hub_id(name: str) -> bool:
    """Whether this reads as owner/name and is not a path on this computer."""
    return name.count("/") == 1 and not name.startswith((".", "/", "~")) and not Path(name).exists()


def identity(name: str | os.PathLike[str]) -> str:
    """One spelling of a photo's path, however its folder was given."""
    path = Path(name)
    whole = Path(os.path.realpath(path.parent), path.name)
    return unicodedata.normalize("NFC", os.path.normcase(whole))


def files_in(folder: Path) -> list[Path]:
    """The files under a folder, less hidden ones, with img2 before img10.

    Linked folders are followed, but no folder is listed twice.
    """
    files: list[Path] = []
    waiting, seen = [folder], set()
    while waiting:
        for parent, folders, names in waiting.pop(0).walk(on_error=fail):
            if (real := parent.resolve()) in seen:
                folders.clear()
                continue
            seen.add(real)
            folders[:] = [name for name in folders if not name.startswith(".")]
            for path in sorted(parent / name for name in names if not name.startswith(".")):
                (waiting if path.is_dir() else files).append(path)  # `walk` lists links as files
    return sorted(files, key=natsort_keygen(str, ns.PATH | ns.IGNORECASE))


def fail(error: OSError) -> None:
    if Path(error.filename).name not in ("lost+found", "System Volume Information"):
        raise error


def is_photo(path: Path) -> bool:
    if path.suffix != ".jpg" or not os.access(path, os.R_OK):
        return path.suffix.lower() in PHOTO_SUFFIXES
    with path.open("rb") as file:
        return OVERLAY_MARK not in file.read(64)


def paged(file: str | Path) -> list[str]:
    from subitize.counting.photo import pages_in  # its decoders would slow `subitize --help`

    single = Path(file).suffix.lower() in JPEG_SUFFIXES | VIDEO_SUFFIXES
    return [str(file)] if single else pages_in(file)


def is_clip(path: str | Path) -> bool:
    return Path(path).suffix.lower() in VIDEO_SUFFIXES


def photos_in(folder: Path) -> list[Path]:
    """The photos under a folder: one for each page, and none for an overlay."""
    return [Path(page) for file in files_in(folder) if is_photo(file) for page in paged(file)]


def find_photos(paths: Sequence[str], clips: bool = False) -> tuple[list[str], Counter[str]]:
    """Files as given and the photos under each folder; and the other files there, by kind.

    With `clips`, a folder's video clips are found too.
    """
    others: Counter[str] = Counter()

    def files_of(path: str) -> Iterator[str]:
        if not Path(path).is_dir():
            yield path
            return
        found = {f: is_photo(f) or (clips and is_clip(f)) for f in files_in(Path(path))}
        kinds = Counter(kind_of(file) for file, wanted in found.items() if not wanted)
        if not any(found.values()):
            raise FileNotFoundError(f"There are no photos in {path}. {passed_over(kinds)}".strip())
        others.update(kinds)
        yield from (str(file) for file, wanted in found.items() if wanted)

    photos: dict[str, str] = {}
    for page in (page for path in paths for file in files_of(path) for page in paged(file)):
        photos.setdefault(identity(page), page)
    return list(photos.values()), others


def kind_of(file: Path) -> str:
    return "saved by subitize" if file.suffix == ".jpg" else file.suffix.lower() or "with no suffix"


def passed_over(kinds: Counter[str]) -> str:
    listed = ", ".join(f"{number} {kind}" for kind, number in kinds.most_common())
    return listed and f"Passed over {kinds.total()} file{'s' * (kinds.total() > 1)}: {listed}."


def exists(photo: str | os.PathLike[str]) -> bool:
    return Path(file_and_time(file_and_page(photo)[0])[0]).exists()
