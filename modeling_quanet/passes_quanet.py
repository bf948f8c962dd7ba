"""Runs the model on tiles of photos: in batches on a GPU, and encoding none of them twice."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from .encoders_quanet import normalized
from .grounding_quanet import resample
from .modeling_quanet import EncodedImage, Findings, QUANetModel
from .tiles_quanet import Tile, blend

BATCH_TOKENS = {"cpu": 1_500, "cuda": 32_000}  # a CPU's batch should fit its cache
KEPT_BATCHES = 10  # encodings kept for the next prompt, at about 20 KB a token


@dataclass(eq=False)
class Look:
    """A photo at the scale at which CLIP sees it, as one panel or, if it is long, several."""

    photo: Image.Image
    panels: list[Tile]
    clip_features: Tensor | None = None  # closer passes crop these, with no new pass of CLIP


Job = tuple[Look, Tile]


@dataclass(frozen=True)
class Query:
    text: Tensor  # (1, L, D) the prompt's tokens
    mask: Tensor  # (1, L)
    sought: Tensor  # (1, P, D) the prompt, then the things to leave out


class Sighting(NamedTuple):
    """What the first pass makes of one panel."""

    maps: Tensor  # as from `Passes.closer`
    presence: Tensor  # () the probability that it holds the prompt
    kept: Tensor  # (H, W) the share of the density that is not excluded


def side_by_side(work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """`work` on each item, on several threads, so that a GPU does not wait for one core."""
    if len(items) < 2:
        return [work(item) for item in items]
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(work, items))


class Passes:
    def __init__(self, model: QUANetModel, processor: Any) -> None:
        self.model, self.processor = model, processor
        self.encoded: dict[tuple[Job, ...], EncodedImage] = {}

    def query(self, prompt: str, exclude: Sequence[str]) -> Query:
        tokens = self.processor.prompts([prompt, *exclude])
        text, mask = self.model.text(**{k: v.to(self.model.device) for k, v in tokens.items()})
        return Query(text[:1], mask[:1], text[None, :, 0])

    def describe(self, looks: Sequence[Look]) -> None:
        """Give each look CLIP's features, and encode its panels from the same pixels."""
        batches = list(self._batches((look, panel) for look in looks for panel in look.panels))
        parts: dict[Look, dict[Tile, Tensor]] = defaultdict(dict)
        for batch in batches if self.model.grounder is not None else []:
            pixels = self._pixels(batch)
            features = self.model.text.embed_image(pixels)
            features = resample(features, (0, 0, 1, 1), batch[0][1].shape)
            if len(self.encoded) < KEPT_BATCHES:
                self.encoded[batch] = self.model.encode_image(pixels, features)
            for (look, panel), part in zip(batch, features, strict=True):
                parts[look][panel] = part[None]
        for look, panels in parts.items():
            look.clip_features = blend(panels, 1)

    def first(self, looks: Sequence[Look], query: Query) -> dict[Job, Sighting]:
        """What each panel of the looks shows."""
        results: dict[Job, Sighting] = {}
        for batch in self._batches((look, panel) for look in looks for panel in look.panels):
            image = self._encode(batch)
            findings = self.model.search(image, query.sought.expand(len(batch), -1, -1))
            presence, kept = (each.cpu() for each in self._judged(image, findings, query))
            maps = torch.zeros(len(batch), 2, *kept.shape[1:])
            if self.model.confidence(presence).any():  # an absent prompt skips the decoder
                maps = self._decode(image, findings, query)
            results.update(
                zip(batch, map(Sighting, maps, presence, kept, strict=True), strict=True)
            )
        return results

    def closer(self, jobs: Iterable[Job], query: Query) -> dict[Job, Tensor]:
        """Each tile's density, and its objects' spacing in tokens, as (2, H, W)."""
        results: dict[Job, Tensor] = {}
        for batch in self._batches(jobs):
            image = self._encode(batch)
            findings = self.model.search(image, query.sought[:, :1].expand(len(batch), -1, -1))
            results.update(zip(batch, self._decode(image, findings, query), strict=True))
        return results

    def _judged(
        self, image: EncodedImage, findings: Findings, query: Query
    ) -> tuple[Tensor, Tensor]:
        """A batch's `presence` and `kept`, as in `Sighting`."""
        kept = torch.ones(len(image.tokens), 1, *image.grid, device=image.tokens.device)
        if (presence := self.model.presence(findings)) is None:
            return kept[:, 0, 0, 0], self._cells(kept)
        if query.sought.shape[1] > 1:
            confidence = self.model.confidence(presence[:, 1:, None, None])
            rivals = self.model.outmatched(findings).unflatten(2, image.grid)
            kept = (1 - confidence * rivals).amin(1, keepdim=True)
        return presence[:, 0], self._cells(kept)

    def _decode(self, image: EncodedImage, findings: Findings, query: Query) -> Tensor:
        size = len(image.tokens)
        text, mask = query.text.expand(size, -1, -1), query.mask.expand(size, -1)
        decoded = self.model.decode(image, text, mask, findings)
        spacing = self._cells(decoded.log_spacing[:, None]).exp()
        return torch.stack([decoded.density, spacing], dim=1).cpu()

    def _cells(self, maps: Tensor) -> Tensor:
        cells = self.model.config.cells_per_token
        return F.interpolate(maps, scale_factor=cells, mode="bilinear")[:, 0]

    def _batches(self, jobs: Iterable[Job]) -> Iterator[tuple[Job, ...]]:
        tokens, shapes = BATCH_TOKENS.get(self.model.device.type, 1), defaultdict(list)
        for job in jobs:
            shapes[job[1].shape].append(job)
        for (rows, columns), alike in shapes.items():
            size = max(1, tokens // (rows * columns))
            yield from (tuple(alike[start : start + size]) for start in range(0, len(alike), size))

    def _pixels(self, batch: tuple[Job, ...]) -> Tensor:
        def resized(job: Job) -> np.ndarray:
            return self.processor.resized(job[0].photo, job[1].shape, job[1].box)

        rgb = torch.from_numpy(np.stack(side_by_side(resized, batch))).to(self.model.device)
        return normalized(rgb.permute(0, 3, 1, 2))

    def _encode(self, batch: tuple[Job, ...]) -> EncodedImage:
        if batch in self.encoded:
            return self.encoded[batch]
        crops = [
            resample(look.clip_features, tile.box, tile.shape)
            for look, tile in batch
            if look.clip_features is not None
        ]
        image = self.model.encode_image(self._pixels(batch), torch.cat(crops) if crops else None)
        if len(self.encoded) < KEPT_BATCHES:
            self.encoded[batch] = image
        return image
