"""The `subitize` command. Each command imports what it needs, so that --help is quick."""

import io
import signal
import sys

import typer

from .count import count
from .demo import demo
from .deploy import deploy
from .evaluate import evaluate
from .export import export
from .push import push
from .teach import teach
from .track import track

STOPS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP", "SIGBREAK")]

app = typer.Typer(
    help="Count whatever you name in a photo, and see where.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for command in (count, track, teach, evaluate, export, push, deploy, demo):
    app.command()(command)


def interrupt(*_: object) -> None:
    """End as Ctrl-C does, so that files are closed whole. A closing terminal signals twice."""
    for stop in STOPS:
        signal.signal(stop, signal.SIG_IGN)
    raise KeyboardInterrupt


def main() -> None:
    for stop in STOPS:
        if signal.getsignal(stop) is not signal.SIG_IGN:  # as under nohup
            signal.signal(stop, interrupt)
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a name's characters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except (OSError, ValueError, ModuleNotFoundError) as error:
        sys.exit(f"Error: {error}")
