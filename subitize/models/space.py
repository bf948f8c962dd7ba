"""Deploys the demo as a Hugging Face Space."""

import shutil
import tempfile
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, SpaceCardData

PACKAGES = ("subitize", "modeling_quanet", "modeling_declip")
APP = "from subitize.demo import launch\n\nlaunch(browser=False)\n"


def write_space(folder: Path) -> None:
    """Fill a folder with the installed code and weights, and the three files that a Space needs."""
    for package in PACKAGES:
        spec: Any = find_spec(package)
        ignored = shutil.ignore_patterns("__pycache__", ".*")
        shutil.copytree(Path(spec.origin).parent, folder / package, ignore=ignored)
    needs = [line for line in metadata.requires("subitize") or [] if "extra ==" not in line]
    header = SpaceCardData(
        title="subitize",
        sdk="gradio",
        sdk_version=metadata.version("gradio"),
        python_version="3.14",
        app_file="app.py",
        license="apache-2.0",
    )
    readme = f"---\n{header.to_yaml()}\n---\n\nCount whatever you name in a photo, and see where.\n"
    files = {"app.py": APP, "requirements.txt": "\n".join(needs) + "\n", "README.md": readme}
    for name, text in files.items():
        (folder / name).write_text(text, "utf-8")


def deploy(repo_id: str, private: bool = True) -> str:
    """Create or update the Space, and return its address."""
    api = HfApi()
    url = api.create_repo(
        repo_id, repo_type="space", space_sdk="gradio", private=private, exist_ok=True
    )
    with tempfile.TemporaryDirectory() as folder:
        write_space(Path(folder))
        api.upload_folder(repo_id=url.repo_id, repo_type="space", folder_path=folder)
    return str(url)
