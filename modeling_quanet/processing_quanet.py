"""Prepares photos, prompts and labels for `QUANetModel`."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import BatchFeature, PreTrainedTokenizerBase, ProcessorMixin

from .encoders_quanet import normalized
from .hub_quanet import PrivateByDefault
from .prompts_quanet import category_prompt, quantity_prompts
from .targets_quanet import owner_map, spacing_of, target_maps

GUESSED = 0.3  # the trust in a size that no drawn box gave
LONGEST_SIDE = 16  # times the short side's setting; a longer strip is shrunk further


class QUANetProcessor(PrivateByDefault, ProcessorMixin):
    """Resizes a photo to whole tokens and wraps a prompt in the paper's template.

    It also holds the predictor's settings, so that they are saved with the weights that they were
    chosen for. Lengths are in tokens of `patch_size` pixels.

    - The first pass has `short_side` tokens on the photo's short side, and cuts anything longer
      than `tile_side` into tiles.
    - The predictor zooms in if `small_share` of the objects, held between the numbers in
      `few_small`, have a spacing under `min_spacing`. It aims at `zoomed_spacing`. It does not zoom
      into a count of up to `zoom_above`, beyond `max_enlargement` of the photo's own pixels, or
      past `max_tokens` for one prompt.
    - The surest `own_examples` objects that score over `own_score` are examples for each further
      pass. If they are smaller than `own_below`, the first pass is repeated with them.
    - A count of under the first of `few_and_many` starts anew at twice the scale if one tile there
      holds the second. Its surest object must be over `large_side`, and a part of that must fit the
      name as well as the whole does, to within `part_slack` as a cosine.
    - Objects with a spacing under `crowd_spacing` are counted by their density. The rest are
      counted by their scores, of which `score_range` gives those that are worth none and one.
    - A colour that was asked for counts as `asked_lead` nearer than those that were not.
    - Any name is present in a picture that one of the `instruments` describes as well as everyday
      words do, to within `instrument_margin` as a cosine.
    - The `calibrator` gives each count its range and its doubt.
    """

    tokenizer: PreTrainedTokenizerBase

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        patch_size: int = 14,
        cells_per_token: int = 4,
        short_side: int = 24,
        tile_side: int = 40,
        tile_overlap: int = 4,
        min_spacing: float = 1.2,
        target_blur: float = 0.16,
        zoom_above: float = 0,
        zoomed_spacing: float = 1.5,
        small_share: float = 0.4,
        few_small: Sequence[float] = (4, 30),
        max_enlargement: float = 4.0,
        max_tokens: int = 50_000,
        crowd_spacing: float = 0.5,
        score_range: Sequence[float] = (0.15, 0.6),
        asked_lead: float = 0.1,
        own_examples: int = 3,
        own_score: float = 0.4,
        own_below: float = 1.5,
        few_and_many: Sequence[float] = (16, 32),
        large_side: float = 4.0,
        part_slack: float = 0.01,
        instruments: Sequence[str] = (),
        instrument_margin: float = 0.015,
        calibrator: dict | None = None,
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
        self.zoomed_spacing = zoomed_spacing
        self.small_share = small_share
        self.few_small = few_small
        self.max_enlargement = max_enlargement
        self.max_tokens = max_tokens
        self.crowd_spacing = crowd_spacing
        self.score_range = score_range
        self.asked_lead = asked_lead
        self.own_examples = own_examples
        self.own_score = own_score
        self.own_below = own_below
        self.few_and_many = few_and_many
        self.large_side = large_side
        self.part_slack = part_slack
        self.instruments = instruments
        self.instrument_margin = instrument_margin
        self.calibrator = calibrator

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
        data: dict[str, Tensor | dict[str, Tensor]] = {**self.prompts(texts)}
        data["pixel_values"] = torch.stack([self.pixels(photo, grid) for photo in photos])
        if points is not None:
            marks = [
                np.asarray(xy, np.float32).reshape(-1, 2) / photo.size * grid[::-1]
                for photo, xy in zip(photos, points, strict=True)
            ]
            sizes = [spacing_of(xy, np.full(len(xy), min(grid) / 4)) for xy in marks]
            boxes = [
                np.column_stack([xy, size, size, np.full(len(xy), GUESSED)])
                for xy, size in zip(marks, sizes, strict=True)
            ]
            data["labels"] = self.labels(texts, [len(xy) for xy in marks], boxes, grid)
        return BatchFeature(data)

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
        if photo.mode.startswith(("I", "F")):  # which `convert` would clip to black or white
            raise ValueError("This photo has over 8 bits. Pass `counter.open(photo).image`.")
        photo = photo if photo.mode == "RGB" else photo.convert("RGB")
        resized = photo.resize(size, Image.Resampling.BICUBIC, (left, top, right, bottom), 3.0)
        return np.array(resized)

    @staticmethod
    def normalize(rgb: np.ndarray) -> Tensor:
        """Map (H, W, 3) values of 0 to 255 to DINOv2's input range, as (3, H, W)."""
        return normalized(torch.from_numpy(rgb).permute(2, 0, 1))

    def prompts(
        self, texts: Sequence[str], wording: Callable[[str], str] = category_prompt
    ) -> dict[str, Tensor]:
        """Token ids and mask (B, L) of the category prompts."""
        return self._tokenize([wording(text) for text in texts])

    def labels(
        self,
        texts: Sequence[str],
        counts: Sequence[int],
        boxes: Sequence[np.ndarray],
        grid: tuple[int, int],
    ) -> dict[str, Tensor]:
        """The `labels` of a batch.

        Each photo's `boxes` are rows of x, y, width and height in tokens, and the trust in that
        size from 0 to 1. A bare count has none.
        """
        cells = self.cells_per_token
        marks = [(b[:, :2], spacing_of(b[:, :2], np.sqrt(b[:, 2] * b[:, 3]))) for b in boxes]
        padded = pad_sequence([torch.tensor(each).float() for each in boxes], batch_first=True)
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
            "located": torch.tensor([len(b) == n for b, n in zip(boxes, counts, strict=True)]),
            "boxes": padded[..., :4],
            "trust": padded[..., 4],
            "factual": torch.tensor(factual),
            **self.prompt_sets("quantity", prompts),
        }

    def prompt_sets(self, kind: str, prompts: Sequence[Sequence[str]]) -> dict[str, Tensor]:
        """Tokenize P whole prompts for each photo as `{kind}_input_ids` and its mask (B, P, L)."""
        tokens = self._tokenize([prompt for row in prompts for prompt in row])
        return {f"{kind}_{name}": t.unflatten(0, (len(prompts), -1)) for name, t in tokens.items()}

    def _tokenize(self, prompts: list[str]) -> dict[str, Tensor]:
        tokens = self.tokenizer(
            prompts, padding=True, return_attention_mask=True, return_tensors="pt", verbose=False
        )
        if (length := tokens.input_ids.shape[1]) > (limit := self.tokenizer.model_max_length):
            raise ValueError(
                f"The prompt is too long: {length} tokens, and the model reads {limit}. "
                "Name the thing in a few words."
            )
        return {"input_ids": tokens.input_ids, "attention_mask": tokens.attention_mask}
