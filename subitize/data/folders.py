"""Finds the photos that a user means."""

from collections.abc import Sequence
from pathlib import Path

PHOTO_SUFFIXES = {
    ".avif",
    ".bmp",
    ".gif",
    ".heic",
    ".heif",
    ".jfif",
    ".jpeg",
    ".jpg",
    ".png",
    ".tif",
    ".tiff",
    ".webp",
}


def is_hub_id(name: str) -> bool:
    """Whether this reads as owner/name and is not a path on this computer."""
    return name.count("/") == 1 and not name.startswith((".", "/", "~")) and not Path(name).exists()


def photos_in(folder: Path) -> list[Path]:
    """The photos in a folder and its subfolders, less hidden ones."""
    return [
        file
        for file in sorted(folder.rglob("*"))
        if file.suffix.lower() in PHOTO_SUFFIXES
        and not file.is_dir()
        and not any(part.startswith(".") for part in file.relative_to(folder).parts)
    ]


def find_photos(paths: Sequence[str], skip: Path | None = None) -> list[str]:
    """Files as given, and the photos under each folder, less those in a subfolder `skip`."""
    photos = []
    for path in paths:
        folder = Path(path)
        if not folder.is_dir():
            photos.append(path)
            continue
        found = photos_in(folder)
        if skip and folder.resolve() in skip.resolve().parents:
            found = [file for file in found if not file.resolve().is_relative_to(skip.resolve())]
        if not found:
            raise FileNotFoundError(f"There are no photos in {path}.")
        photos += map(str, found)
    return list(dict.fromkeys(photos))
