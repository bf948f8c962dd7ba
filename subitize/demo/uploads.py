"""Takes an uploaded photo, clip or table of points into a workspace."""

import filecmp
import io
import math
import shutil
from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from PIL import Image

from subitize.counting.pages import file_and_page, moment_name
from subitize.counting.photo import open_photo
from subitize.data.folders import is_clip, paged
from subitize.data.names import parts_of
from subitize.data.spreadsheets import unquoted
from subitize.data.tables import point_of, table_in
from subitize.video.frames import duration_of, frames_of

from .entries import Entry
from .service import MOST_PROMPTS
from .workspaces import Workspace

LARGEST_UPLOAD = 100 * 2**20
MOST_PHOTOS, MOST_BYTES = 500, 5 * 2**30  # of one workspace
MOST_FRAMES = 120  # of one clip: one a second, or fewer if it is long
THUMBNAIL_SIDE = 112
NUMBERS = count(1)


def jpeg_of(image: Image.Image, side: int, quality: int = 85) -> bytes:
    scale, file = min(1, side / max(image.size)), io.BytesIO()
    width, height = (max(1, round(each * scale)) for each in image.size)
    image.resize((width, height), reducing_gap=2.0).save(file, "JPEG", quality=quality)
    return file.getvalue()


def add_file(workspace: Workspace, upload: Path, name: str) -> None:
    if Path(name).suffix.lower() in (".csv", ".tsv"):
        return add_points(workspace, upload)
    taken = {each.name.partition("#")[0]: each for each in workspace.entries.values()}
    if name in taken and filecmp.cmp(upload, file_and_page(taken[name].path)[0], shallow=False):
        return None
    others = (str(Path(name).with_stem(f"{Path(name).stem} ({n})")) for n in count(2))
    name = next(each for each in others if each not in taken) if name in taken else name
    check_room(workspace, 0 if is_clip(name) else upload.stat().st_size)
    workspace.bytes += 0 if is_clip(name) else upload.stat().st_size
    folder = workspace.new_folder()
    for own, path, image in (frames if is_clip(name) else pages)(upload, name, folder):
        check_room(workspace, size := Path(path).stat().st_size if is_clip(name) else 0)
        entry = Entry(next(NUMBERS), own, path, image.size, jpeg_of(image, THUMBNAIL_SIDE))
        with workspace.lock:
            workspace.entries[entry.id], workspace.bytes = entry, workspace.bytes + size
    return None


def check_room(workspace: Workspace, size: int) -> None:
    if len(workspace.entries) >= MOST_PHOTOS or workspace.bytes + size > MOST_BYTES:
        raise ValueError(f"A workspace holds {MOST_PHOTOS} photos, and {MOST_BYTES >> 30} GB.")


def pages(upload: Path, name: str, folder: Path) -> Iterator[tuple[str, str, Image.Image]]:
    kept = folder / f"photo{upload.suffix}"
    for page in paged(upload):
        image, suffix = open_photo(page), page.removeprefix(str(upload))
        if not kept.exists():
            shutil.copyfile(upload, kept)
        yield name + suffix, f"{kept}{suffix}", image


def frames(upload: Path, name: str, folder: Path) -> Iterator[tuple[str, str, Image.Image]]:
    for time, frame in frames_of(upload, max(1, math.ceil(duration_of(upload) / MOST_FRAMES))):
        frame.save(path := folder / f"{time}.jpg", quality=95)
        yield moment_name(name, time), str(path), frame


def add_points(workspace: Workspace, upload: Path) -> None:
    """Rows that are marked as not checked were the model's, and are counted again."""
    try:
        table = table_in(upload)
    except ValueError as error:
        raise ValueError(str(error).replace(str(upload), "The table")) from error
    if not (table and table.records and "x" in table.records[0][1]):
        raise ValueError("This is no table of points: it needs image, label, x and y.")
    by_name = defaultdict(list)
    for entry in workspace.entries.values():
        by_name[parts_of(entry.name)[0]].append(entry)
    points: dict[tuple[Entry, str], list[list[float]]] = defaultdict(list)
    states: dict[tuple[Entry, str], set[str]] = defaultdict(set)
    for line, cells in table.records:
        name = unquoted(cells["image"])
        alike = by_name[(parts_of(name) or [""])[0]]
        alike = [each for each in alike if each.name == name] or alike
        if len(alike) != 1:
            raise ValueError(f'Line {line} is for "{name}". Add that photo first, and only once.')
        label = unquoted(cells.get("label") or "objects")
        own = points[alike[0], label]
        states[alike[0], label].add(cells.get("checked", "").lower())
        try:
            own += [point_of(cells, alike[0].size, 1)] if cells["x"] or cells["y"] else []
        except ValueError as error:
            raise ValueError(f"Line {line}: {error}.") from error
    if len(names := [*dict.fromkeys([*workspace.names, *(k[1] for k in points)])]) > MOST_PROMPTS:
        raise ValueError(f"The table has over {MOST_PROMPTS} names.")
    with workspace.lock:
        if names != workspace.names:
            workspace.names = names
            workspace.outdate()
        for (entry, label), xy in points.items():
            if states[entry, label] != {"no"}:
                entry.correct(label, [each * 2 for each in xy])
                entry.checked |= {label} if "yes" in states[entry, label] else set()
