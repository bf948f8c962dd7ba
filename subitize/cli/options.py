"""What several commands share."""

import gc
import re
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import subitize

if TYPE_CHECKING:
    from subitize.counting.pipeline import ObjectCountingPipeline

MODEL_HELP = "A shipped model, a model folder or a Hub id."
Model = Annotated[str, Option("--model", "-m", help=MODEL_HELP)]
Device = Annotated[str | None, Option(help="cpu, cuda or mps. Default: a GPU if there is one.")]
Exact = Annotated[
    bool, Option("--exact", help="Compute in float32: slower, but the same on every computer.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON, one object a line.")]
RepoId = Annotated[str, Argument(help="The repository, as owner/name.")]
Public = Annotated[bool, Option("--public", help="Make a new repository public, not private.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace files that exist.")]
Exclude = Annotated[list[str] | None, Option(help="What to leave out. Repeat for more.")]
Example = Annotated[
    list[str] | None,
    Option(help="A box x1,y1,x2,y2 or a point x,y on a thing to count. Repeat for more."),
]


def numbers(text: str) -> list[str]:
    return re.split(r"[\s,;]+", text.strip())


def loaded(model: str, device: str | None, exact: bool) -> ObjectCountingPipeline:
    """`load`, with the garbage collector paused: its passes cost seconds while PyTorch imports."""
    gc.disable()
    try:
        return subitize.load(model, device, exact)
    finally:
        gc.enable()
