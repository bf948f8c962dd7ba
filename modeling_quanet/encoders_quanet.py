"""QUANet's pretrained encoders: DINOv2 for the photo, and BERT or CLIP for the prompt."""

import math
from collections import OrderedDict
from typing import Any

import open_clip
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AutoModel
from transformers.image_utils import (
    IMAGENET_DEFAULT_MEAN,
    IMAGENET_DEFAULT_STD,
    OPENAI_CLIP_MEAN,
    OPENAI_CLIP_STD,
)

from .configuration_quanet import QUANetConfig

REMEMBERED_PROMPTS = 20_000  # 40 MB of CLIP embeddings


def constant(values: Any, like: Tensor) -> Tensor:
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


class ClipEncoder(nn.Module):
    """Frozen CLIP: embeds prompts, and each patch of a photo in the same space."""

    def __init__(self, config: QUANetConfig) -> None:
        super().__init__()
        settings: Any = config.clip_config
        self.backbone = open_clip.CLIP(**settings)
        del self.backbone.attn_mask  # a buffer that loading would leave uninitialised
        self.width: int = settings["embed_dim"]
        self.tokens = config.clip_tokens
        self.remembered: OrderedDict[tuple[int, ...], Tensor] = OrderedDict()

    @torch.no_grad()
    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return each prompt as one unit-length token (B, 1, C), and an all-true mask.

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
        if rows := list(new.values()):
            fresh = self.embed_text(input_ids[rows, : int(lengths[rows].max())], lengths[rows])
            self.remembered.update(zip(new, fresh, strict=True))
        embeddings = torch.stack([self.remembered[key] for key in keys])
        while len(self.remembered) > REMEMBERED_PROMPTS:
            self.remembered.popitem(last=False)
        return embeddings[:, None].to(self.backbone.text_projection.dtype), mask

    def embed_text(self, input_ids: Tensor, lengths: Tensor) -> Tensor:
        """open_clip's `encode_text`, without its padding to 77 tokens."""
        clip, length = self.backbone, input_ids.shape[1]
        hidden = clip.token_embedding(input_ids) + clip.positional_embedding[:length]
        causal = hidden.new_full((length, length), -math.inf).triu(1)
        hidden = clip.transformer(hidden, attn_mask=causal)
        last = hidden[torch.arange(len(hidden), device=hidden.device), lengths - 1]
        return F.normalize(clip.ln_final(last) @ clip.text_projection, dim=-1)

    @torch.no_grad()
    def embed_image(self, pixel_values: Tensor, tokens: int | None = None) -> Tensor:
        """Map photos, normalised as for DINOv2, to about `tokens` patches (B, 2 * C, h, w).

        The first half of the channels is each patch's own embedding, taken from the value path
        of the last block. The second is the whole photo's, repeated, so that cropping the map
        keeps both.
        """
        tokens, side = tokens or self.tokens, self.backbone.visual.patch_size[0]
        height, width = pixel_values.shape[-2:]
        rows = min(tokens, max(1, round(math.sqrt(tokens * height / width))))
        columns = round(tokens / rows)
        size = rows * side, columns * side
        return self.embed_patches(
            F.interpolate(pixel_values.float(), size, mode="bicubic", antialias=True)
        )

    def embed_patches(self, pixels: Tensor) -> Tensor:
        """`embed_image` for photos that are already a whole number of CLIP's patches."""
        visual = self.backbone.visual
        rows, columns = (side // visual.patch_size[0] for side in pixels.shape[-2:])
        mean, std, clip_mean, clip_std = constant(
            [IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, OPENAI_CLIP_MEAN, OPENAI_CLIP_STD], pixels
        )[..., None, None]
        pixels = ((pixels * std + mean - clip_mean) / clip_std).to(visual.proj.dtype)

        positions = visual.positional_embedding[1:].T.reshape(1, -1, *visual.grid_size)
        positions = F.interpolate(positions.float(), (rows, columns), mode="bicubic")
        patches = (visual.conv1(pixels) + positions.to(pixels.dtype)).flatten(2).mT
        first = (visual.class_embedding + visual.positional_embedding[0]).expand(len(pixels), 1, -1)
        hidden = visual.ln_pre(torch.cat([first, patches], dim=1))
        *blocks, last = visual.transformer.resblocks
        for block in blocks:
            hidden = block(hidden)

        normed = last.ln_1(hidden)
        whole = hidden[:, :1] + last.attn(normed[:, :1], k_x=normed, v_x=normed)
        whole = whole + last.mlp(last.ln_2(whole))
        weight, bias = last.attn.in_proj_weight.chunk(3)[2], last.attn.in_proj_bias.chunk(3)[2]
        dense = last.attn.out_proj(F.linear(normed[:, 1:], weight, bias))
        dense, whole = (
            F.normalize(visual.ln_post(x) @ visual.proj, dim=-1) for x in (dense, whole)
        )
        return torch.cat([dense, whole.expand_as(dense)], dim=-1).mT.unflatten(2, (rows, columns))
