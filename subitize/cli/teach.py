"""`subitize teach`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .options import Device, Model, loaded


def teach(
    data: Annotated[str, Argument(help="A folder of a few photos, with every object marked.")],
    output: Annotated[Path, Option(help="A new or empty folder for the taught model.")],
    model: Model = "quanet",
    device: Device = None,
) -> None:
    """Teach a model your own objects, from a few marked photos."""
    if output.exists() and any(output.iterdir()):
        raise FileExistsError(f"{output} is not empty. Choose a new --output.")
    taught = loaded(model, device, False).teach(data)
    from subitize.models.loading import save_compact

    save_compact(taught, output)
    print(f"{taught.lesson}\nCount with it: --model {output}")
