"""Results drawn on their photos."""

import re
from itertools import count
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from subitize.data.folders import OVERLAY_MARK

if TYPE_CHECKING:
    from subitize.counting.result import CountResult


def save_overlay(
    folder: str | PathLike[str], name: str | PathLike[str], result: CountResult
) -> Path:
    """Save the picture under a name that no file has yet, such as apples.jpg.red-apples.jpg."""
    stem, words = (
        re.sub(r"[^\w.]+", "-", text).encode()[:100].decode(errors="ignore").strip("-.")
        for text in (Path(name).name, result.prompt)
    )
    Path(folder).mkdir(parents=True, exist_ok=True)
    paths = (Path(folder, f"{stem}.{words}{f'.{n}' if n > 1 else ''}.jpg") for n in count(1))
    path = next(path for path in paths if not path.exists())
    result.overlay().save(path, quality=90, comment=OVERLAY_MARK)
    return path
