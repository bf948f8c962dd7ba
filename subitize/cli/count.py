"""`subitize count`."""

import json
import re
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer
from tqdm import tqdm
from typer import Argument, Option

from subitize.data.folders import find_photos
from subitize.writers import CocoWriter, CountsWriter, PointsWriter, save_overlay
from subitize.writers.base import NO_POINTS, require_new

from .options import AsJson, Device, Exact, Model, Overwrite, loaded


def count(
    paths: Annotated[list[str], Argument(help="Photos, or folders to search for photos.")],
    prompt: Annotated[
        list[str] | None, Option("--prompt", "-p", help="What to count. Repeat for more.")
    ] = None,
    exclude: Annotated[list[str] | None, Option(help="What to leave out. Repeat for more.")] = None,
    region: Annotated[
        str | None, Option(help="Count only in the box x1,y1,x2,y2 or the polygon x,y,x,y,x,y...")
    ] = None,
    model: Model = "quanet",
    as_json: AsJson = False,
    csv: Annotated[Path | None, Option(help="Write image, prompt and count to this file.")] = None,
    points: Annotated[Path | None, Option(help="Write image, label, x and y to this file.")] = None,
    coco: Annotated[Path | None, Option(help="Write the points as COCO JSON to this file.")] = None,
    save: Annotated[
        Path | None, Option(help="Save a picture of each result in this folder.")
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Add what the files lack, and keep the rest.")
    ] = False,
    overwrite: Overwrite = False,
    device: Device = None,
    exact: Exact = False,
) -> None:
    """Count things in photos."""
    photos = find_photos(paths, skip=save)
    wanted = {CountsWriter: csv, PointsWriter: points, CocoWriter: coco}
    outputs = {kind: path for kind, path in wanted.items() if path}
    check_outputs(list(outputs.values()), photos, overwrite, resume)
    from subitize.counting.region import polygon_of

    polygon = None if region is None else polygon_of(re.split(r"[\s,;]+", region.strip()))
    counter = loaded(model, device, exact)
    prompts = list(dict.fromkeys(prompt or [counter.processor.default_prompt]))
    counter.check_prompts(prompts, exclude or [])
    if (points or coco) and not counter.processor.locates:
        raise ValueError(NO_POINTS)
    failed = False
    with ExitStack() as stack:
        writers = [
            stack.enter_context(kind(path, overwrite, resume)) for kind, path in outputs.items()
        ]
        if writers:
            photos = [p for p in photos if not all(w.has(p, t) for w in writers for t in prompts)]
        answers = counter.stream(photos, prompt=prompts, exclude=exclude, region=polygon)
        progress = tqdm(photos, unit="photo", disable=None if len(photos) > 1 else True)
        for photo, answer in zip(progress, answers, strict=True):
            if isinstance(answer, Exception):
                tqdm.write(f"{photo}: {getattr(answer, 'strerror', None) or answer}", sys.stderr)
                failed = True
                continue
            for result in answer:
                if save:
                    save_overlay(save, photo, result)
                for writer in writers:
                    writer.add(photo, result)
                row = {"image": photo, "prompt": result.prompt, "count": round(result.count, 3)}
                tqdm.write(
                    json.dumps(row) if as_json else f"{photo}: {result.count:.0f} {result.prompt}"
                )
                sys.stdout.flush()
    if failed:
        raise typer.Exit(1)


def check_outputs(outputs: list[Path], photos: list[str], overwrite: bool, resume: bool) -> None:
    if overwrite and resume:
        raise ValueError("--resume keeps the files and --overwrite replaces them. Choose one.")
    if resume and not outputs:
        raise ValueError("--resume needs the file to continue: --csv, --points or --coco.")
    taken = {Path(photo).resolve() for photo in photos} if outputs else set()
    for path in outputs:
        require_new(path, overwrite or resume, "--resume or --overwrite")
        if path.resolve() in taken:
            raise ValueError(f"{path} is already an input or another output.")
        taken.add(path.resolve())
