"""DE-CLIP's trained part: deep prompts, and the module that fuses them (section 3.5)."""

import torch
from torch import Tensor, nn

from .configuration_declip import DECLIPConfig


class CollaborativeFusion(nn.Module):
    """Equations 6 and 7. One narrow module serves both sides and every layer."""

    def __init__(self, config: DECLIPConfig, widths: tuple[int, int]) -> None:
        super().__init__()
        size, heads = config.fusion_size, config.fusion_heads
        self.crosses = config.residual == "other"
        self.narrow = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, size)) for width in widths
        )
        self.self_attention = nn.MultiheadAttention(size, heads, batch_first=True)
        self.cross_attention = nn.MultiheadAttention(size, heads, batch_first=True)
        self.norm = nn.LayerNorm(size)
        self.feed_forward = nn.Sequential(
            nn.Linear(size, 2 * size), nn.GELU(), nn.Linear(2 * size, size)
        )
        self.linear = nn.ModuleList(nn.Linear(size, width) for width in widths)

    def forward(self, text: Tensor, image: Tensor) -> tuple[Tensor, Tensor]:
        """Map prompts T and V, each (layers, length, its width), to the prompts for those layers.

        T and V differ in width, so one is added to the other only while both are narrow.
        """
        own = torch.cat([self.narrow[0](text), self.narrow[1](image)])
        other = own.roll(len(text), 0)
        attended = (
            self.self_attention(own, own, own)[0] + self.cross_attention(own, other, other)[0]
        )
        fused = self.norm(own + attended)
        fused = fused + self.feed_forward(fused)
        fused_text, fused_image = (fused + other if self.crosses else fused).chunk(2)
        wide = self.linear[0](fused_text), self.linear[1](fused_image)
        return wide if self.crosses else (text + wide[0], image + wide[1])


class DeepPrompts(nn.Module):
    """The tokens that each of the first layers of the two encoders is given."""

    def __init__(self, config: DECLIPConfig, widths: tuple[int, int]) -> None:
        super().__init__()
        self.text, self.image = (
            nn.Parameter(torch.empty(config.prompt_depth, config.prompt_length, width))
            if config.prompts in (side, "fused", "separate")
            else None
            for side, width in zip(("text", "image"), widths, strict=True)
        )
        fused = config.prompts == "fused" and config.prompt_depth > 1
        self.fusion = CollaborativeFusion(config, widths) if fused else None

    def forward(self) -> tuple[Tensor | None, Tensor | None]:
        """Text and image prompts (depth, length, width). The first layer's stay unfused."""
        if self.fusion is None or self.text is None or self.image is None:
            return self.text, self.image
        text, image = (
            torch.cat([raw[:1], fused])
            for raw, fused in zip(
                (self.text, self.image), self.fusion(self.text[1:], self.image[1:]), strict=True
            )
        )
        return text, image
