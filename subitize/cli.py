"""The `subitize` command. Each command imports what it needs, so that --help is quick."""

import json
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer
from tqdm import tqdm
from typer import Argument, Option

from . import load
from .outputs import csv_rows, find_photos, overlay_path, require_new

app = typer.Typer(
    help="Count whatever you name in a photo, and see where.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)

MODEL_HELP = "A shipped model, a model folder or a Hub id."
Model = Annotated[str, Option("--model", "-m", help=MODEL_HELP)]
Device = Annotated[str | None, Option(help="cpu or cuda. Default: cuda if there is one.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON, one object a line.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an existing CSV file.")]


@app.command()
def count(
    paths: Annotated[list[str], Argument(help="Photos, or folders to search for photos.")],
    prompt: Annotated[list[str], Option("--prompt", "-p", help="What to count. Repeat for more.")],
    model: Model = "quanet",
    as_json: AsJson = False,
    csv: Annotated[Path | None, Option(help="Write image, prompt and count to this file.")] = None,
    save: Annotated[
        Path | None, Option(help="Save a picture of each result in this folder.")
    ] = None,
    overwrite: Overwrite = False,
    device: Device = None,
) -> None:
    """Count things in photos."""
    photos = find_photos(paths, skip=save)
    require_new(csv, overwrite)
    counter = load(model, device)
    counter.check_prompts(prompt)
    if save:
        save.mkdir(parents=True, exist_ok=True)
    failed = False
    with ExitStack() as stack:
        write = csv and stack.enter_context(csv_rows(csv, ["image", "prompt", "count"]))
        for photo in tqdm(photos, unit="photo", disable=None if len(photos) > 1 else True):
            try:
                results = counter(photo, prompt=prompt)
            except (OSError, ValueError) as error:
                tqdm.write(f"{photo}: {getattr(error, 'strerror', None) or error}", file=sys.stderr)
                failed = True
                continue
            for result in results:
                row = {"image": photo, "prompt": result.prompt, "count": round(result.count, 3)}
                tqdm.write(
                    json.dumps(row) if as_json else f"{photo}: {result.count:.0f} {result.prompt}"
                )
                sys.stdout.flush()
                if write:
                    write(row.values())
                if save:
                    result.overlay().save(overlay_path(save, photo, result.prompt), quality=90)
    if failed:
        raise typer.Exit(1)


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
) -> None:
    """Measure a model's error on labelled photos."""
    require_new(csv, overwrite)
    from .data.readers import read
    from .evaluation import CASE_COLUMNS, count_cases, report, summarize

    dataset = read(data, split)
    sources = list(dataset["source"])
    if unknown := set(source or []) - set(sources):
        raise ValueError(
            f"No source is named {min(unknown)}. There are: {', '.join(sorted(set(sources)))}."
        )
    rows = [index for index, name in enumerate(sources) if not source or name in source]
    counter, cases = load(model, device), []
    with ExitStack() as stack:
        write = csv and stack.enter_context(csv_rows(csv, CASE_COLUMNS))
        progress = tqdm(rows, unit="photo", disable=None)
        for case in count_cases(counter, dataset, progress, absent_prompts, min_count):
            cases.append(case)
            if write:
                write(case.row())
    metrics = summarize(cases)
    print(json.dumps(metrics) if as_json else f"{model} on {data}, {split}\n{report(metrics)}")


@app.command()
def export(
    model: Annotated[str, Argument(help=MODEL_HELP)],
    folder: Annotated[Path, Argument(help="A new or empty folder.")],
    compact: Annotated[
        bool, Option("--compact", help="Only the trained tensors, in float16, as models ship.")
    ] = False,
) -> None:
    """Write a model to a folder, backbones included, to load it with no network."""
    if folder.exists() and any(folder.iterdir()):
        raise FileExistsError(f"{folder} is not empty.")
    from .loading import save_compact

    counter = load(model, "cpu")
    if compact:
        save_compact(counter, folder)
    else:
        counter.save_pretrained(folder)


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
    try:
        app()
    except (OSError, ValueError) as error:
        sys.exit(f"Error: {error}")
