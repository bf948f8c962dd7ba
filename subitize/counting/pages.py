"""Names one page of a file, as in stack.tif#page=2. Pages are numbered from 1."""

import os
import re
from pathlib import Path

_PAGE = re.compile(r"(.+)#page=([1-9]\d{0,8})", re.DOTALL)


def page_name(file: str | os.PathLike[str], page: int) -> str:
    return f"{os.fspath(file)}#page={page}"


def file_and_page(name: str | os.PathLike[str]) -> tuple[str, int | None]:
    found = _PAGE.fullmatch(name := os.fspath(name))
    return (found[1], int(found[2])) if found and not Path(name).exists() else (name, None)
