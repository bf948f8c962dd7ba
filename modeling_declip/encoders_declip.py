"""open_clip's two encoders, run with deep prompts (equations 4 and 5)."""

import math
from collections.abc import Iterable

import torch
import torch.nn.functional as F
from open_clip import CLIP
from torch import Tensor, nn


def run_prompted(
    blocks: Iterable[nn.Module], hidden: Tensor, prompts: Tensor | None, causal: bool
) -> Tensor:
    """Run (B, L, C) through the blocks, with prompts (depth, length, C) after the first token.

    Up to `depth`, each layer's outputs at the prompts' places are discarded for fresh prompts.
    """
    length = 0 if prompts is None else prompts.shape[1]
    total = hidden.shape[1] + length
    mask = hidden.new_full((total, total), -math.inf).triu(1) if causal else None
    for layer, block in enumerate(blocks):
        if prompts is not None and layer < len(prompts):
            fresh = prompts[layer].to(hidden.dtype).expand(len(hidden), -1, -1)
            hidden = torch.cat([hidden[:, :1], fresh, hidden[:, 1 + length * bool(layer) :]], dim=1)
        hidden = block(hidden, attn_mask=mask)
    return torch.cat([hidden[:, :1], hidden[:, 1 + length :]], dim=1)


def embed_text(clip: CLIP, input_ids: Tensor, prompts: Tensor | None = None) -> Tensor:
    """Equation 4: unit-length embeddings (B, D) of zero-padded token ids (B, L)."""
    hidden = clip.token_embedding(input_ids) + clip.positional_embedding[: input_ids.shape[1]]
    hidden = run_prompted(clip.transformer.resblocks, hidden, prompts, causal=True)
    last = hidden[torch.arange(len(hidden), device=hidden.device), input_ids.argmax(1)]
    return F.normalize((clip.ln_final(last) @ clip.text_projection).float(), dim=-1)


def embed_tiles(clip: CLIP, tiles: Tensor, prompts: Tensor | None = None) -> Tensor:
    """Equation 5: unit-length embeddings (B, 1 + patches, D), the whole tile's first."""
    visual = clip.visual
    patches = visual.conv1(tiles).flatten(2).mT
    first = visual.class_embedding.expand(len(tiles), 1, -1)
    hidden = visual.ln_pre(torch.cat([first, patches], dim=1) + visual.positional_embedding)
    hidden = run_prompted(visual.transformer.resblocks, hidden, prompts, causal=False)
    return F.normalize((visual.ln_post(hidden) @ visual.proj).float(), dim=-1)
