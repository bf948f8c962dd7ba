"""Deploys the demo as a Hugging Face Space."""

import shutil
import tempfile
from http import HTTPStatus
from importlib import metadata, resources
from pathlib import Path

from huggingface_hub import HfApi, SpaceCardData, SpaceHardware
from huggingface_hub.errors import HfHubHTTPError

PACKAGES = ("subitize", "modeling_quanet", "modeling_declip")
APP = """import spaces  # before PyTorch, as ZeroGPU requires

from subitize.demo import launch

launch(browser=False, on_gpu=spaces.GPU)
"""


def write_space(folder: Path) -> None:
    """Fill a folder with the installed code and weights, and the three files that a Space needs."""
    for package in PACKAGES:
        ignored = shutil.ignore_patterns("__pycache__", ".*")
        shutil.copytree(str(resources.files(package)), folder / package, ignore=ignored)
    needs = [line for line in metadata.requires("subitize") or [] if "extra ==" not in line]
    needs.append("spaces")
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


def deploy(repo_id: str, private: bool = True, zero_gpu: bool = False) -> str:
    """Create or update the Space, and return its address."""
    api = HfApi()
    try:
        url = api.create_repo(
            repo_id,
            repo_type="space",
            space_sdk="gradio",
            space_hardware=SpaceHardware.ZERO_A10G if zero_gpu else None,
            private=private,
            exist_ok=True,
        )
    except HfHubHTTPError as error:
        if error.response.status_code != HTTPStatus.PAYMENT_REQUIRED:
            raise
        advice = (
            "The account may not have another Space on ZeroGPU."
            if zero_gpu
            else "Pass --zero-gpu, which a free account may use."
        )
        raise PermissionError(
            f"The Hub refused to create {repo_id} without a paid plan. {advice} "
            f"{error.server_message or ''}".strip()
        ) from error
    with tempfile.TemporaryDirectory() as folder:
        write_space(Path(folder))
        api.upload_folder(repo_id=url.repo_id, repo_type="space", folder_path=folder)
    return str(url)
