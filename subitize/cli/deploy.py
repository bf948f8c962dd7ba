"""`subitize deploy`."""

from .options import Public, RepoId


def deploy(repo_id: RepoId, public: Public = False) -> None:
    """Upload the demo, with the shipped weights, as a Hugging Face Space."""
    from subitize.models import space

    print(space.deploy(repo_id, private=not public))
