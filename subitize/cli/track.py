"""`subitize track`."""

import json
import math
from pathlib import Path
from typing import Annotated

from tqdm import tqdm
from typer import Argument, Option

from subitize.models.extras import require

from .options import AsJson, Device, Exact, Example, Exclude, Model, Overwrite, loaded, numbers


def track(
    clip: Annotated[Path, Argument(help="A clip from a camera that does not move.")],
    line: Annotated[str, Option(help="The line x1,y1,x2,y2, in the upright frame's pixels.")],
    prompt: Annotated[str | None, Option("--prompt", "-p", help="What to follow.")] = None,
    exclude: Exclude = None,
    example: Example = None,
    every: Annotated[float, Option(help="Seconds between the frames that are looked at.")] = 0.2,
    save: Annotated[Path | None, Option(help="Write an MP4 clip with the tracks here.")] = None,
    model: Model = "quanet",
    as_json: AsJson = False,
    overwrite: Overwrite = False,
    device: Device = None,
    exact: Exact = False,
) -> None:
    """Count the things that cross a line each way.

    Left and right are as seen with the line's first point at the top.
    """
    require("trackers", "track", "Tracking")
    from subitize.counting.pipeline import raised
    from subitize.video.frames import check_step, duration_of, frames_of
    from subitize.video.tracks import followed, recorded

    check_step(every)
    ends, steps = line_of(line), math.ceil(duration_of(clip) / every)
    if save and save.is_dir():
        save = save / f"{clip.stem}.tracks.mp4"
    if save and save.exists() and (not overwrite or save.samefile(clip)):
        raise FileExistsError(f"{save} exists. Choose another name, or pass --overwrite.")
    counter = loaded(model, device, exact)
    question = counter.question(prompt, exclude, examples=map(numbers, example or []))
    answers = counter.answers((frame for _, frame in frames_of(clip, every)), question)
    moments = followed(map(raised, answers), ends, every)  # type: ignore[arg-type]
    last = None
    try:
        for moment in tqdm(
            recorded(moments, ends, every, save) if save else moments,
            total=steps,
            unit="frame",
            disable=None,
        ):
            last = moment
    finally:  # a damaged clip, or Ctrl-C, still gives the crossings so far
        if last:
            name, right, left = question.prompts[0], last.left_to_right, last.right_to_left
            row = {"prompt": name, "line": ends, "left_to_right": right, "right_to_left": left}
            print(
                json.dumps(row)
                if as_json
                else f"{clip}: {right} {name} left to right, {left} right to left"
            )


def line_of(text: str) -> tuple[float, float, float, float]:
    try:
        x1, y1, x2, y2 = (int(v) if v.is_integer() else v for v in map(float, numbers(text)))
    except ValueError:
        x1 = y1 = x2 = y2 = 0
    if not 1 < math.hypot(x2 - x1, y2 - y1) < math.inf:
        raise ValueError("A line is x1,y1,x2,y2: two different points, in pixels.")
    return x1, y1, x2, y2
