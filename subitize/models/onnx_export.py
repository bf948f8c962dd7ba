"""Writes a model as ONNX graphs, with an example that runs them without PyTorch."""

import json
import logging
import shutil
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim

from modeling_quanet import peaks_quanet, plurals_quanet, prompts_quanet
from modeling_quanet.encoders_quanet import normalized
from subitize.counting.card import NO_DETAILS

from .extras import require

EXAMPLES = Path(__file__).parent / "onnx_examples"


class Graph(nn.Module):
    def __init__(self, model: Any, processor: Any) -> None:
        super().__init__()
        self.model, self.processor = model, processor


class PromptGraph(Graph):
    def forward(self, input_ids: Tensor) -> Tensor:
        return self.model.text.embed_text(input_ids, torch.ones_like(input_ids).sum(1))


class PhotoGraph(Graph):
    """One pass. `photo` is (rows, patch, columns, patch, 3), and `small` likewise for CLIP."""

    def forward(self, photo: Tensor, small: Tensor, prompt: Tensor) -> tuple[Tensor, ...]:
        model, text = self.model, prompt[:, None]
        pixels, clip_pixels = (
            normalized(rgb.flatten(2, 3).flatten(0, 1).permute(2, 0, 1)[None])
            for rgb in (photo, small)
        )
        image = model.encode_image(pixels, model.text.embed_patches(clip_pixels))
        findings = model.search(image, text)
        decoded = model.decode(image, text, torch.ones(1, 1, dtype=torch.bool), findings)
        spacing = nn.functional.interpolate(
            decoded.log_spacing[None], decoded.density.shape[1:], mode="bilinear"
        )
        confidence = model.confidence(model.presence(findings))[0, 0]
        return decoded.density[0], model.config.cells_per_token * spacing[0, 0].exp(), confidence


class TileGraph(Graph):
    def forward(self, tiles: Tensor) -> Tensor:
        return self.model(self.processor.normalize(tiles)).density_map


def write(
    graph: Graph, path: Path, outputs: list[str], **inputs: tuple[Tensor, tuple[int, ...]]
) -> None:
    """Each input is an example, with the axes that may have any length."""
    for chatty in ("onnxscript", "onnx_ir"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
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
def save_onnx(counter: Any, folder: Path) -> None:
    require("onnxscript", "onnx", "ONNX export")
    model, processor, config = counter.model, counter.processor, counter.model.config
    if config.model_type == "quanet" and (model.grounder is None or not config.grounding_weight):
        raise ValueError("Only a QUANet that is grounded by CLIP can be written as ONNX.")
    folder.mkdir(parents=True, exist_ok=True)
    settings = processor.to_dict()
    if config.model_type == "declip":
        model.constants()  # so that the graph holds the embeddings and no text encoder
        tiles = torch.zeros(2, processor.tile_side, processor.tile_side, 3, dtype=torch.uint8)
        write(TileGraph(model, processor), folder / "tiles.onnx", ["density"], tiles=(tiles, (0,)))
    else:
        ids, patch = processor.prompts(["red apples"])["input_ids"], processor.patch_size
        clip_patch = config.clip_config["vision_cfg"]["patch_size"]
        graph = PromptGraph(model, processor)
        write(graph, folder / "prompt.onnx", ["prompt"], input_ids=(ids, (1,)))
        write(
            PhotoGraph(model, processor),
            folder / "photo.onnx",
            ["density", "spacing", "confidence"],
            photo=(torch.zeros(24, patch, 31, patch, 3, dtype=torch.uint8), (0, 2)),
            small=(torch.zeros(13, clip_patch, 17, clip_patch, 3, dtype=torch.uint8), (0, 2)),
            prompt=(graph(ids), ()),
        )
        processor.tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
        (folder / "quanet").mkdir()
        for module in (peaks_quanet, plurals_quanet, prompts_quanet):  # these need no torch
            shutil.copy(str(module.__file__), folder / "quanet")
        settings |= {"clip_tokens": config.clip_tokens, "clip_patch_size": clip_patch}
    (folder / "settings.json").write_text(json.dumps(settings, indent=2))
    (folder / "README.md").write_text(counter.details() or NO_DETAILS, "utf-8")
    shutil.copy(EXAMPLES / f"count_{config.model_type}.py", folder / "count.py")
