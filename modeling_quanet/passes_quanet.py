"""Runs the model on tiles of photos: in batches on a GPU, and encoding none of them twice."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import batched
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torch.utils._pytree import tree_map, tree_map_only
from tqdm.auto import tqdm

from .detections_quanet import Detections
from .encoders_quanet import normalized
from .exemplars_quanet import Exemplars, Looks, looks_in
from .grounding_quanet import resample
from .layers_quanet import Decoded
from .processing_quanet import QUANetProcessor
from .prompts_quanet import category_prompt
from .tiles_quanet import Tile, blend

if TYPE_CHECKING:
    from .modeling_quanet import EncodedImage, QUANetModel

BATCH_TOKENS = {"cpu": 1_500, "cuda": 32_000}  # a CPU's batch should fit its cache
KEPT_TOKENS = 10_000  # of one photo, for its next prompt, at about 30 KB each
KEPT_GPU_SHARE = 0.4  # of a GPU's memory: with more in use, no more tiles are kept
QUIET_SECONDS = 4  # work that takes longer shows a progress bar


@dataclass(eq=False)
class EncodedPhoto:
    """A photo, and what the encoders have made of it so far."""

    photo: Image.Image
    first_tiles: list[Tile]  # one, unless the photo is long
    clip_features: Tensor | None = None  # (1, 2D, rows, columns); closer tiles crop these
    tiles: dict[Tile, EncodedImage] = field(default_factory=dict)
    repeats: int | None = None  # how many it holds of whatever repeats in it

    @property
    def grid(self) -> tuple[int, int]:
        return self.first_tiles[0].grid


class Job(NamedTuple):
    photo: EncodedPhoto
    tile: Tile
    exemplars: Exemplars | None = None


class TileResult(NamedTuple):
    maps: Tensor  # (2, H, W) the density, and the objects' spacing in tokens
    candidates: Detections


class Presence(NamedTuple):
    present: bool = True
    chance: float = 1.0
    cosine: float | None = None  # of the name and the whole photo


def candidates_in(decoded: Decoded) -> list[Detections]:
    """Each tile's, in its own tokens."""
    if (objects := decoded.objects) is None:
        return [Detections.none()] * len(decoded.density)
    labels = objects.valid.long() - 1 if decoded.labels is None else decoded.labels
    parts = (each.cpu().numpy() for each in (objects.valid, objects.boxes, objects.scores, labels))
    return [Detections(*columns)[valid] for valid, *columns in zip(*parts, strict=True)]


def joined[T](parts: Sequence[T]) -> T:
    """Tuples of tensors, as one batch."""
    if len(parts) == 1:
        return parts[0]
    return tree_map(lambda *each: torch.cat(each) if torch.is_tensor(each[0]) else each[0], *parts)


def row_of[T](batch: T, row: int) -> T:
    return tree_map_only(Tensor, lambda tensor: tensor[row : row + 1], batch)


