"""Draws crowd views of any density from the people that a detector found in unlabelled photos."""

import math
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
from datasets import Dataset
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image

from subitize.data.schema import Floats, floats
from subitize.training.camera import photographed
from subitize.training.settings import ViewSettings
from subitize.training.sprites import paste, prepared
from subitize.training.thinning import thinned

from .detections import Detections, reduced

KEPT_PHOTOS = 256
MOST_PORTRAITS = 4000
PORTRAIT_BOX = -1.25, -0.7, 1.25, 2.7  # about a head's centre, in its widths
LEAST_FACE = 0.25  # share of a head that must show for it to count
HEAD_WIDTHS = 4.0, 22.0  # pixels of a view, in mosaics and composed crowds


@dataclass(frozen=True)
class Crowd:
    """A square picture with its heads, which are complete only where it is `known`."""

    pixels: np.ndarray  # (side, side, 3) of 8 bits
    heads: Floats  # (N, 3) x, y, width
    known: NDArray[np.bool_]


class CrowdSampler:
    def __init__(self, photos: Dataset, found: list[Detections], settings: ViewSettings) -> None:
        self.photos, self.found, self.settings = photos, found, settings
        self.photo = lru_cache(KEPT_PHOTOS)(self._photo)
        people, unsure = np.array([(len(each.heads), len(each.unsure)) for each in found]).T
        self.weights = 3 + people.clip(max=200) + 5 * unsure.clip(max=30)
        self.people_weights = people.clip(max=200) ** 1.5
        portraits = [(i, head) for i, each in enumerate(found) for head in each.portraits]
        chosen = sorted(np.random.default_rng(0).permutation(len(portraits))[:MOST_PORTRAITS])
        self.portraits: dict[int, list[Floats]] = {}
        for index, head in (portraits[i] for i in chosen if settings.composed_share):
            self.portraits.setdefault(index, []).append(portrait(self.photo(index), head))

    def __getstate__(self) -> dict[str, object]:  # for workers that are spawned, not forked
        return {name: value for name, value in vars(self).items() if name != "photo"}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, photo=lru_cache(KEPT_PHOTOS)(self._photo))

    def _photo(self, index: int) -> Image.Image:
        return reduced(self.photos[index])

    def draw(self, rng: Generator, side: int) -> Crowd:
        choice, settings = rng.random(), self.settings
        if choice < settings.composed_share and self.portraits:
            crowd = self._composed(rng, side)
        elif choice > 1 - settings.mosaic_share and self.people_weights.any():
            crowd = self._mosaic(rng, side)
        else:
            crowd = self._crop(rng, side)
        pixels = np.asarray(photographed(rng, Image.fromarray(crowd.pixels), grey_share=0.15))
        if rng.random() < 0.5:
            return Crowd(pixels, crowd.heads, crowd.known)
        heads = crowd.heads * [-1, 1, 1] + [side, 0, 0]
        return Crowd(pixels[:, ::-1], floats(heads), crowd.known[:, ::-1])

    def _crop(self, rng: Generator, side: int) -> Crowd:
        index = rng.choice(len(self.found), p=self.weights / self.weights.sum())
        size = floats(self.photo(index).size)
        extent = size.min() * rng.uniform(0.22, 1.1) * rng.lognormal(0, 0.1, 2)
        return self._window(index, rng.random(2) * size, extent, side)

    def _window(self, index: int, centre: Floats, extent: Floats, side: int) -> Crowd:
        photo, found = self.photo(index), self.found[index]
        extent = np.minimum(extent, photo.size)
        corner = (centre - extent / 2).clip(0, photo.size - extent)
        box, scale = (*corner, *np.minimum(corner + extent, photo.size)), side / extent
        heads = (found.heads - [*corner, 0]) * [*scale, scale.mean()]
        known = np.ones((side, side), bool)
        unsure = (found.unsure - np.tile(corner, 2)) * np.tile(scale, 2)
        for left, top, right, bottom in unsure.clip(0, side).round().astype(int):
            known[top:bottom, left:right] = False
        inside = ((heads[:, :2] >= 0) & (heads[:, :2] < side)).all(1)
        pixels = np.asarray(photo.resize((side, side), Image.Resampling.BICUBIC, box, 2.0))
        return Crowd(pixels, floats(heads[inside]), known)

    def _mosaic(self, rng: Generator, side: int) -> Crowd:
        """Shrunken windows on counted people, tiled: a real crowd's look at a far one's density."""
        number = int(rng.choice([n for n in (2, 4, 7, 8) if side % n == 0] or [1]))
        part, width = side // number, log_uniform(rng, *HEAD_WIDTHS)
        photos = rng.choice(
            len(self.found), rng.integers(1, 5), p=self.people_weights / self.people_weights.sum()
        )
        pixels, known = np.empty((side, side, 3), np.uint8), np.empty((side, side), bool)
        heads = []
        for row, column in np.ndindex(number, number):
            index = rng.choice(photos)
            head = rng.choice(self.found[index].heads)
            extent = part * head[2] / width * rng.lognormal(0, 0.1, 2)
            tile = self._window(index, head[:2] + rng.uniform(-0.3, 0.3, 2) * extent, extent, part)
            place = np.s_[row * part : (row + 1) * part, column * part : (column + 1) * part]
            pixels[place], known[place] = tile.pixels, tile.known
            heads.append(tile.heads + floats([column * part, row * part, 0]))
        return Crowd(pixels, np.concatenate(heads), known)

    def _composed(self, rng: Generator, side: int) -> Crowd:
        """Heads and shoulders packed in perspective, nearer ones in front, over a real crop."""
        behind = self._crop(rng, side)
        width = log_uniform(rng, *HEAD_WIDTHS) * 1.3
        places = packed(rng, side, width)
        sources = list(self.portraits)
        sizes = np.array([len(self.portraits[index]) for index in sources]) ** 1.5
        picked = rng.choice(sources, rng.integers(2, 12), p=sizes / sizes.sum())
        pool = [sprite for index in picked for sprite in self.portraits[index]]
        sprites = [
            prepared(pool[i] / np.float32(255), 4.5 * width)[0]
            for i in rng.permutation(len(pool))[:60]
        ]
        canvas, owner = behind.pixels / np.float32(255), np.full((side, side), -1, np.int32)
        gains = floats(
            rng.lognormal(0, 0.05, (len(places), 3)) * rng.lognormal(0, 0.15, (len(places), 1))
        )
        left, top, right, bottom = PORTRAIT_BOX
        shadow = rng.uniform(0, 0.5)
        for index, (x, y, head) in enumerate(places):
            sprite = sprites[rng.integers(len(sprites))][:, :: 1 if index % 2 else -1]
            box = x, y + head * (top + bottom) / 2, head * (right - left), head * (bottom - top)
            paste(
                canvas,
                owner,
                index,
                sprite,
                floats([*box, rng.normal(0, 0.08)]),
                gains[index],
                shadow,
            )
        heads = np.concatenate([places, behind.heads])
        owners = np.r_[np.arange(len(places)), np.full(len(behind.heads), -1)]
        probes = heads[:, None, :2] + heads[:, None, 2:] * 0.3 * (
            np.indices((3, 3)).reshape(2, -1).T - 1
        )
        x, y = probes.astype(int).clip(0, side - 1).transpose(2, 0, 1)
        seen = (owner[y, x] == owners[:, None]).mean(1) > LEAST_FACE
        inside = ((heads[:, :2] >= 0) & (heads[:, :2] < side)).all(1)
        # Gaps show the crop behind, where people may be that nobody counted. Shadow hides them.
        square = np.ones((round(2 * width),) * 2, np.uint8)
        among = cv2.morphologyEx((owner >= 0).astype(np.uint8), cv2.MORPH_CLOSE, square) > 0
        gaps = among & (owner < 0) & ~behind.known
        canvas[gaps] = cv2.blur(canvas, square.shape)[gaps] * rng.uniform(0.3, 0.9)
        pixels = cv2.convertScaleAbs(
            cv2.GaussianBlur(canvas, (0, 0), rng.uniform(0.3, 0.9)), alpha=255
        )
        return Crowd(pixels, heads[seen & inside], behind.known | among)


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return low * (high / low) ** rng.random()


