"""What the page is told of a workspace, as JSON."""

import base64
from collections import defaultdict

from subitize.counting.pages import file_and_time
from subitize.data.rows import Json
from subitize.writers.plots import Series, plot

from .entries import Entry
from .workspaces import Workspace


def address_of(jpeg: bytes) -> str:
    """Pictures travel inside the answers, so that none has an address that others could open."""
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"


def row_of(entry: Entry) -> Json:
    results = entry.results()
    return {
        "id": entry.id,
        "name": entry.name,
        "counts": [
            {"name": each.prompt, "count": each.count, "range": each.range, "doubt": each.doubt}
            for each in results
        ],
        "urgency": max((each.urgency for each in results), default=0),
        "checked": entry.is_checked,
        "edited": bool(entry.corrected),
        "error": entry.error,
        "due": entry.due,
        "before": entry.before,
    }


def detail_of(workspace: Workspace, entry: Entry) -> Json:
    def boxes_of(name: str) -> list[list[float]] | None:
        boxes = entry.found[name].boxes if name in entry.found else None
        return None if boxes is None else boxes.astype(float).round(2).tolist()

    examples = workspace.examples | entry.examples
    return {
        "row": row_of(entry),
        "size": entry.size,
        "found": {name: boxes_of(name) for name in entry.found},
        "corrected": {name: boxes.tolist() for name, boxes in entry.corrected.items()},
        "examples": [box for shown, boxes in examples.values() if shown is entry for box in boxes],
        "region": None if entry.region is None else entry.region.tolist(),
    }


def state_of(workspace: Workspace, known: list[int]) -> Json:
    """`known` are the photos whose thumbnails the page has."""
    entries = workspace.entries.values()
    return {
        "token": workspace.token,
        "names": workspace.names,
        "exclude": workspace.exclude,
        "model": workspace.model,
        "lesson": workspace.lesson,
        "rows": [row_of(each) for each in entries],
        "thumbnails": {str(e.id): address_of(e.thumbnail) for e in entries if e.id not in known},
    }


def plots_of(workspace: Workspace) -> dict[str, str]:
    """Each clip's counts against time, as SVG."""
    clips: dict[str, dict[str, Series]] = defaultdict(lambda: defaultdict(list))
    for entry in workspace.entries.values():
        clip, time = file_and_time(entry.name)
        for each in () if time is None else entry.results():
            clips[clip][each.prompt].append((time or 0, each.count, *each.range))
    return {clip: plot(series, timed=True) for clip, series in clips.items()}
