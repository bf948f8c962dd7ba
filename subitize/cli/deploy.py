"""`subitize deploy`."""

from typing import Annotated

from typer import Option

from .options import Public, RepoId


def deploy(
    repo_id: RepoId,
    public: Public = False,
    zero_gpu: Annotated[
        bool, Option("--zero-gpu", help="Create it on ZeroGPU, which needs no paid plan.")
    ] = False,
) -> None:
    """Upload the demo, with the shipped weights, as a Hugging Face Space."""
    from subitize.models import space

    print(space.deploy(repo_id, private=not public, zero_gpu=zero_gpu))
