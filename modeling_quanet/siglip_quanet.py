"""The two towers of SigLIP 2, which reads many languages."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import SiglipTextConfig, SiglipTextModel, SiglipVisionConfig, SiglipVisionModel

from .encoders_quanet import PatchEncoder, PromptEncoder


def siglip_towers(settings: dict[str, dict]) -> tuple[PromptEncoder, PatchEncoder]:
    return (
        SiglipText(SiglipTextConfig(**settings["text_config"])),
        SiglipImage(SiglipVisionConfig(**settings["vision_config"])),
    )


class SiglipText(PromptEncoder):
    def __init__(self, config: SiglipTextConfig) -> None:
        super().__init__()
        self.backbone = SiglipTextModel(config)
        self.width = self.backbone.head.out_features

    def embed_text(self, input_ids: Tensor, lengths: Tensor) -> Tensor:
        """SigLIP was trained on prompts padded with zeros to its full length, and with no mask."""
        padding = self.backbone.config.max_position_embeddings - input_ids.shape[1]
        return F.normalize(self.backbone(F.pad(input_ids, (0, padding))).pooler_output.float())


class SiglipImage(PatchEncoder):
    """A patch's embedding is what the pooling head gives when it attends to that patch alone."""

    def __init__(self, config: SiglipVisionConfig) -> None:
        super().__init__()
        self.backbone = SiglipVisionModel(config)
        self.patch_size = self.backbone.embeddings.patch_embedding.stride[0]

    def blocks(self) -> list[nn.Module]:
        return list(self.backbone.encoder.layers)

    def embed(self, rgb: Tensor) -> tuple[Tensor, Tensor]:
        embeddings, head = self.backbone.embeddings, self.backbone.head
        learned = embeddings.position_embedding.weight
        patches = embeddings.patch_embedding((2 * rgb - 1).to(learned.dtype))
        positions = learned.T.reshape(1, -1, *[math.isqrt(len(learned))] * 2)
        positions = F.interpolate(positions.float(), patches.shape[2:], mode="bicubic")
        hidden = (patches + positions.to(learned.dtype)).flatten(2).mT.contiguous()
        for block in self.blocks():
            hidden = block(hidden, attention_mask=None)
        hidden = self.backbone.post_layernorm(hidden)

        attention = head.attention
        weights, biases = attention.in_proj_weight.chunk(3), attention.in_proj_bias.chunk(3)
        query = F.linear(head.probe, weights[0], biases[0]).view(attention.num_heads, 1, -1)
        # The one query goes through the keys' weights, which spares a key for each patch.
        probes = (query @ weights[1].unflatten(0, (attention.num_heads, -1)))[:, 0]
        shares = (hidden @ probes.T / math.sqrt(attention.head_dim)).softmax(1)
        values = F.linear(hidden, weights[2], biases[2])
        pooled = (shares[..., None] * values.unflatten(2, (attention.num_heads, -1))).sum(1)
        mixed = attention.out_proj(torch.cat([values, pooled.flatten(1)[:, None]], dim=1))
        mixed = (mixed + head.mlp(head.layernorm(mixed))).to(learned.dtype)
        return mixed[:, :-1], mixed[:, -1:]
