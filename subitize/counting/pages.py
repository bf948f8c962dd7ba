"""Names one page of a file, as in stack.tif#page=2 (from 1), or a moment, as in clip.mp4#t=1.5."""

import os
import re
from pathlib import Path

_PAGE = re.compile(r"(.+)#page=([1-9]\d{0,8})", re.DOTALL)
_TIME = re.compile(r"(.+)#t=(\d{1,9}(?:\.\d+)?)", re.DOTALL)


def page_name(file: str | os.PathLike[str], page: int) -> str:
    return f"{os.fspath(file)}#page={page}"


def file_and_page(name: str | os.PathLike[str]) -> tuple[str, int | None]:
    found = _PAGE.fullmatch(name := os.fspath(name))
    return (found[1], int(found[2])) if found and not Path(name).exists() else (name, None)


def moment_name(file: str | os.PathLike[str], seconds: float) -> str:
    return f"{os.fspath(file)}#t={round(seconds, 3)}"


def file_and_time(name: str | os.PathLike[str]) -> tuple[str, float | None]:
    found = _TIME.fullmatch(name := os.fspath(name))
    return (found[1], float(found[2])) if found and not Path(name).exists() else (name, None)