def packed(rng: Generator, side: int, width: float) -> Floats:
    """Heads (N, 3) from the back of a crowd to its front."""
    gap, squash, slope = rng.uniform(1.1, 2.3), rng.uniform(0.65, 1.15), rng.uniform(0, 0.9)
    reach = np.array([1.8 * side, 1.5 * side / squash])
    points = (
        rng.random((min(9000, int(1.6 * reach.prod() / (gap * width) ** 2)), 2)) - 0.5
    ) * reach
    points = thinned(points, gap * width) * [1, squash]
    depth = (1 - slope * points[:, 1:] / side).clip(0.4)
    heads = np.column_stack([points / depth + side / 2, width / depth])
    heads[:, 2] *= rng.lognormal(0, 0.07, len(heads))
    horizon = rng.uniform(-1.2, 0.6) * side + rng.normal(0, 0.3) * (heads[:, 0] - side / 2)
    near = (abs(heads[:, :2] - side / 2) < side / 2 + 2 * heads[:, 2:]).all(1)
    heads = heads[near & (heads[:, 1] > horizon)]
    return floats(heads[heads[:, 1].argsort()])


def portrait(photo: Image.Image, head: Floats) -> NDArray[np.uint8]:
    """A head and its shoulders as an RGBA sprite, cut along the outline that most people have."""
    left, top, right, bottom = PORTRAIT_BOX
    unit = min(24.0, float(head[2]))
    size = math.ceil(unit * (right - left)), math.ceil(unit * (bottom - top))
    box = np.tile(head[:2], 2) + head[2] * floats(PORTRAIT_BOX)
    x, y = np.meshgrid(np.linspace(left, right, size[0]), np.linspace(top, bottom, size[1]))
    face = np.hypot(x / 0.62, y / 0.68)
    body = (abs(x / 1.15) ** 2.6 + abs((y - 1.6) / 1.1) ** 2.6) ** (1 / 2.6)
    alpha = (5 * (1.03 - np.minimum(face, body))).clip(0, 1)
    rgb = photo.crop(tuple(box.round().astype(int).tolist())).resize(size)
    return np.dstack([np.asarray(rgb), (255 * alpha).astype(np.uint8)])
