"""Prepares photos, prompts and labels for `QUANetModel`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image
from torch import Tensor
from transformers import BatchFeature, ProcessorMixin

from .encoders_quanet import normalized
from .hub_quanet import PrivateByDefault
from .modeling_quanet import QUANetModel
from .predictor_quanet import QUANetPredictor
from .prompts_quanet import category_prompt, quantity_prompts
from .targets_quanet import owner_map, spacing_of, target_maps

LONGEST_SIDE = 16  # times the short side's setting; a longer strip is shrunk further


class QUANetProcessor(PrivateByDefault, ProcessorMixin):
    """Resizes a photo to whole tokens and wraps a prompt in the paper's template.

    Sides are in tokens of `patch_size` pixels. The first pass sees the photo with `short_side`
    tokens on its short side. The predictor cuts anything longer than `tile_side` into tiles, and
    zooms in where objects have less than `min_spacing` tokens each. With 0 it neither zooms nor
    reads whole objects off the map. It does not zoom into a count of up to `zoom_above`.
    """

    tokenizer: Any
    default_prompt = ""
    locates = True

    def __init__(
        self,
        tokenizer: Any,
        patch_size: int = 14,
        cells_per_token: int = 4,
        short_side: int = 24,
        tile_side: int = 40,
        tile_overlap: int = 4,
        min_spacing: float = 1.2,
        target_blur: float = 0.16,
        zoom_above: float = 0,
    ) -> None:
        super().__init__(tokenizer)
        self.patch_size = patch_size
        self.cells_per_token = cells_per_token
        self.short_side = short_side
        self.tile_side = tile_side
        self.tile_overlap = tile_overlap
        self.min_spacing = min_spacing
        self.target_blur = target_blur
        self.zoom_above = zoom_above

    def __call__(  # type: ignore[override]
        self,
        images: Image.Image | Sequence[Image.Image],
        text: str | Sequence[str],
        points: Sequence[ArrayLike] | None = None,
        return_tensors: str = "pt",
    ) -> BatchFeature:
        """Prepare photos with one prompt each, or one for all. A batch shares its mean shape.

        `points` holds an (N, 2) array of x, y in pixels for each photo, and adds `labels`.
        """
        if return_tensors != "pt":
            raise ValueError('QUANetProcessor returns PyTorch tensors only: return_tensors="pt".')
        photos = [images] if isinstance(images, Image.Image) else list(images)
        texts = [text] * len(photos) if isinstance(text, str) else list(text)
        if len(texts) != len(photos):
            raise ValueError(f"Got {len(photos)} photos but {len(texts)} prompts.")
        grid = self.grid_for(float(np.exp(np.mean([np.log(p.width / p.height) for p in photos]))))
        data: dict[str, Any] = self.prompts(texts)
        data["pixel_values"] = torch.stack([self.pixels(photo, grid) for photo in photos])
        if points is not None:
            marks = [
                np.asarray(xy, np.float32).reshape(-1, 2) / photo.size * grid[::-1]
                for photo, xy in zip(photos, points, strict=True)
            ]
            sizes = [np.full(len(xy), min(grid) / 4) for xy in marks]
            data["labels"] = self.labels(texts, [len(xy) for xy in marks], marks, sizes, grid)
        return BatchFeature(data)

    def predictor(self, model: QUANetModel, photos: Sequence[Image.Image]) -> QUANetPredictor:
        """Encode RGB photos once, to count any number of prompts in them with zooming."""
        return QUANetPredictor(model, self, photos)

    def check_prompts(
        self, model: QUANetModel, texts: Sequence[str], exclude: Sequence[str]
    ) -> None:
        """Raise ValueError, naming the cause, if the model cannot take these."""
        self.prompts([*texts, *exclude])
        if both := set(map(category_prompt, texts)) & set(map(category_prompt, exclude)):
            raise ValueError(
                f'"{both.pop().removeprefix("a photo of ")}" is both counted and excluded.'
            )
        if exclude and (model.grounder is None or not model.config.grounding_weight):
            raise ValueError("This model cannot exclude things: it was trained without grounding.")

    def grid_for(self, aspect: float) -> tuple[int, int]:
        """Rows and columns of the first pass over a photo whose width over height is `aspect`."""
        ratio = max(aspect, 1 / aspect)
        long = min(ratio, LONGEST_SIDE) * self.short_side
        sides = max(1, round(long / ratio)), round(long)
        return sides if aspect >= 1 else sides[::-1]

    def pixels(self, photo: Image.Image, grid: tuple[int, int]) -> Tensor:
        """The whole photo on `grid`, normalised, as (3, H, W)."""
        return self.normalize(self.resized(photo, grid, (0, 0, 1, 1)))

    def resized(
        self, photo: Image.Image, grid: tuple[int, int], box: tuple[float, ...]
    ) -> np.ndarray:
        """Resize `box` (left, top, right, bottom, each 0 to 1) to `grid`, as 8-bit (H, W, 3)."""
        left, top, right, bottom = np.multiply(box, photo.size * 2)
        size = grid[1] * self.patch_size, grid[0] * self.patch_size
        photo = photo if photo.mode == "RGB" else photo.convert("RGB")
        resized = photo.resize(size, Image.Resampling.BICUBIC, (left, top, right, bottom), 3.0)
        return np.array(resized)

    @staticmethod
    def normalize(rgb: np.ndarray) -> Tensor:
        """Map (H, W, 3) values of 0 to 255 to DINOv2's input range, as (3, H, W)."""
        return normalized(torch.from_numpy(rgb).permute(2, 0, 1))

    def prompts(self, texts: Sequence[str]) -> dict[str, Tensor]:
        """Token ids and mask (B, L) of the category prompts."""
        return self._tokenize([category_prompt(text) for text in texts])

    def labels(
        self,
        texts: Sequence[str],
        counts: Sequence[int],
        points: Sequence[np.ndarray],
        sizes: Sequence[np.ndarray],
        grid: tuple[int, int],
    ) -> dict[str, Tensor]:
        """The `labels` of a batch. Points and sizes are in tokens, and empty for a bare count."""
        cells = self.cells_per_token
        marks = [(xy, spacing_of(xy, size)) for xy, size in zip(points, sizes, strict=True)]
        maps = [
            target_maps(torch.tensor(xy).float(), torch.tensor(room), grid, cells, self.target_blur)
            for xy, room in marks
        ]
        prompts, factual = zip(*map(quantity_prompts, texts, counts, strict=True), strict=True)
        return {
            "density": torch.stack([density for density, _ in maps]),
            "log_spacing": torch.stack([spacing for _, spacing in maps]),
            "owners": torch.stack([owner_map(xy, room, grid, cells) for xy, room in marks]),
            "count": torch.tensor(counts, dtype=torch.float),
            "located": torch.tensor([len(xy) == n for xy, n in zip(points, counts, strict=True)]),
            "factual": torch.tensor(factual),
            **self.prompt_sets("quantity", prompts),
        }

    def prompt_sets(self, kind: str, prompts: Sequence[Sequence[str]]) -> dict[str, Tensor]:
        """Tokenize P whole prompts for each photo as `{kind}_input_ids` and its mask (B, P, L)."""
        tokens = self._tokenize([prompt for row in prompts for prompt in row])
        return {f"{kind}_{name}": t.unflatten(0, (len(prompts), -1)) for name, t in tokens.items()}

    def _tokenize(self, prompts: list[str]) -> dict[str, Tensor]:
        tokens = self.tokenizer(prompts, padding=True, return_tensors="pt", verbose=False)
        if (length := tokens.input_ids.shape[1]) > (limit := self.tokenizer.model_max_length):
            raise ValueError(
                f"The prompt is too long: {length} tokens, and the model reads {limit}. "
                "Name the thing in a few words."
            )
        return {"input_ids": tokens.input_ids, "attention_mask": tokens.attention_mask}
