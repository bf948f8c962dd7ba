"""`subitize count`."""

import json
import re
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from tqdm import tqdm
from typer import Argument, Option

from subitize.counting.pages import file_and_page
from subitize.data.folders import exists, find_photos, passed_over
from subitize.writers import CocoWriter, CountsWriter, PointsWriter, save_overlay
from subitize.writers.base import NO_POINTS, require_new

from .options import AsJson, Device, Exact, Model, Overwrite, loaded

if TYPE_CHECKING:
    from subitize.counting.result import CountResult


def count(
    paths: Annotated[list[str], Argument(help="Photos, or folders to search for photos.")],
    prompt: Annotated[
        list[str] | None, Option("--prompt", "-p", help="What to count. Repeat for more.")
    ] = None,
    exclude: Annotated[list[str] | None, Option(help="What to leave out. Repeat for more.")] = None,
    example: Annotated[
        list[str] | None,
        Option(help="A box x1,y1,x2,y2 or a point x,y on a thing to count. Repeat for more."),
    ] = None,
    example_photo: Annotated[
        str | None, Option(help="The photo that the examples are in, if there are several.")
    ] = None,
    region: Annotated[
        list[str] | None,
        Option(help="Count only in the box x1,y1,x2,y2 or the polygon x,y,x,y,x,y..."),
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
    photos, others = find_photos(paths)
    if others:
        print(passed_over(others), file=sys.stderr)
    if example and not example_photo and len(photos) > 1:
        raise ValueError("Say which of the photos the examples are in, with --example-photo.")
    if region and len(region) > 1:
        raise ValueError("--region takes one region. Count each in a run of its own.")
    wanted = {CountsWriter: csv, PointsWriter: points, CocoWriter: coco}
    outputs = {kind: path for kind, path in wanted.items() if path}
    check_outputs(list(outputs.values()), photos, overwrite, resume)
    counter = loaded(model, device, exact)
    question = counter.question(
        list(dict.fromkeys(prompt)) if prompt else None,
        exclude,
        numbers(region[0]) if region else None,
        map(numbers, example or []),
        example_photo,
    )
    if (points or coco) and not counter.predictor().locates:
        raise ValueError(NO_POINTS)
    prompts = question.prompts
    failed = False
    with ExitStack() as stack:
        writers = [
            stack.enter_context(kind(path, overwrite, resume)) for kind, path in outputs.items()
        ]
        if writers:
            photos = [p for p in photos if not all(w.has(p, t) for w in writers for t in prompts)]
        answers = counter.answers(photos, question)
        progress = tqdm(photos, unit="photo", disable=None if len(photos) > 1 else True)
        for photo, answer in zip(progress, answers, strict=True):
            if isinstance(answer, Exception):
                tqdm.write(f"{photo}: {getattr(answer, 'strerror', None) or answer}", sys.stderr)
                failed = True
                continue
            for result in answer if isinstance(answer, list) else [answer]:
                if save:
                    save_overlay(save, photo, result)
                for writer in writers:
                    writer.add(photo, result)
                tqdm.write(line_of(photo, result, as_json))
                sys.stdout.flush()
    if failed:
        raise typer.Exit(1)


def numbers(text: str) -> list[str]:
    return re.split(r"[\s,;]+", text.strip())


def line_of(photo: str, result: CountResult, as_json: bool) -> str:
    if not as_json:
        return f"{photo}: {result.count:.0f} {result.prompt}"
    file, page = file_and_page(photo)
    row = {"image": file, "prompt": result.prompt, "count": round(result.count, 3)}
    return json.dumps(row | {"page": page} if page else row)


def check_outputs(outputs: list[Path], photos: list[str], overwrite: bool, resume: bool) -> None:
    if overwrite and resume:
        raise ValueError("--resume keeps the files and --overwrite replaces them. Choose one.")
    if resume and not outputs:
        raise ValueError("--resume needs the file to continue: --csv, --points or --coco.")
    if overwrite and (lost := [photo for photo in photos if not exists(photo)]):
        raise FileNotFoundError(f"{lost[0]} does not exist, so nothing was replaced.")
    taken = {Path(photo).resolve() for photo in photos} if outputs else set()
    for path in outputs:
        require_new(path, overwrite or resume, "--resume or --overwrite")
        if path.resolve() in taken:
            raise ValueError(f"{path} is already an input or another output.")
        taken.add(path.resolve())
