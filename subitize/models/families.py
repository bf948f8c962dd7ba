"""How each kind of model is built around its pretrained backbones."""

from pathlib import Path
from typing import Any, ClassVar

import open_clip
from safetensors.torch import load_file
from torch import Tensor
from transformers import AutoConfig, AutoModel, AutoTokenizer, CLIPTokenizer, PreTrainedConfig

from modeling_declip import DECLIPConfig, DECLIPModel, DECLIPProcessor
from modeling_quanet import QUANetConfig, QUANetModel, QUANetProcessor

from .backbones import BERT_FILES, CLIP_FILE, MODEL_FILES, clip_config, download


def checked_config(config_class: Any, settings: dict[str, Any]) -> Any:
    if unknown := settings.keys() - config_class.__annotations__.keys():
        raise ValueError(
            f"{config_class.__name__} has no setting named {', '.join(sorted(unknown))}."
        )
    return config_class(**settings)


class QUANet:
    config_class: ClassVar = QUANetConfig
    model_class: ClassVar = QUANetModel
    processor_class: ClassVar = QUANetProcessor

    @staticmethod
    def folders(config: QUANetConfig) -> list[Path]:
        text_files = (CLIP_FILE,) if config.clip_config else BERT_FILES
        return download({config.vision_backbone: MODEL_FILES, config.text_backbone: text_files})

    @classmethod
    def new_config(cls, text_encoder: str = "clip", **settings: Any) -> QUANetConfig:
        """A config from a recipe's settings, with the backbones' own descriptions filled in."""
        if text_encoder not in ("clip", "bert"):
            raise ValueError(f'text_encoder is "clip" or "bert", not "{text_encoder}".')
        if text_encoder == "clip":
            settings = {"clip_config": clip_config(), **settings}
        config = checked_config(QUANetConfig, settings)
        vision, text = cls.folders(config)
        config.vision_config = AutoConfig.from_pretrained(vision)
        if text_encoder == "bert":
            blocks = config.text_blocks
            config.text_config = AutoConfig.from_pretrained(text, num_hidden_layers=blocks)
        for backbone in (config.vision_config, config.text_config):
            if isinstance(backbone, PreTrainedConfig):
                backbone.name_or_path = ""  # a local path, which must not be saved
        return config

    @classmethod
    def new_processor(cls, config: QUANetConfig, **settings: Any) -> QUANetProcessor:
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
            tokenizer = AutoTokenizer.from_pretrained(cls.folders(config)[1])
        return QUANetProcessor(tokenizer, **{**settings, "cells_per_token": config.cells_per_token})

    @classmethod
    def backbone_tensors(cls, config: QUANetConfig) -> dict[str, Tensor]:
        """The pretrained tensors, under their names in the model."""
        vision, text = cls.folders(config)
        parts = {"vision": AutoModel.from_pretrained(vision, use_safetensors=True).state_dict()}
        if config.clip_config:
            parts["text"] = load_file(text / CLIP_FILE)
        else:
            bert = AutoModel.from_pretrained(text, add_pooling_layer=False, use_safetensors=True)
            del bert.encoder.layer[config.text_blocks :]
            parts["text"] = bert.state_dict()
        return {f"{p}.backbone.{k}": v for p, state in parts.items() for k, v in state.items()}


class DECLIP:
    config_class: ClassVar = DECLIPConfig
    model_class: ClassVar = DECLIPModel
    processor_class: ClassVar = DECLIPProcessor

    @staticmethod
    def folders(config: DECLIPConfig) -> list[Path]:
        return download({config.clip_backbone: (CLIP_FILE,)})

    @staticmethod
    def new_config(**settings: Any) -> DECLIPConfig:
        return checked_config(DECLIPConfig, {"clip_config": clip_config(), **settings})

    @staticmethod
    def new_processor(config: Any, **settings: Any) -> DECLIPProcessor:
        fixed = {
            "tile_side": config.clip_config["vision_cfg"]["image_size"],
            "crops": config.crops,
            "fixed_ranks": not config.own_numbers,
        }
        return DECLIPProcessor(**settings | fixed)

    @classmethod
    def backbone_tensors(cls, config: DECLIPConfig) -> dict[str, Tensor]:
        tensors = load_file(cls.folders(config)[0] / CLIP_FILE)
        return {f"clip.{name}": tensor for name, tensor in tensors.items()}


FAMILIES: dict[str, Any] = {"quanet": QUANet, "declip": DECLIP}
