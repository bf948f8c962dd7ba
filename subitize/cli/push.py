"""`subitize push`."""

from typing import Annotated

from typer import Argument

from subitize import load

from .options import MODEL_HELP, Public, RepoId


def push(
    model: Annotated[str, Argument(help=MODEL_HELP)], repo_id: RepoId, public: Public = False
) -> None:
    """Upload a model's complete package to the Hugging Face Hub."""
    print(load(model, "cpu", exact=True).push_to_hub(repo_id, private=not public))
