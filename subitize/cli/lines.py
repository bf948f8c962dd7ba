"""What `subitize count` prints."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

from subitize.counting.pages import file_and_page, file_and_time

if TYPE_CHECKING:
    from subitize.counting.result import CountResult

NAMED_DOUBTS = 5
type Doubt = tuple[float, str, str]  # how urgent it is, the count's line, and the reason


def lines_of(name: str, result: CountResult, as_json: bool) -> Iterator[str]:
    """One line, or one for each zone."""
    file, page = file_and_page(name)
    file, time = file_and_time(file)
    for zone, each in result.by_zone():
        if as_json:
            row = {"image": file, "prompt": each.prompt, "count": round(each.count, 3)}
            row |= {"low": each.range[0], "high": each.range[1], "doubt": each.doubt}
            where = {"page": page, "time": time, "zone": zone}
            yield json.dumps(row | {k: v for k, v in where.items() if v is not None})
        else:
            yield f"{name}{f', {zone}' if zone else ''}: {each.count:.0f} {each.prompt}"


def doubt_of(name: str, result: CountResult) -> Doubt:
    low, high = result.range
    line = f"{name}: {result.count:.0f} {result.prompt} (likely {low} to {high})"
    return result.urgency, line, result.doubt or ""


def summary(doubts: list[Doubt], counts: int) -> str:
    if not doubts:
        return f"None of the {counts:,} counts is in doubt." if counts > 1 else ""
    first = sorted(doubts, key=lambda each: -each[0])[:NAMED_DOUBTS]
    title = f"Check {len(doubts):,} of the {counts:,} counts" if counts > 1 else "Check this count"
    lines = [f"  {line}. {reason}" for _, line, reason in first]
    return "\n".join([f"{title}{', these first' * (len(doubts) > 1)}:", *lines])
