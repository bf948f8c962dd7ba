"""Cuts labelled objects out along their outlines, which SAM 2 traces from their boxes."""

from dataclasses import dataclass
from functools import cached_property, partial

import cv2
import numpy as np
import torch
from datasets import Dataset
from numpy.typing import NDArray
from PIL import Image
from torchvision.ops import box_area, box_iou
from tqdm import tqdm
from transformers import Sam2Config, Sam2Model

from modeling_quanet import QUANetProcessor
from subitize.counting.precision import fast_precision
from subitize.data.schema import Floats, Row, floats, objects_of, photo_of
from subitize.models.loading import quiet
from subitize.training.cache import Arrays, cached

SAM = "facebook/sam2.1-hiera-tiny", "de431c4043854a71d8101e17995dfe596bf101a5"
SAM_SIDE = 512  # half of what it was trained on: a quarter of the cost, and outlines as good
LARGEST_SPRITE = 160
SMALLEST_BOX = 20  # pixels; smaller boxes have no outline worth cutting
MOST_PER_KIND, MOST_PER_PHOTO = 4, 8
LEAST_QUALITY = 0.75  # SAM's own estimate of its overlap with the true outline


@dataclass(frozen=True)
class Cutouts:
    """Objects of one kind, as (h, w, 4) RGBA sprites."""

    label: str
    sprites: list[NDArray[np.uint8]]
    count: int = 1  # of such objects in their photo

    @property
    def side(self) -> float:
        return float(np.sqrt(self.sprites[0][..., 0].size))


class Tracer:
    def __init__(self, device: torch.device) -> None:
        self.device = device

    @cached_property
    def model(self) -> torch.nn.Module:
        name, revision = SAM
        with quiet(keep_bars=True):
            config = Sam2Config.from_pretrained(name, revision=revision)
            parts = vars(config)
            parts["prompt_encoder_config"].image_size = SAM_SIDE
            parts["vision_config"].backbone_feature_sizes = [
                [SAM_SIDE // n] * 2 for n in (4, 8, 16)
            ]
            model: torch.nn.Module = Sam2Model.from_pretrained(
                name, revision=revision, config=config, use_safetensors=True
            )
        return model.to(self.device)

    @torch.inference_mode()
    def __call__(self, photo: Image.Image, boxes: Floats) -> Arrays:
        """The opacity inside each box that comes out clean, by the box's index."""
        pixels = QUANetProcessor.normalize(np.array(photo.resize((SAM_SIDE, SAM_SIDE))))
        prompts = torch.tensor(boxes / floats(photo.size * 2) * SAM_SIDE)
        with fast_precision(self.device):
            output = self.model(
                pixel_values=pixels[None].to(self.device),
                input_boxes=prompts[None].to(self.device),
                multimask_output=False,
            )
        alphas, masks = {}, output.pred_masks[0, :, 0].float().cpu()
        for index, (box, logits) in enumerate(zip(boxes, masks, strict=True)):
            extent = box[2:] - box[:2]
            size = (extent * min(1, LARGEST_SPRITE / extent.max())).astype(int).clip(min=4)
            inner = (box / floats(photo.size * 2) * len(logits)).tolist()
            mask = np.asarray(Image.fromarray(logits.numpy()).resize(tuple(size), box=inner)) > 0
            if output.iou_scores[0, index, 0] > LEAST_QUALITY and is_whole(mask):
                alphas[str(index)] = mask
        return alphas


def is_whole(mask: NDArray[np.bool_]) -> bool:
    """Whether the mask is one piece that spans its box."""
    _, _, pieces, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    if len(pieces) < 2:
        return False
    _, _, width, height, area = pieces[1:][pieces[1:, 4].argmax()]
    return area > 0.95 * mask.sum() and width * height > 0.7 * mask.size


def clear_boxes(row: Row, size: tuple[int, int]) -> list[tuple[str, Floats]]:
    """The largest boxes that neither the photo's edge nor another object of their size cuts."""
    kinds = objects_of(row)
    labels = [each.label for each in kinds for _ in each.boxes]
    if not labels:
        return []
    boxes = torch.from_numpy(np.concatenate([each.boxes for each in kinds]))
    clear = (
        (box_iou(boxes, boxes).fill_diagonal_(0).amax(1) < 0.2)
        & (boxes[:, :2].amin(1) > 1)
        & (boxes[:, 2:] < torch.tensor(size) - 1).all(1)
        & (box_area(boxes) >= SMALLEST_BOX**2)
    )
    chosen: list[tuple[str, Floats]] = []
    for index in box_area(boxes).argsort(descending=True, stable=True).tolist():
        if clear[index] and sum(label == labels[index] for label, _ in chosen) < MOST_PER_KIND:
            chosen.append((labels[index], boxes[index].numpy()))
    return chosen[:MOST_PER_PHOTO]


def cut_out(photos: Dataset, device: torch.device) -> list[list[Cutouts]]:
    """The cut-outs of each photo, by kind."""
    trace, found = Tracer(device), []
    for row in tqdm(photos, desc="Cutting out objects", delay=2, mininterval=1):
        photo = photo_of(row)
        sprites: dict[str, list[NDArray[np.uint8]]] = {}
        if chosen := clear_boxes(row, photo.size):
            boxes = np.stack([box for _, box in chosen])
            masks = cached("outlines-1", row, boxes.tobytes(), partial(trace, photo, boxes))
            for index, mask in masks.items():
                label, box = chosen[int(index)]
                alpha = cv2.GaussianBlur(mask * np.uint8(255), (3, 3), 0.7)
                rgb = photo.resize(mask.shape[::-1], box=tuple(box.tolist()))
                sprites.setdefault(label, []).append(np.dstack([np.asarray(rgb), alpha]))
        counts = {each["label"]: each["count"] for each in row["objects"]}
        found.append([Cutouts(label, each, counts[label]) for label, each in sprites.items()])
    return found
