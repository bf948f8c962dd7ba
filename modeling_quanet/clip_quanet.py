"""The two towers of OpenAI's CLIP, as open_clip builds them."""

import math

import open_clip
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.image_utils import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

from .encoders_quanet import PatchEncoder, PromptEncoder, constant


def clip_towers(clip: open_clip.CLIP) -> tuple[PromptEncoder, PatchEncoder]:
    image = ClipImage(clip.visual)
    del clip.visual, clip.attn_mask  # the mask is a buffer that loading would leave uninitialised
    return ClipText(clip), image


class ClipText(PromptEncoder):
    def __init__(self, clip: open_clip.CLIP) -> None:
        super().__init__()
        self.backbone = clip
        self.width = clip.text_projection.shape[1]

    def embed_text(self, input_ids: Tensor, lengths: Tensor) -> Tensor:
        """open_clip's `encode_text`, without its padding to 77 tokens."""
        clip, length = self.backbone, input_ids.shape[1]
        hidden = clip.token_embedding(input_ids) + clip.positional_embedding[:length]
        causal = hidden.new_full((length, length), -math.inf).triu(1)
        hidden = clip.transformer(hidden, attn_mask=causal)
        last = hidden[torch.arange(len(hidden), device=hidden.device), lengths - 1]
        return F.normalize(clip.ln_final(last) @ clip.text_projection, dim=-1)


class ClipImage(PatchEncoder):
    """A patch's embedding comes from the value path of the last block."""

    def __init__(self, visual: open_clip.transformer.VisionTransformer) -> None:
        super().__init__()
        self.backbone = visual
        self.patch_size = visual.patch_size[0]

    def blocks(self) -> list[nn.Module]:
        return list(self.backbone.transformer.resblocks[:-1])

    def embed(self, rgb: Tensor) -> tuple[Tensor, Tensor]:
        visual = self.backbone
        mean, std = constant([OPENAI_CLIP_MEAN, OPENAI_CLIP_STD], rgb)[..., None, None]
        patches = visual.conv1(((rgb - mean) / std).to(visual.proj.dtype))
        positions = visual.positional_embedding[1:].T.reshape(1, -1, *visual.grid_size)
        positions = F.interpolate(positions.float(), patches.shape[2:], mode="bicubic")
        patches = (patches + positions.to(visual.proj.dtype)).flatten(2).mT
        first = (visual.class_embedding + visual.positional_embedding[0]).expand(len(rgb), 1, -1)
        hidden = visual.ln_pre(torch.cat([first, patches], dim=1))
        for block in self.blocks():
            hidden = block(hidden)

        last = visual.transformer.resblocks[-1]
        normed = last.ln_1(hidden)
        whole = hidden[:, :1] + last.attn(normed[:, :1], k_x=normed, v_x=normed)
        whole = whole + last.mlp(last.ln_2(whole))
        weight, bias = last.attn.in_proj_weight.chunk(3)[2], last.attn.in_proj_bias.chunk(3)[2]
        dense = last.attn.out_proj(F.linear(normed[:, 1:], weight, bias))
        return visual.ln_post(dense) @ visual.proj, visual.ln_post(whole) @ visual.proj
