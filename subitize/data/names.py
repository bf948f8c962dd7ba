"""Matches the photo names in a label file, perhaps from another computer, to a folder's photos."""

import re
import unicodedata
from collections import defaultdict
from itertools import takewhile
from operator import eq
from pathlib import Path

from subitize.counting.pages import file_and_page

from .folders import files_in, is_photo, paged

AFFIXES = re.compile(r"^roiset[_ -]|[_ .-](roiset|rois|points|annotations|labels)$", re.IGNORECASE)
SPLIT_WORDS = {
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
}


def parts_of(name: str) -> list[str]:
    """A path's parts, last first, spelled one way whichever system wrote it."""
    parts = re.split(r"[\\/]", unicodedata.normalize("NFC", name).casefold())
    return [part for part in reversed(parts) if part not in ("", ".")]


def split_of(path: Path, root: Path) -> str:
    """The split that a label file's name, or a folder above it, states. Otherwise, train."""
    for part in path.relative_to(root).parts:
        for word in re.split("[^a-z]+", part.lower()):
            if word in SPLIT_WORDS:
                return SPLIT_WORDS[word]
    return "train"


def text_of(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        form = '"CSV UTF-8"' if path.suffix.lower() == ".csv" else "UTF-8"
        raise ValueError(f"{path} is not UTF-8 text. Save it as {form}.") from error


class NoPhotoError(ValueError):
    pass


class PhotoIndex:
    """A folder's photos, and its other files."""

    def __init__(self, folder: Path) -> None:
        files = {file: is_photo(file) for file in files_in(folder)}
        self.folder, self.others = folder, [file for file, photo in files.items() if not photo]
        self.photos = [Path(page) for file, photo in files.items() if photo for page in paged(file)]
        self.by_name: dict[str, list[Path]] = defaultdict(list)
        self.by_stem: dict[str, list[Path]] = defaultdict(list)
        self.pages: dict[Path, list[Path]] = defaultdict(list)
        for photo in self.photos:
            self.by_name[parts_of(photo.name)[0]].append(photo)
            self.pages[Path(file_and_page(photo)[0])].append(photo)
        for file, pages in self.pages.items():
            self.by_stem[parts_of(file.stem)[0]].append(file)
            if len(pages) > 1:
                self.by_name[parts_of(file.name)[0]].append(file)
        self.found: dict[tuple[str, Path], Path] = {}
        self.claimed: dict[tuple[Path, Path], list[str]] = {}

    def find(self, name: str, label_file: Path) -> Path:
        """The photo at `name` from the label file, or else the one whose path ends most like it."""
        if (name, label_file) in self.found:
            return self.found[name, label_file]
        wanted = parts_of(name) or [""]
        candidates = self.by_name.get(wanted[0]) or self.by_stem.get(wanted[0], [])
        if label_file.parent / name in candidates:
            candidates = [label_file.parent / name]
        shared = [
            len(list(takewhile(bool, map(eq, wanted, parts_of(str(c)), strict=False))))
            for c in candidates
        ]
        best = [c for c, length in zip(candidates, shared, strict=True) if length == max(shared)]
        if not best:
            raise NoPhotoError(f'there is no photo "{name}" in {self.folder}')
        if len(best) > 1:
            raise ValueError(f'"{name}" could be {best[0]} or {best[1]}; give its folder too')
        other = self.claimed.setdefault((best[0], label_file), wanted)
        if any(a != b for a, b in zip(other, wanted, strict=False)):
            raise ValueError(f'"{name}" and "{"/".join(other[::-1])}" both lead to {best[0]}')
        self.found[name, label_file] = best[0]
        return best[0]

    def pages_of(self, name: str | None, label_file: Path) -> list[Path]:
        """With no name, of the photo that the label file is named after, or the only one there."""
        if not name:
            stem = AFFIXES.sub("", label_file.stem) or label_file.stem
            named = {parts_of(stem)[0]} & (self.by_name.keys() | self.by_stem.keys())
            beside = [] if named else [p for p in self.pages if p.parent == label_file.parent]
            name = beside[0].name if len(beside) == 1 else str(label_file.with_name(stem))
        photo = self.find(name, label_file)
        return self.pages.get(photo, [photo])
