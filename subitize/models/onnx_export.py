"""Writes a model as ONNX graphs, with an example that runs them without PyTorch."""

import json
import logging
import shutil
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.export import Dim

from modeling_declip import DECLIPModel, DECLIPProcessor
from modeling_quanet import (
    QUANetModel,
    QUANetProcessor,
    detections_quanet,
    plurals_quanet,
    prompts_quanet,
)
from modeling_quanet.encoders_quanet import PromptEncoder, normalized
from modeling_quanet.objects_quanet import MOST_PEAKS
from subitize.counting.card import NO_DETAILS
from subitize.counting.pipeline import ObjectCountingPipeline

from .extras import require

EXAMPLES = Path(__file__).parent / "onnx_examples"


class PromptGraph(nn.Module):
    def __init__(self, text: PromptEncoder) -> None:
        super().__init__()
        self.text = text

    def forward(self, input_ids: Tensor) -> Tensor:
        return self.text.embed_text(input_ids, torch.ones_like(input_ids).sum(1))


class PhotoGraph(nn.Module):
    """One pass. `photo` is (rows, patch, columns, patch, 3), and `small` is the same for the
    image-text model."""

    def __init__(self, model: QUANetModel, lesson: int | None) -> None:
        super().__init__()
        self.model, self.lesson = model, lesson

    def forward(self, photo: Tensor, small: Tensor, prompt: Tensor) -> tuple[Tensor, ...]:
        model, text = self.model, prompt[:, None]
        assert model.clip_image is not None
        pixels, clip_pixels = (
            normalized(rgb.flatten(2, 3).flatten(0, 1).permute(2, 0, 1)[None])
            for rgb in (photo, small)
        )
        image = model.encode_image(pixels)
        image = model.described(image, model.clip_image.embed_patches(clip_pixels))
        findings, mask = model.search(image, text), torch.ones(1, 1, dtype=torch.bool)
        prompted = self.lesson is None or model.config.lessons[self.lesson]["prompt"]
        decoded = model.decode(
            image, (text, mask) if prompted else None, findings, None, MOST_PEAKS, self.lesson
        )
        spacing = nn.functional.interpolate(
            decoded.log_spacing[None], decoded.density.shape[1:], mode="bilinear"
        )
        present = model.is_present(findings) if self.lesson is None else mask
        assert present is not None
        spacing = model.config.cells_per_token * spacing[0, 0].exp()
        outputs = decoded.density[0], spacing, present[0, 0].float()
        if (objects := decoded.objects) is None:
            return outputs
        labels = () if decoded.labels is None else (decoded.labels[0],)
        return *outputs, objects.boxes[0], objects.scores[0], *labels


class TileGraph(nn.Module):
    def __init__(self, model: DECLIPModel, processor: DECLIPProcessor) -> None:
        super().__init__()
        self.model, self.processor = model, processor

    def forward(self, tiles: Tensor) -> Tensor:
        return self.model(self.processor.normalize(tiles)).density_map


def write(
    graph: nn.Module, path: Path, outputs: list[str], **inputs: tuple[Tensor, tuple[int, ...]]
) -> None:
    """Each input is an example, with the axes that may have any length."""
    for chatty in ("onnxscript", "onnx_ir"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        graph.eval(),
        tuple(example for example, _ in inputs.values()),
        path,
        output_names=outputs,
        dynamic_shapes=tuple(dict.fromkeys(axes, Dim.DYNAMIC) for _, axes in inputs.values()),
        external_data=False,
        verbose=False,
    )


@torch.no_grad()
def save_onnx(counter: ObjectCountingPipeline, folder: Path) -> None:
    require("onnxscript", "onnx", "ONNX export")
    settings = counter.processor.to_dict()
    match counter.model, counter.processor:
        case DECLIPModel() as model, DECLIPProcessor() as processor:
            model.constants()  # so that the graph holds the embeddings and no text encoder
            side, graph = processor.tile_side, TileGraph(model, processor)
            tiles = torch.zeros(2, side, side, 3, dtype=torch.uint8)
            write(graph, folder / "tiles.onnx", ["density"], tiles=(tiles, (0,)))
        case QUANetModel() as model, QUANetProcessor() as processor:
            settings |= write_quanet(model, processor, folder)
    (folder / "settings.json").write_text(json.dumps(settings, indent=2))
    (folder / "README.md").write_text(counter.details() or NO_DETAILS, "utf-8")
    shutil.copy(EXAMPLES / f"count_{counter.model.config.model_type}.py", folder / "count.py")


def write_quanet(model: QUANetModel, processor: QUANetProcessor, folder: Path) -> dict[str, object]:
    """Write the graphs and what prepares a prompt. Return the settings that the processor lacks."""
    text, image = model.text, model.clip_image
    if not isinstance(text, PromptEncoder) or image is None or not model.config.grounding_weight:
        raise ValueError("Only a QUANet that has an image-text model can be written as ONNX.")
    ids, patch = processor.prompts(["red apples"])["input_ids"], processor.patch_size
    graph = PromptGraph(text)
    write(graph, folder / "prompt.onnx", ["prompt"], input_ids=(ids, (1,)))
    outputs = ["density", "spacing", "confidence", *["boxes", "scores"] * model.config.object_head]
    for lesson in (None, *range(len(model.config.lessons))):
        write(
            PhotoGraph(model, lesson),
            folder / ("photo.onnx" if lesson is None else f"lesson-{lesson}.onnx"),
            outputs + ["labels"] * (lesson is not None),
            photo=(torch.zeros(24, patch, 31, patch, 3, dtype=torch.uint8), (0, 2)),
            small=(torch.zeros(13, image.patch_size, 17, image.patch_size, 3).byte(), (0, 2)),
            prompt=(graph(ids), ()),
        )
    processor.tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "quanet").mkdir()
    for module in (detections_quanet, plurals_quanet, prompts_quanet):  # these need no torch
        shutil.copy(str(module.__file__), folder / "quanet")
    return {
        "clip_tokens": model.config.clip_tokens,
        "clip_patch_size": image.patch_size,
        "lessons": model.config.lessons,
    }
