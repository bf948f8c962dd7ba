"""`subitize export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from subitize import load

from .options import MODEL_HELP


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
    from subitize.models.loading import save_compact

    counter = load(model, "cpu", exact=True)  # it counts nothing, so it needs no integers
    if onnx:
        from subitize.models.onnx_export import save_onnx

        save_onnx(counter, folder)
    elif compact:
        save_compact(counter, folder)
    else:
        counter.save_pretrained(folder)
