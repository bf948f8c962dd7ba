"""`subitize count`."""

import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from tqdm import tqdm
from typer import Argument, Option

from subitize import __version__, writers
from subitize.data.folders import exists, find_photos, is_clip, passed_over
from subitize.writers.base import NO_POINTS, Writer, require_new

from .lines import Doubt, doubt_of, lines_of, summary
from .options import AsJson, Device, Exact, Example, Exclude, Model, Overwrite, loaded, numbers
from .sources import named_answers, pictures_in

if TYPE_CHECKING:
    from subitize.counting.pipeline import Answer

EVERY = 1.0  # seconds


def output(text: str) -> typer.models.OptionInfo:
    return Option(help=text, rich_help_panel="What to write")


def count(
    paths: Annotated[list[str], Argument(help="Photos, clips, or folders to search for photos.")],
    prompt: Annotated[
        list[str] | None, Option("--prompt", "-p", help="What to count. Repeat for more.")
    ] = None,
    exclude: Exclude = None,
    example: Example = None,
    example_photo: Annotated[
        str | None, Option(help="The photo that the examples are in, if there are several.")
    ] = None,
    region: Annotated[
        list[str] | None,
        Option(help="Count only in the box x1,y1,x2,y2 or the polygon x,y,x,y,x,y..."),
    ] = None,
    zone: Annotated[
        list[str] | None,
        Option(help="NAME= and then a box or a polygon, to count apart. Repeat for more."),
    ] = None,
    every: Annotated[
        float | None,
        Option(help="Seconds between a clip's counts. With it, a folder's clips are counted too."),
    ] = None,
    model: Model = "quanet",
    as_json: AsJson = False,
    csv: Annotated[Path | None, output("A table of the counts.")] = None,
    points: Annotated[Path | None, output("A table of image, label, x and y.")] = None,
    report: Annotated[Path | None, output("An HTML page of totals and pictures.")] = None,
    save: Annotated[Path | None, output("A folder for a picture of each photo's result.")] = None,
    density: Annotated[bool, Option("--density", help="Show the density in the pictures.")] = False,
    coco: Annotated[Path | None, output("The objects as COCO JSON.")] = None,
    cvat: Annotated[Path | None, output("An XML file for CVAT.")] = None,
    label_studio: Annotated[Path | None, output("A JSON file for Label Studio.")] = None,
    dotdotgoose: Annotated[Path | None, output("A .pnt project for DotDotGoose.")] = None,
    yolo: Annotated[Path | None, output("A new folder for a YOLO data set.")] = None,
    imagej: Annotated[Path | None, output("A new folder for ImageJ's sets of ROIs.")] = None,
    resume: Annotated[
        bool, Option("--resume", help="Add what the files lack, and keep the rest.")
    ] = False,
    overwrite: Overwrite = False,
    device: Device = None,
    exact: Exact = False,
) -> None:
    """Count things in photos and clips."""
    photos, others = find_photos(paths, clips=every is not None)
    if others:
        print(passed_over(others), file=sys.stderr)
    if example and not example_photo and len(photos) > 1:
        raise ValueError("Say which of the photos the examples are in, with --example-photo.")
    if region and len(region) > 1:
        raise ValueError("--region takes one region. To count several apart, use --zone.")
    zones, timed = zones_of(zone or []), any(map(is_clip, photos))
    every = EVERY if every is None else every
    settings = {
        "subitize": __version__,
        **{"Model": Path(model).name, "Names": prompt, "Left out": exclude, "Examples": example},
        **{"Region": region, "Zones": zone, "Seconds between frames": timed and every},
        "Arithmetic": "float32" if exact else "the device's fastest",
    }
    extra = ["time"] * timed + ["zone"] * bool(zones)
    kinds: list[tuple[Callable[..., Writer], Path | None]] = [
        (partial(writers.CountsWriter, extra=extra), csv),
        (partial(writers.ReportWriter, settings=settings), report),
        *((writers.PointsWriter, points), (writers.CocoWriter, coco), (writers.CvatWriter, cvat)),
        *((writers.LabelStudioWriter, label_studio), (writers.DotDotGooseWriter, dotdotgoose)),
        *((writers.YoloWriter, yolo), (writers.ImageJWriter, imagej)),
    ]
    check_outputs([path for _, path in kinds if path], photos, overwrite, resume)
    if timed:
        from subitize.video.frames import check_step

        check_step(every)
    counter = loaded(model, device, exact)
    shown = example_photo or (photos[0] if example and timed else None)
    question = counter.question(
        list(dict.fromkeys(prompt)) if prompt else None,
        exclude,
        numbers(region[0]) if region else None,
        map(numbers, example or []),
        next(pictures_in(shown, every))[1] if shown else None,
        zones,
    )
    if any(path for _, path in kinds[2:]) and not counter.predictor().locates:
        raise ValueError(NO_POINTS)
    with ExitStack() as stack:
        files = [stack.enter_context(kind(path, overwrite, resume)) for kind, path in kinds if path]
        for file in files:
            for photo in photos:
                file.check(photo)

        def is_done(name: str) -> bool:
            return bool(files) and all(f.has(name, p) for f in files for p in question.prompts)

        photos = [photo for photo in photos if not is_done(photo)]
        answers = named_answers(counter, question, photos, every, is_done)
        hidden = None if timed or len(photos) > 1 else True
        progress = tqdm(answers, total=None if timed else len(photos), unit="photo", disable=hidden)
        failed = hand_on(progress, files, save, density, as_json)
    if failed:
        raise typer.Exit(1)