class Passes:
    def __init__(self, model: QUANetModel, processor: QUANetProcessor) -> None:
        self.model, self.processor = model, processor

    def embed(
        self, names: Sequence[str], wording: Callable[[str], str] = category_prompt
    ) -> tuple[Tensor, Tensor]:
        """The prompts' tokens (P, L, D), and their mask."""
        tokens = self.processor.prompts(names, wording)
        return self.model.text(**{k: v.to(self.model.device) for k, v in tokens.items()})

    def describe(self, photos: Sequence[EncodedPhoto]) -> None:
        """Give the photos that lack them the image-text model's features."""
        if self.model.clip_image is None:
            return
        new = [photo for photo in photos if photo.clip_features is None]
        parts: dict[EncodedPhoto, dict[Tile, Tensor]] = defaultdict(dict)
        for batch in self._batches([Job(p, tile) for p in new for tile in p.first_tiles]):
            pixels = self._encoded(batch, grounded=False).pixel_values
            features = self.model.clip_image(pixels, self.model.config.clip_tokens)
            features = resample(features, (0, 0, 1, 1), batch[0].tile.shape)
            for job, part in zip(batch, features, strict=True):
                parts[job.photo][job.tile] = part[None]
        for photo, tiles in parts.items():
            photo.clip_features = blend(tiles, 1)

    def presences(
        self, photos: Sequence[EncodedPhoto], names: Sequence[str]
    ) -> dict[EncodedPhoto, Presence]:
        """Whether each photo holds something which one of the names fits."""
        text, tiles = self.embed(names)[0][None, :, 0], defaultdict(list)
        for batch in self._batches([Job(p, tile) for p in photos for tile in p.first_tiles]):
            findings = self.model.search(self._encoded(batch), text.expand(len(batch), -1, -1))
            present, chance = self.model.is_present(findings), self.model.presence(findings)
            if present is None or chance is None or findings.grounding is None:
                return dict.fromkeys(photos, Presence())
            figures = present.any(1), chance.amax(1), findings.grounding.cosine.amax(1)
            for job, row in zip(batch, torch.stack(figures, dim=1).tolist(), strict=True):
                tiles[job.photo].append(row)
        best = {photo: np.max(rows, axis=0).tolist() for photo, rows in tiles.items()}
        return {
            photo: Presence(bool(present) or self._is_from_instrument(photo), chance, cosine)
            for photo, (present, chance, cosine) in best.items()
        }

    def _is_from_instrument(self, photo: EncodedPhoto) -> bool:
        """The image-text model cannot tell what a microscope or a thermal camera shows."""
        settings, grounder = self.processor, self.model.grounder
        if not settings.instruments or grounder is None or photo.clip_features is None:
            return False
        whole = F.normalize(photo.clip_features[0, self.model.text.width :].mean((1, 2)), dim=0)
        instruments = self.embed(settings.instruments, str)[0][:, 0]
        best, everyday = ((each.float() * whole).sum(1) for each in (instruments, grounder.words))
        return bool(best.max() > everyday.topk(3).values.mean() - settings.instrument_margin)

    def looks(self, photo: EncodedPhoto, tiles: Sequence[Tile], boxes: np.ndarray) -> Looks:
        """How the objects in boxes (E, 4) look, each in the tile that holds it best."""
        centres = np.array([tile.centre for tile in tiles])
        homes, parts = np.abs(boxes[:, None, :2] - centres).sum(2).argmin(1), []
        for home in np.unique(homes):
            image = self._encoded([Job(photo, tiles[home])], grounded=False)
            inside = torch.from_numpy(tiles[home].from_photo(boxes[homes == home]))
            parts.append(looks_in(image.looks, inside[None].to(self.model.device), image.grid))
        order = homes.argsort(kind="stable").argsort()
        return Looks(*(torch.cat(each, dim=1)[:, order] for each in zip(*parts, strict=True)))

    def count(
        self, jobs: Sequence[Job], name: str | None, lesson: int | None = None
    ) -> dict[tuple[EncodedPhoto, Tile], TileResult]:
        """What each tile shows of the named thing, of its job's exemplars, or of a lesson."""
        results, prompt = {}, None if name is None else self.embed([name])
        cells = self.model.config.cells_per_token
        bar = tqdm(total=len(jobs), desc="Counting", unit="tile", delay=QUIET_SECONDS, leave=False)
        with bar:
            for batch in self._batches(jobs):
                image = self._encoded(batch, grounded=prompt is not None)
                prompts = prompt and joined([prompt] * len(batch))
                findings = self.model.search(image, prompts and prompts[0][:, :1])
                exemplars = joined([job.exemplars for job in batch])
                decoded = self.model.decode(image, prompts, findings, exemplars, None, lesson)
                spacing = F.interpolate(decoded.log_spacing[:, None], None, cells, "bilinear").exp()
                maps = torch.cat([decoded.density[:, None], spacing], dim=1).cpu()
                for job, own, found in zip(batch, maps, candidates_in(decoded), strict=True):
                    found = replace(found, boxes=job.tile.to_photo(found.boxes))
                    results[job.photo, job.tile] = TileResult(own, found)
                bar.update(len(batch))
        return results

    def _batches(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, ...]]:
        tokens, alike = BATCH_TOKENS.get(self.model.device.type, 1), defaultdict(list)
        for job in jobs:
            alike[job.tile.shape, job.exemplars and job.exemplars.mask.shape].append(job)
        for ((rows, columns), _), group in alike.items():
            yield from batched(group, max(1, tokens // (rows * columns)), strict=False)

    def _encoded(self, batch: Sequence[Job], grounded: bool = True) -> EncodedImage:
        images = {job[:2]: job.photo.tiles.get(job.tile) for job in batch}
        if new := [key for key, image in images.items() if image is None]:
            fresh = self.model.encode_image(self._pixels(new))
            images |= {key: row_of(fresh, row) for row, key in enumerate(new)}
        ready = []
        for (photo, tile), image in images.items():
            assert image is not None
            if grounded and image.evidence is None and photo.clip_features is not None:
                features = resample(photo.clip_features, tile.box, tile.shape)
                image = self.model.described(image, features)
            if tile in photo.tiles or self._has_room(photo):
                photo.tiles[tile] = image
            ready.append(image if grounded else image._replace(evidence=None))
        return joined(ready)

    def _has_room(self, photo: EncodedPhoto) -> bool:
        if (device := self.model.device).type == "cuda":
            total = torch.cuda.get_device_properties(device).total_memory
            if torch.cuda.memory_allocated(device) > KEPT_GPU_SHARE * total:
                return False
        return sum(each.tokens for each in photo.tiles) < KEPT_TOKENS

    def _pixels(self, tiles: Sequence[tuple[EncodedPhoto, Tile]]) -> Tensor:
        def resized(photo: EncodedPhoto, tile: Tile) -> np.ndarray:
            return self.processor.resized(photo.photo, tile.shape, tile.box)

        with ThreadPoolExecutor(8) as pool:  # so that a GPU does not wait for one core
            rgb = np.stack(list(pool.map(resized, *zip(*tiles, strict=True))))
        return normalized(torch.from_numpy(rgb).to(self.model.device).permute(0, 3, 1, 2))
