"""How each kind of model is built around its pretrained backbones."""

import json
from annotationlib import get_annotations
from copy import deepcopy
from pathlib import Path
from typing import Any, ClassVar

import open_clip
from safetensors.torch import load_file
from torch import Tensor
from transformers import (
    AutoConfig,
    AutoModel,
    AutoTokenizer,
    CLIPTokenizer,
    PreTrainedConfig,
    PreTrainedTokenizerBase,
    SiglipTextConfig,
    TokenizersBackend,
)

from modeling_declip import DECLIPConfig, DECLIPModel, DECLIPProcessor
from modeling_quanet import QUANetConfig, QUANetModel, QUANetProcessor
from subitize.data.rows import Json

from .backbones import CLIP_FILE, MODEL_FILES, SIGLIP, TEXT_MODEL_FILES, clip_config, download

type Model = QUANetModel | DECLIPModel
type Processor = QUANetProcessor | DECLIPProcessor


def fields_of(config_class: type[PreTrainedConfig]) -> set[str]:
    return set(get_annotations(config_class))


def checked_config[C: PreTrainedConfig](config_class: type[C], settings: Json) -> C:
    if unknown := settings.keys() - fields_of(config_class):
        raise ValueError(
            f"{config_class.__name__} has no setting named {', '.join(sorted(unknown))}."
        )
    return config_class(**settings)


def changed[C: PreTrainedConfig](old: C, settings: Json) -> C:
    kept = {name: deepcopy(getattr(old, name)) for name in fields_of(type(old))}
    return checked_config(type(old), kept | settings)


def under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


class QUANet:
    config_class: ClassVar = QUANetConfig
    model_class: ClassVar = QUANetModel
    processor_class: ClassVar = QUANetProcessor

    @staticmethod
    def folders(config: QUANetConfig) -> list[Path]:
        text_files = (CLIP_FILE,) if config.clip_config else TEXT_MODEL_FILES
        return download({config.vision_backbone: MODEL_FILES, config.text_backbone: text_files})

    @classmethod
    def new_config(cls, text_encoder: str = "clip", **settings: Any) -> QUANetConfig:
        """A config from a recipe's settings, with the backbones' own descriptions filled in."""
        defaults: dict[str, Json] = {
            "clip": {"clip_config": clip_config()},
            "siglip": {"text_backbone": SIGLIP},
        }
        if text_encoder not in (*defaults, "bert"):
            raise ValueError(f'text_encoder is "siglip", "clip" or "bert", not "{text_encoder}".')
        config = checked_config(QUANetConfig, defaults.get(text_encoder, {}) | settings)
        vision, text = cls.folders(config)
        config.vision_config = AutoConfig.from_pretrained(vision)
        if text_encoder == "siglip":
            described = json.loads((text / "config.json").read_bytes())
            config.siglip_config = {k: described[k] for k in ("text_config", "vision_config")}
            # The defaults are CLIP's ids, which transformers warns of. Neither is used.
            config.siglip_config["text_config"] |= {"bos_token_id": None, "eos_token_id": None}
        if text_encoder == "bert":
            blocks = config.text_blocks
            config.text_config = AutoConfig.from_pretrained(text, num_hidden_layers=blocks)
        for backbone in (config.vision_config, config.text_config):
            if isinstance(backbone, PreTrainedConfig):
                backbone.name_or_path = ""  # a local path, which must not be saved
        return config

    @classmethod
    def changed_config(cls, old: QUANetConfig, **settings: Any) -> QUANetConfig:
        """A trained model's config with a recipe's settings, which may change its text encoder."""
        current = "siglip" if old.siglip_config else "clip" if old.clip_config else "bert"
        if (wanted := settings.pop("text_encoder", current)) == current:
            return changed(old, settings)
        text = {"text_backbone", "text_config", "clip_config", "siglip_config"}
        kept = {name: getattr(old, name) for name in fields_of(QUANetConfig) - text}
        return cls.new_config(wanted, **kept | settings)

    @classmethod
    def new_processor(cls, config: QUANetConfig, **settings: Any) -> QUANetProcessor:
        if config.clip_config:
            codes = open_clip.SimpleTokenizer()
            tokenizer: PreTrainedTokenizerBase = CLIPTokenizer(
                vocab=codes.encoder,
                merges=list(codes.bpe_ranks),
                bos_token="<start_of_text>",
                eos_token="<end_of_text>",
                pad_token="<end_of_text>",
                unk_token="<end_of_text>",
                model_max_length=codes.context_length,
            )
        elif config.siglip_config:  # AutoTokenizer would take seconds to build it a second time
            limit = SiglipTextConfig(**config.siglip_config["text_config"]).max_position_embeddings
            tokenizer = TokenizersBackend(
                tokenizer_file=str(cls.folders(config)[1] / "tokenizer.json"),
                pad_token="<pad>",
                model_max_length=limit,
                padding_side="right",
            )
        else:
            tokenizer = AutoTokenizer.from_pretrained(cls.folders(config)[1])
        return QUANetProcessor(tokenizer, **{**settings, "cells_per_token": config.cells_per_token})

    @classmethod
    def backbone_tensors(cls, config: QUANetConfig) -> dict[str, Tensor]:
        """The pretrained tensors, under their names in the model."""
        vision, text = cls.folders(config)
        parts = {"vision": AutoModel.from_pretrained(vision, use_safetensors=True).state_dict()}
        if config.siglip_config:
            tensors = load_file(text / "model.safetensors")
            parts["text"] = under("text_model.", tensors)
            parts["clip_image"] = under("vision_model.", tensors)
        elif config.clip_config:
            tensors = load_file(text / CLIP_FILE)
            parts["text"] = {k: v for k, v in tensors.items() if not k.startswith("visual.")}
            parts["clip_image"] = under("visual.", tensors)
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
    def changed_config(old: DECLIPConfig, **settings: Any) -> DECLIPConfig:
        return changed(old, settings)

    @staticmethod
    def new_processor(config: DECLIPConfig, **settings: Any) -> DECLIPProcessor:
        assert config.clip_config is not None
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
