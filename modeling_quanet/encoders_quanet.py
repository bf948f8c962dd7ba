"""The pretrained encoders: DINOv2 for the photo, and BERT or an image-text model for the prompt."""

import math
from collections import OrderedDict
from collections.abc import Sequence
from itertools import batched

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AutoModel
from transformers.image_utils import (
    IMAGENET_DEFAULT_MEAN,
    IMAGENET_DEFAULT_STD,
)

from .configuration_quanet import QUANetConfig

REMEMBERED_PROMPTS = 20_000  # 60 MB of embeddings
PROMPTS_AT_ONCE = 16


def constant(values: Sequence[object] | np.ndarray, like: Tensor) -> Tensor:
    """`like.new_tensor(values)`, without waiting for a GPU to finish its queue."""
    return torch.tensor(values, dtype=like.dtype).to(like.device, non_blocking=True)


def normalized(rgb: Tensor) -> Tensor:
    """Map (..., 3, H, W) values of 0 to 255 to DINOv2's input range."""
    rgb = rgb.float()
    mean, std = 255 * constant([IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD], rgb)[..., None, None]
    return (rgb - mean) / std


class VisionEncoder(nn.Module):
    """DINOv2, read out after several blocks."""

    def __init__(self, config: QUANetConfig) -> None:
        super().__init__()
        self.backbone = AutoModel.from_config(config.vision_config)
        self.feature_blocks = tuple(config.feature_blocks)
        self.width: int = self.backbone.config.hidden_size
        self.patch_size: int = self.backbone.config.patch_size

    def forward(self, pixel_values: Tensor) -> tuple[Tensor, Tensor]:
        """Return the class token (B, C) and the patch tokens (B, rows * columns, blocks, C)."""
        patches = math.prod(side // self.patch_size for side in pixel_values.shape[-2:])
        hidden = self.backbone.embeddings(pixel_values)
        features = []
        for number, block in enumerate(self.backbone.encoder.layer, start=1):
            hidden = block(hidden)
            if number in self.feature_blocks:
                features.append(self.backbone.layernorm(hidden[:, -patches:]))
        return self.backbone.layernorm(hidden[:, 0]), torch.stack(features, dim=2)


class BertEncoder(nn.Module):
    """The paper's frozen text encoder."""

    def __init__(self, config: QUANetConfig) -> None:
        super().__init__()
        self.backbone = AutoModel.from_config(config.text_config, add_pooling_layer=False)
        self.width: int = self.backbone.config.hidden_size

    @torch.no_grad()
    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return token features (B, L, C), the first standing for the prompt, and their mask."""
        self.backbone.eval()  # frozen, so no dropout either
        tokens = self.backbone(input_ids, attention_mask).last_hidden_state
        return tokens, attention_mask.bool()


class PromptEncoder(nn.Module):
    """The frozen text tower of an image-text model."""

    width: int

    def __init__(self) -> None:
        super().__init__()
        self.remembered: OrderedDict[tuple[int, ...], Tensor] = OrderedDict()

    def embed_text(self, input_ids: Tensor, lengths: Tensor) -> Tensor:
        """Unit-length embeddings (B, D) of prompts (B, L) that are padded after `lengths`."""
        raise NotImplementedError

    @torch.no_grad()
    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return each prompt as one unit-length token (B, 1, D), and an all-true mask.

        On the CPU, where the text tower costs as much as the rest of a training step, recent
        prompts are remembered. On a GPU the look-up would cost more than it saves.
        """
        mask = attention_mask[:, :1].bool()
        lengths = attention_mask.sum(1)
        if input_ids.device.type != "cpu":
            return self.embed_text(input_ids, lengths)[:, None], mask
        halved = torch.is_autocast_enabled("cpu")
        prompts = zip(input_ids.tolist(), lengths.tolist(), strict=True)
        keys = [(halved, *ids[:length]) for ids, length in prompts]
        new = {key: row for row, key in enumerate(keys) if key not in self.remembered}
        for batch in batched(new, PROMPTS_AT_ONCE, strict=False):
            rows = [new[key] for key in batch]
            fresh = self.embed_text(input_ids[rows, : int(lengths[rows].max())], lengths[rows])
            self.remembered.update(zip(batch, fresh, strict=True))
        embeddings = torch.stack([self.remembered[key] for key in keys])
        while len(self.remembered) > REMEMBERED_PROMPTS:
            self.remembered.popitem(last=False)
        return embeddings[:, None].to(next(self.parameters()).dtype), mask


class PatchEncoder(nn.Module):
    """The frozen image tower of an image-text model, read out at each patch."""

    patch_size: int

    def embed(self, rgb: Tensor) -> tuple[Tensor, Tensor]:
        """Each patch's embedding (B, h * w, D) and the photo's (B, 1, D), for values of 0 to 1."""
        raise NotImplementedError

    def blocks(self) -> list[nn.Module]:
        """The Transformer blocks that `embed` runs whole."""
        raise NotImplementedError

    @torch.no_grad()
    def forward(self, pixel_values: Tensor, tokens: int) -> Tensor:
        """Map photos, normalised as for DINOv2, to about `tokens` patches (B, 2 * D, h, w).

        The first half of the channels is each patch's own embedding. The second is the whole
        photo's, repeated, so that cropping the map keeps both.
        """
        height, width = pixel_values.shape[-2:]
        rows = min(tokens, max(1, round(math.sqrt(tokens * height / width))))
        size = rows * self.patch_size, round(tokens / rows) * self.patch_size
        return self.embed_patches(
            F.interpolate(pixel_values.float(), size, mode="bicubic", antialias=True)
        )

    def embed_patches(self, pixels: Tensor) -> Tensor:
        """`forward` for photos that are already a whole number of patches."""
        rows, columns = (side // self.patch_size for side in pixels.shape[-2:])
        mean, std = constant([IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD], pixels)[..., None, None]
        dense, whole = (F.normalize(each, dim=-1) for each in self.embed(pixels * std + mean))
        return torch.cat([dense, whole.expand_as(dense)], dim=-1).mT.unflatten(2, (rows, columns))
