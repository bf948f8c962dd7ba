"""Builds a QUANet around pretrained backbones from the Hugging Face Hub."""

from pathlib import Path
from typing import Any

import open_clip
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from safetensors.torch import load_file
from torch import Tensor
from transformers import AutoConfig, AutoModel, AutoTokenizer, CLIPTokenizer, PreTrainedConfig

from .configuration_quanet import QUANetConfig
from .processing_quanet import QUANetProcessor

MODEL_FILES = ("config.json", "model.safetensors")
BERT_FILES = (*MODEL_FILES, "tokenizer.json", "tokenizer_config.json")
CLIP_FILE = "open_clip_model.safetensors"
CLIP_ARCHITECTURE = "ViT-B-16-quickgelu"


def download(config: QUANetConfig, with_clip: bool) -> tuple[Path, Path]:
    """The folders of the vision and text backbones, fetched on first use."""
    needs = {
        config.vision_backbone: MODEL_FILES,
        config.text_backbone: (CLIP_FILE,) if with_clip else BERT_FILES,
    }
    try:
        vision, text = (fetch(backbone, files) for backbone, files in needs.items())
    except (LocalEntryNotFoundError, HfHubHTTPError) as error:
        commands = "".join(
            f"\n  hf download {backbone.replace('@', ' --revision ')} {' '.join(files)}"
            for backbone, files in needs.items()
        )
        raise OSError(
            "The pretrained backbones are not in the Hugging Face cache and could not be "
            f"downloaded. Connect once, or run these elsewhere and copy the cache:{commands}"
        ) from error
    return vision, text


def fetch(backbone: str, files: tuple[str, ...]) -> Path:
    if Path(backbone).is_dir():
        return Path(backbone)
    repository, _, revision = backbone.partition("@")
    # With a commit as the revision, a cached file is returned with no request.
    paths = [hf_hub_download(repository, name, revision=revision or None) for name in files]
    return Path(paths[0]).parent


def new_config(text_encoder: str = "clip", **settings: Any) -> QUANetConfig:
    """A config from a recipe's settings, with the backbones' own descriptions filled in."""
    if unknown := settings.keys() - QUANetConfig.__annotations__.keys():
        raise ValueError(f"QUANet has no setting named {', '.join(sorted(unknown))}.")
    if text_encoder not in ("clip", "bert"):
        raise ValueError(f'text_encoder is "clip" or "bert", not "{text_encoder}".')
    config = QUANetConfig(**settings)
    vision, text = download(config, with_clip=text_encoder == "clip")
    config.vision_config = AutoConfig.from_pretrained(vision)
    if text_encoder == "clip":
        config.clip_config = open_clip.get_model_config(CLIP_ARCHITECTURE)
    else:
        config.text_config = AutoConfig.from_pretrained(text, num_hidden_layers=config.text_blocks)
    for backbone in (config.vision_config, config.text_config):
        if isinstance(backbone, PreTrainedConfig):
            backbone.name_or_path = ""  # a local path, which must not be saved
    return config


def new_processor(config: QUANetConfig, **settings: Any) -> QUANetProcessor:
    """The processor that goes with a config."""
    if config.clip_config:
        codes = open_clip.SimpleTokenizer()
        tokenizer: Any = CLIPTokenizer(
            vocab=codes.encoder,
            merges=list(codes.bpe_ranks),
            bos_token="<start_of_text>",
            eos_token="<end_of_text>",
            pad_token="<end_of_text>",
            unk_token="<end_of_text>",
            model_max_length=codes.context_length,
        )
    else:
        tokenizer = AutoTokenizer.from_pretrained(download(config, with_clip=False)[1])
    return QUANetProcessor(tokenizer, **{**settings, "cells_per_token": config.cells_per_token})


def backbone_tensors(config: QUANetConfig) -> dict[str, Tensor]:
    """The pretrained tensors, under their names in a `QUANetModel`."""
    vision, text = download(config, with_clip=bool(config.clip_config))
    parts = {"vision": AutoModel.from_pretrained(vision, use_safetensors=True).state_dict()}
    if config.clip_config:
        parts["text"] = load_file(text / CLIP_FILE)
    else:
        bert = AutoModel.from_pretrained(text, add_pooling_layer=False, use_safetensors=True)
        del bert.encoder.layer[config.text_blocks :]
        parts["text"] = bert.state_dict()
    return {f"{part}.backbone.{k}": v for part, state in parts.items() for k, v in state.items()}
