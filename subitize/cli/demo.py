"""`subitize demo`."""

from typing import Annotated

from typer import Option

from .options import Model


def demo(
    model: Model = "quanet",
    host: Annotated[
        str | None, Option(help="The address to listen on. Default: this computer only.")
    ] = None,
    port: Annotated[int | None, Option(help="Default: the first free one from 7860.")] = None,
    browser: Annotated[bool, Option(help="Open the page in a browser.")] = True,
) -> None:
    """Count in a web page."""
    from subitize.demo import launch

    launch(model, host, port, browser)
