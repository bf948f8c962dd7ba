"""The interaction blocks and the Dual-stream Adaptive Counting decoder (sections 3.2 and 3.3)."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .configuration_quanet import QUANetConfig


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, outputs))


class Attention(nn.Module):
    """Multi-head attention of tokens (B, N, C) to a context (B, M, C') with a mask (B, M)."""

    def __init__(self, width: int, heads: int, context_width: int | None = None) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(context_width or width, 2 * width)
        self.output = nn.Linear(width, width)

    def forward(self, tokens: Tensor, context: Tensor, mask: Tensor | None = None) -> Tensor:
        query, key, value = (
            part.unflatten(2, (self.heads, -1)).transpose(1, 2)
            for part in (self.query(tokens), *self.key_value(context).chunk(2, dim=2))
        )
        mask = None if mask is None else mask[:, None, None]
        mixed = F.scaled_dot_product_attention(query, key, value, mask)
        return self.output(mixed.transpose(1, 2).flatten(2))


class TransformerBlock(nn.Module):
    """Self-attention and an MLP."""

    def __init__(self, width: int, heads: int, mlp_ratio: int) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(width)
        self.attention = Attention(width, heads)
        self.mlp = nn.Sequential(nn.LayerNorm(width), *mlp(width, mlp_ratio * width, width))

    def attend(self, tokens: Tensor) -> Tensor:
        normed = self.attention_norm(tokens)
        return tokens + self.attention(normed, normed)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = self.attend(tokens)
        return tokens + self.mlp(tokens)


class InteractionBlock(nn.Module):
    """A Transformer block in which the photo's tokens also attend to the category feature."""

    def __init__(self, width: int, heads: int, mlp_ratio: int) -> None:
        super().__init__()
        self.block = TransformerBlock(width, heads, mlp_ratio)
        self.cross_norm = nn.LayerNorm(width)
        self.cross_attention = Attention(width, heads)

    def forward(self, tokens: Tensor, category: Tensor, mask: Tensor) -> Tensor:
        tokens = self.block.attend(tokens)
        tokens = tokens + self.cross_attention(self.cross_norm(tokens), category, mask)
        return tokens + self.block.mlp(tokens)


class T2CAdapter(nn.Module):
    """Adds F_CA + F_CE to a CNN map (B, C, H, W), from the Transformer stream's (B, N, C')."""

    def __init__(self, config: QUANetConfig, channels: int) -> None:
        super().__init__()
        width = config.hidden_size
        self.attention = self.excitation = None
        if config.use_t2c_attention:
            self.attention = Attention(channels, max(1, channels // 64), width)
            self.mlp = nn.Sequential(nn.LayerNorm(channels), *mlp(channels, channels, channels))
        if config.use_t2c_excitation:
            self.excitation = mlp(width, max(1, width // config.excitation_reduction), channels)

    def forward(self, local: Tensor, tokens: Tensor) -> Tensor:
        adapted = local
        if self.attention is not None:
            queries = local.flatten(2).mT
            attended = self.mlp(queries + self.attention(queries, tokens))
            adapted = adapted + attended.mT.reshape_as(local)
        if self.excitation is not None:
            adapted = adapted + local * self.excitation(tokens.mean(1)).sigmoid()[..., None, None]
        return adapted


class DensityProjection(nn.Conv2d):
    """The 1 x 1 convolution that ends a stream."""


class CNNStream(nn.Module):
    """Two convolutional levels with a twofold upsampling between them."""

    def __init__(self, config: QUANetConfig) -> None:
        super().__init__()
        first, second = config.cnn_channels
        self.levels = nn.ModuleList(
            nn.Sequential(nn.Conv2d(i, o, 3, padding=1), nn.GroupNorm(8, o), nn.GELU())
            for i, o in ((config.hidden_size, first), (first, second))
        )
        self.adapters = nn.ModuleList(
            T2CAdapter(config, channels)
            for channels in config.cnn_channels
            if config.use_transformer_stream
        )
        self.detail = None
        if detail := config.detail_channels:
            # Edges finer than a token, which tell touching and tiny objects apart.
            self.detail = nn.Sequential(
                nn.Conv2d(3, detail, 4, stride=2, padding=1),
                nn.GELU(),
                nn.Conv2d(detail, 2 * detail, 4, stride=2, padding=1),
                nn.GELU(),
                nn.Conv2d(2 * detail, first, 1),
            )
        factor = config.cells_per_token // 2
        self.head = nn.Sequential(DensityProjection(second, factor**2, 1), nn.PixelShuffle(factor))

    def forward(
        self, features: Tensor, transformer_levels: list[Tensor], pixels: Tensor
    ) -> tuple[Tensor, Tensor]:
        for index, level in enumerate(self.levels):
            if index:
                features = F.interpolate(features, scale_factor=2, mode="bilinear")
                if self.detail is not None:
                    size = [4 * side for side in features.shape[-2:]]
                    small = F.interpolate(pixels.float(), size, mode="bilinear", antialias=True)
                    features = features + self.detail(small.to(features.dtype))
            features = level(features)
            if self.adapters:
                features = self.adapters[index](features, transformer_levels[index])
        return self.head(features), features


class TransformerStream(nn.Module):
    """Two Transformer blocks, and a linear map from each token to its cells of the map."""

    def __init__(self, config: QUANetConfig) -> None:
        super().__init__()
        width, cells = config.hidden_size, config.cells_per_token
        self.levels = nn.ModuleList(
            TransformerBlock(width, config.decoder_heads, config.mlp_ratio) for _ in range(2)
        )
        self.norm = nn.LayerNorm(width)
        self.head = nn.Sequential(DensityProjection(width, cells**2, 1), nn.PixelShuffle(cells))

    def forward(self, tokens: Tensor, grid: tuple[int, int]) -> tuple[Tensor, list[Tensor]]:
        levels = []
        for level in self.levels:
            tokens = level(tokens)
            levels.append(self.norm(tokens))
        return self.head(levels[-1].mT.unflatten(2, grid)), levels


class DensityMaps(NamedTuple):
    fused: Tensor  # (B, H, W) objects a cell
    streams: list[Tensor]  # each stream's own map, the CNN's first
    features: Tensor | None  # (B, C, 2 * rows, 2 * columns) the CNN stream's last level


class DACDecoder(nn.Module):
    """Turns the category-prompted feature F_V into a density map."""

    def __init__(self, config: QUANetConfig) -> None:
        super().__init__()
        self.scale, self.positive = config.density_scale, config.positive_density
        self.cnn = CNNStream(config) if config.use_cnn_stream else None
        self.transformer = TransformerStream(config) if config.use_transformer_stream else None
        both = config.use_cnn_stream and config.use_transformer_stream
        self.gate = nn.Linear(config.hidden_size, 2) if both and config.use_gate else None
        # A new model starts at about ten objects a photo, whatever the map's resolution.
        self.offset = -2 * math.log(config.cells_per_token)

    def forward(self, tokens: Tensor, grid: tuple[int, int], pixels: Tensor) -> DensityMaps:
        features = None
        logits: list[Tensor] = []
        levels: list[Tensor] = []
        if self.transformer is not None:
            output, levels = self.transformer(tokens, grid)
            logits.append(output)
        if self.cnn is not None:
            output, features = self.cnn(tokens.mT.unflatten(2, grid), levels, pixels)
            logits.insert(0, output)
        streams = torch.cat(logits, dim=1).float()
        streams = (F.softplus(streams + self.offset) if self.positive else streams) / self.scale
        if self.gate is None:
            return DensityMaps(streams.mean(1), list(streams.unbind(1)), features)
        weights = self.gate(tokens.mean(1)).float().softmax(1)
        fused = (streams * weights[..., None, None]).sum(1)
        return DensityMaps(fused, list(streams.unbind(1)), features)
