"""`subitize evaluate`."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from tqdm import tqdm
from typer import Argument, Option

from subitize.writers.base import require_new

from .options import AsJson, Device, Exact, Model, Overwrite, loaded


def evaluate(
    data: Annotated[str, Argument(help="A labelled folder or a Hub data set.")],
    model: Model = "quanet",
    split: Annotated[str, Option(help="train, validation or test.")] = "validation",
    source: Annotated[list[str] | None, Option(help="Only this source. Repeat for more.")] = None,
    min_count: Annotated[int, Option(help="Only labels with at least this many objects.")] = 0,
    absent_prompts: Annotated[
        int | None, Option(min=0, help="Absent classes asked of each photo for NMN. Default: all.")
    ] = None,
    together: Annotated[
        bool, Option("--together", help="Ask for a photo's labels in one call, not one by one.")
    ] = False,
    zeros: Annotated[
        bool, Option("--zeros", help="Also make a case of each label that a photo lacks.")
    ] = False,
    examples: Annotated[
        int, Option(min=0, help="Ask by this many of a label's boxes, in place of its name.")
    ] = 0,
    as_json: AsJson = False,
    csv: Annotated[Path | None, Option(help="Write a row for each photo and label here.")] = None,
    overwrite: Overwrite = False,
    device: Device = None,
    exact: Exact = False,
) -> None:
    """Measure a model's error on labelled photos."""
    require_new(csv, overwrite)
    from subitize.data.readers import read
    from subitize.evaluation import (
        Asking,
        CaseWriter,
        count_cases,
        mae_interval,
        report,
        source_errors,
        summarize,
    )

    dataset = read(data, split, announce=True)
    sources = list(dataset["source"])
    if unknown := set(source or []) - set(sources):
        raise ValueError(
            f"No source is named {min(unknown)}. There are: {', '.join(sorted(set(sources)))}."
        )
    rows = [index for index, name in enumerate(sources) if not source or name in source]
    counter, cases = loaded(model, device, exact), []
    asking = Asking(absent_prompts, min_count, together, zeros, examples)
    with ExitStack() as stack:
        table = stack.enter_context(CaseWriter(csv, overwrite)) if csv else None
        progress = tqdm(rows, unit="photo", disable=None)
        for case in count_cases(counter, dataset, progress, asking):
            cases.append(case)
            if table:
                table.write_rows([case.row()])
    if as_json:
        metrics = summarize(cases)
        print(
            json.dumps(
                metrics | {"mae_interval": mae_interval(cases), "sources": source_errors(cases)}
            )
        )
    else:
        print(f"{model} on {data}, {split}\n{report(cases)}")
