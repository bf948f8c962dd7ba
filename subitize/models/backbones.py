"""Fetches pretrained backbones from the Hugging Face Hub."""

from pathlib import Path

import open_clip
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

from subitize.data.rows import Json

MODEL_FILES = ("config.json", "model.safetensors")
TEXT_MODEL_FILES = (*MODEL_FILES, "tokenizer.json", "tokenizer_config.json")
SIGLIP = "google/siglip2-base-patch16-224@75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"
CLIP_FILE = "open_clip_model.safetensors"
CLIP_ARCHITECTURE = "ViT-B-16-quickgelu"


def download(needs: dict[str, tuple[str, ...]]) -> list[Path]:
    """The folder of each backbone, a "repository@revision" or a folder, with the files it needs."""
    try:
        return [fetch(backbone, files) for backbone, files in needs.items()]
    except (LocalEntryNotFoundError, HfHubHTTPError) as error:
        commands = "".join(
            f"\n  hf download {backbone.replace('@', ' --revision ')} {' '.join(files)}"
            for backbone, files in needs.items()
        )
        raise OSError(
            "The pretrained backbones are not in the Hugging Face cache and could not be "
            f"downloaded. Connect once, or run these elsewhere and copy the cache:{commands}"
        ) from error


def fetch(backbone: str, files: tuple[str, ...]) -> Path:
    if Path(backbone).is_dir():
        return Path(backbone)
    repository, _, revision = backbone.partition("@")
    # With a commit as the revision, a cached file is returned with no request.
    paths = [hf_hub_download(repository, name, revision=revision or None) for name in files]
    return Path(paths[0]).parent


def clip_config() -> Json:
    return open_clip.get_model_config(CLIP_ARCHITECTURE)
