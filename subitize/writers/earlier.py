"""Reads a table that is to be continued, which a user may have edited or a crash cut short."""

import codecs
import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from subitize.counting.pages import file_and_page, file_and_time
from subitize.data.folders import PHOTO_SUFFIXES, VIDEO_SUFFIXES
from subitize.data.spreadsheets import unquoted

from .forms import Form, form_of

type Key = tuple[str, str]  # a result's photo and prompt


@dataclass(frozen=True)
class Earlier:
    """`whole` is the part of the file that stays, and `results` are those in it.

    `doubtful` is the rest, if that could as well be a user's edit as a crash's. Only counting its
    result again can tell.
    """

    form: Form
    whole: bytes
    results: list[Key]
    doubtful: bytes = b""
    doubted: Key | None = None


def earlier_table(path: Path, columns: Sequence[str]) -> Earlier:
    data = path.read_bytes()
    try:  # a crash may have cut the last character in two
        text = codecs.getincrementaldecoder("utf-8")().decode(data)
    except UnicodeDecodeError as error:
        raise ValueError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from error
    if (form := form_of(text.removeprefix("\ufeff"), columns)) is None or form.places is None:
        raise ValueError(f"{path} cannot be continued: its header is not {','.join(columns)}.")
    lines = io.StringIO(text, newline="")
    lines.readline()
    places = [place for place in form.places if place >= 0]
    keys: list[Key] = []
    starts, cells, end = [], [], lines.tell()
    for row in csv.reader(iter(lines.readline, ""), delimiter=form.delimiter):
        cells = [unquoted(row[place]) for place in places if place < len(row)]
        name, prompt, *_ = *cells, "", ""
        # A row that ends within its names may be one more of the result before it.
        stump = (
            len(cells) < 3
            and {"x", "zone"} & set(columns)
            and keys
            and ",".join(keys[-1]).startswith(",".join(cells))
        )
        if not (stump or keys[-1:] == [(name, prompt)]):
            keys.append((name, prompt))
            starts.append(end)
        end = lines.tell()
    needed = 4 if "x" in columns else 3
    if text.endswith(("\n", "\r")) or not keys or is_finished(cells, len(places)):
        return Earlier(form, data, keys)
    whole = text[: starts[-1]].encode()
    if is_cut(cells[:needed], needed) or text[starts[-1] :].count('"') % 2:
        return Earlier(form, whole, keys[:-1])
    return Earlier(form, whole, keys[:-1], data[len(whole) :], keys[-1])


def is_finished(cells: list[str], width: int) -> bool:
    """Whether a row surely has all its values: a bare count, or a place with its decimals."""
    last = {3: r".*[^.,]", 4: r".*[.,]\d+"}.get(width)
    if last is None or len(cells) < width:
        return False
    return cells[2:] == ["", ""] or bool(re.fullmatch(last, cells[-1]))


def is_cut(cells: list[str], width: int) -> bool:
    """Whether a row that is not finished names a photo or a frame, and lacks a value."""
    file = file_and_time(file_and_page(cells[0])[0])[0] if cells else ""
    named = len(cells) > 1 and Path(file).suffix.lower() in PHOTO_SUFFIXES | VIDEO_SUFFIXES
    return named and (len(cells) < width or not cells[-1][-1:].isdigit())