def hand_on(
    answers: Iterable[tuple[str, Answer | Exception]],
    files: list[Writer],
    pictures: Path | None,
    density: bool,
    as_json: bool,
) -> bool:
    """Write and print each answer, and then say which to check. Return whether any failed."""
    doubts: list[Doubt] = []
    counts, failed = 0, False
    for name, answer in answers:
        if isinstance(answer, Exception):
            cause, failed = str(getattr(answer, "strerror", None) or answer), True
            tqdm.write(f"{name}: {cause}", sys.stderr)
            for file in files:
                file.fail(name, cause)
            continue
        if pictures:
            writers.save_overlay(pictures, name, answer, density)
        for result in answer if isinstance(answer, list) else [answer]:
            for file in files:
                file.add(name, result)
            tqdm.write("\n".join(lines_of(name, result, as_json)))
            sys.stdout.flush()
            counts += 1
            doubts += [doubt_of(name, result)] if result.doubt else []
    if text := summary(doubts, counts):
        print(text, file=sys.stderr)
    return failed


def zones_of(texts: list[str]) -> dict[str, list[str]]:
    zones = {name.strip(): numbers(rest) for name, _, rest in (t.rpartition("=") for t in texts)}
    if "" in zones or len(zones) < len(texts):
        raise ValueError("Give each zone a name of its own, as in --zone pen1=0,0,400,300.")
    return zones


def check_outputs(outputs: list[Path], photos: list[str], overwrite: bool, resume: bool) -> None:
    if overwrite and resume:
        raise ValueError("--resume keeps the files and --overwrite replaces them. Choose one.")
    if resume and not outputs:
        raise ValueError("--resume needs the file to continue: --csv, --points or --coco.")
    if overwrite and (lost := [photo for photo in photos if not exists(photo)]):
        raise FileNotFoundError(f"{lost[0]} does not exist, so nothing was replaced.")
    taken = {Path(photo).resolve() for photo in photos} if outputs else set()
    for path in outputs:
        require_new(path, overwrite or resume or path.is_dir(), "--resume or --overwrite")
        if path.resolve() in taken:
            raise ValueError(f"{path} is already an input or another output.")
        taken.add(path.resolve())
