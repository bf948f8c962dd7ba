"""Writes what a visitor can take away, with their corrections in it."""

import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from subitize import __version__
from subitize.counting.pages import file_and_time
from subitize.counting.photo import open_photo
from subitize.counting.result import CountResult
from subitize.writers import CountsWriter, PointsWriter, ReportWriter, save_overlay

from .entries import Entry
from .service import MODELS
from .workspaces import Workspace

FILES = {
    "counts": "counts.csv",
    "points": "points.csv",
    "pictures": "pictures.zip",
    "report": "report.html",
    "model": "taught-model.zip",
}


def write_download(workspace: Workspace, kind: str, folder: Path) -> Path:
    path = folder / FILES[kind]
    with workspace.lock:
        counted = [(entry, entry.results()) for entry in workspace.entries.values() if entry.names]
        left = [entry for entry in workspace.entries.values() if not entry.names]
    if kind == "model":
        if workspace.taught is None:
            raise ValueError("Nothing has been taught yet.")
        return Path(shutil.make_archive(str(path.with_suffix("")), "zip", workspace.taught))
    if not counted:
        raise ValueError("Nothing has been counted yet.")
    if kind == "pictures":
        for entry, results in with_photos(counted):
            save_overlay(folder / "pictures", entry.name + " checked" * entry.is_checked, results)
        shutil.make_archive(str(path.with_suffix("")), "zip", folder / "pictures")
        shutil.rmtree(folder / "pictures")
    elif kind == "report":
        model = MODELS[workspace.model] + f". {workspace.lesson}" * is_taught(workspace)
        settings = {
            "subitize": __version__,
            "Model": model,
            "Names": workspace.names,
            "Left out": workspace.exclude,
        }
        with ReportWriter(path, settings=settings) as report:
            for entry, results in with_photos(counted):
                for result in results:
                    report.add(entry.name, result)
            for entry in left:
                report.fail(entry.name, entry.error or "Not counted yet.")
    else:
        write_table(CountsWriter if kind == "counts" else PointsWriter, path, counted)
    return path


def is_taught(workspace: Workspace) -> bool:
    return workspace.taught is not None and workspace.model == "quanet"


def write_table(
    kind: type[CountsWriter | PointsWriter],
    path: Path,
    counted: list[tuple[Entry, list[CountResult]]],
) -> None:
    """The `checked` column is "edited" where dots were changed but the photo is not checked."""
    timed = kind is CountsWriter and any(file_and_time(e.name)[1] is not None for e, _ in counted)
    with kind(path, extra=["time"] * timed + ["checked"]) as table:
        for entry, results in counted:
            for result in results:
                rows = table.rows_of(entry.name, result)
                edited = result.prompt in entry.corrected and not result.checked
                table.write_rows([[*row[:-1], "edited"] if edited else row for row in rows])


def with_photos(
    counted: list[tuple[Entry, list[CountResult]]],
) -> Iterator[tuple[Entry, list[CountResult]]]:
    for entry, results in counted:
        image = open_photo(entry.path)
        yield entry, [replace(each, image=image) for each in results]
