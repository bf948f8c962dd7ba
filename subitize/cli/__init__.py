"""The `subitize` command. Each command imports what it needs, so that --help is quick."""

import signal
import sys

import typer

from .count import count
from .demo import demo
from .deploy import deploy
from .evaluate import evaluate
from .export import export
from .push import push

app = typer.Typer(
    help="Count whatever you name in a photo, and see where.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for command in (count, evaluate, export, push, deploy, demo):
    app.command()(command)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that files are closed whole
    try:
        app()
    except (OSError, ValueError, ModuleNotFoundError) as error:
        sys.exit(f"Error: {error}")
