"""Results drawn on their photos."""

import re
from collections.abc import Sequence
from itertools import count
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from subitize.data.folders import OVERLAY_MARK

if TYPE_CHECKING:
    from subitize.counting.result import CountResult


def save_overlay(
    folder: str | PathLike[str],
    name: str | PathLike[str],
    result: CountResult | Sequence[CountResult],
    density: bool = False,
) -> Path:
    """Save one photo's picture under a new name, such as apples.jpg.red-apples.jpg."""
    from subitize.counting.result import Results  # its libraries would slow `subitize --help`

    results = Results(result if isinstance(result, Sequence) else [result])
    stem, words = (
        re.sub(r"[^\w.]+", "-", text).encode()[:100].decode(errors="ignore").strip("-.")
        for text in (Path(name).name, " ".join(each.prompt for each in results))
    )
    Path(folder).mkdir(parents=True, exist_ok=True)
    paths = (Path(folder, f"{stem}.{words}{f'.{n}' if n > 1 else ''}.jpg") for n in count(1))
    path = next(path for path in paths if not path.exists())
    results.overlay(density=density).save(path, quality=90, comment=OVERLAY_MARK)
    return path
