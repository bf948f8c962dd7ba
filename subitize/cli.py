"""The `subitize` command. Each command imports what it needs, so that --help is quick."""

import gc
import json
import re
import signal
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer
from tqdm import tqdm
from typer import Argument, Option

from . import load
from .folders import find_photos
from .writers import (
    NO_POINTS,
    CocoWriter,
    CountsWriter,
    PointsWriter,
    require_new,
    save_overlay,
)

app = typer.Typer(
    help="Count whatever you name in a photo, and see where.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)

MODEL_HELP = "A shipped model, a model folder or a Hub id."
Model = Annotated[str, Option("--model", "-m", help=MODEL_HELP)]
Device = Annotated[str | None, Option(help="cpu or cuda. Default: cuda if there is one.")]
Exact = Annotated[
    bool, Option("--exact", help="Compute in float32: slower, but the same on every computer.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON, one object a line.")]
RepoId = Annotated[str, Argument(help="The repository, as owner/name.")]
Public = Annotated[bool, Option("--public", help="Make a new repository public, not private.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace files that exist.")]


def loaded(model: str, device: str | None, exact: bool) -> Any:
    """`load`, hidden from the garbage collector, whose passes cost seconds here and at exit."""
    gc.disable()
    try:
        return load(model, device, exact)
    finally:
        gc.freeze()
        gc.enable()


@app.command()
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
    from .counting.region_counting import polygon_of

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


@app.command()
def evaluate(
    data: Annotated[str, Argument(help="A labelled folder or a Hub data set.")],
    model: Model = "quanet",
    split: Annotated[str, Option(help="train, validation or test.")] = "validation",
    source: Annotated[list[str] | None, Option(help="Only this source. Repeat for more.")] = None,
    min_count: Annotated[int, Option(help="Only labels with at least this many objects.")] = 0,
    absent_prompts: Annotated[
        int | None, Option(min=0, help="Absent classes asked of each photo for NMN. Default: all.")
    ] = None,
    as_json: AsJson = False,
    csv: Annotated[Path | None, Option(help="Write a row for each photo and label here.")] = None,
    overwrite: Overwrite = False,
    device: Device = None,
    exact: Exact = False,
) -> None:
    """Measure a model's error on labelled photos."""
    require_new(csv, overwrite)
    from .data.readers import read
    from .evaluation import CaseWriter, count_cases, report, summarize

    dataset = read(data, split)
    sources = list(dataset["source"])
    if unknown := set(source or []) - set(sources):
        raise ValueError(
            f"No source is named {min(unknown)}. There are: {', '.join(sorted(set(sources)))}."
        )
    rows = [index for index, name in enumerate(sources) if not source or name in source]
    counter, cases = loaded(model, device, exact), []
    with ExitStack() as stack:
        table = stack.enter_context(CaseWriter(csv, overwrite)) if csv else None
        progress = tqdm(rows, unit="photo", disable=None)
        for case in count_cases(counter, dataset, progress, absent_prompts, min_count):
            cases.append(case)
            if table:
                table.write_rows([case.row()])
    metrics = summarize(cases)
    print(json.dumps(metrics) if as_json else f"{model} on {data}, {split}\n{report(metrics)}")


@app.command()
def export(
    model: Annotated[str, Argument(help=MODEL_HELP)],
    folder: Annotated[Path, Argument(help="A new or empty folder.")],
    compact: Annotated[
        bool, Option("--compact", help="Only the trained tensors, in float16, as models ship.")
    ] = False,
    onnx: Annotated[bool, Option("--onnx", help="ONNX graphs, which run without PyTorch.")] = False,
) -> None:
    """Write a model to a folder, backbones included, to load it with no network."""
    if folder.exists() and any(folder.iterdir()):
        raise FileExistsError(f"{folder} is not empty.")
    if compact and onnx:
        raise ValueError("Choose one of --compact and --onnx.")
    from .loading import save_compact

    counter = load(model, "cpu", exact=True)  # it counts nothing, so it needs no integers
    if onnx:
        from .onnx_export import save_onnx

        save_onnx(counter, folder)
    elif compact:
        save_compact(counter, folder)
    else:
        counter.save_pretrained(folder)


@app.command()
def push(
    model: Annotated[str, Argument(help=MODEL_HELP)], repo_id: RepoId, public: Public = False
) -> None:
    """Upload a model's complete package to the Hugging Face Hub."""
    print(load(model, "cpu", exact=True).push_to_hub(repo_id, private=not public))


@app.command()
def deploy(repo_id: RepoId, public: Public = False) -> None:
    """Upload the demo, with the shipped weights, as a Hugging Face Space."""
    from . import hub

    print(hub.deploy(repo_id, private=not public))


@app.command()
def demo(
    model: Model = "quanet",
    host: Annotated[
        str | None, Option(help="The address to listen on. Default: this computer only.")
    ] = None,
    port: Annotated[int | None, Option(help="Default: the first free one from 7860.")] = None,
    browser: Annotated[bool, Option(help="Open the page in a browser.")] = True,
) -> None:
    """Count in a web page."""
    from .demo import launch

    launch(model, host, port, browser)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that files are closed whole
    try:
        app()
    except (OSError, ValueError) as error:
        sys.exit(f"Error: {error}")
