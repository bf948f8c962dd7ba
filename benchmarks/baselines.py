"""The published test procedures, eager and in float32. Their weights do not affect their speed."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np
import open_clip
import torch
import torch.nn.functional as F
import yaml
from PIL import Image
from transformers import BertConfig, Dinov2WithRegistersConfig

from modeling_declip.modeling_declip import FILTERS, NUMBER_PROMPT
from modeling_declip.predictor_declip import DECLIPPredictor
from modeling_declip.processing_declip import Box
from modeling_quanet import QUANetConfig, QUANetModel, QUANetProcessor
from subitize.counting.pipeline import ObjectCountingPipeline
from subitize.models.backbones import CLIP_ARCHITECTURE
from subitize.training.settings import RECIPES

WINDOW, STRIDE, INPUT = 384, 128, 224
TEMPLATES, TEMPLATE_TOKENS = 11, 10


class QUANetBaseline:
    """Windows of 384 at stride 128, each shrunk to 224, and 11 templates encoded for each."""

    def __init__(self, device: str) -> None:
        settings = yaml.safe_load((RECIPES / "quanet-paper.yaml").read_bytes())["model"]
        del settings["text_encoder"]
        config = QUANetConfig(
            vision_config=Dinov2WithRegistersConfig(patch_size=14, image_size=518),
            text_config=BertConfig(num_hidden_layers=9),
            **settings | {"attn_implementation": "eager"},
        )
        self.model = QUANetModel(config).eval()
        torch.nn.Module.to(self.model, device)

    @torch.no_grad()
    def __call__(self, path: Path, prompts: Sequence[str]) -> None:
        model, photo = self.model, Image.open(path).convert("RGB")
        width = max(WINDOW, round(photo.width * WINDOW / photo.height))
        pixels = QUANetProcessor.normalize(np.array(photo.resize((width, WINDOW))))[None]
        ids = torch.ones(TEMPLATES, TEMPLATE_TOKENS, dtype=torch.long, device=model.device)
        for _, left in product(prompts, [*range(0, width - WINDOW, STRIDE), width - WINDOW]):
            window = pixels[..., left : left + WINDOW].to(model.device)
            image = model.encode_image(F.interpolate(window, INPUT, mode="bilinear"))
            text, mask = model.text(ids, torch.ones_like(ids))
            text = text[:, :1].mean(0, keepdim=True)
            model.decode(image, (text, mask[:1, :1]), model.search(image, text)).density.cpu()


class CrowdCLIPBaseline:
    """Plain open_clip on the tiles that `counter` looks at: once to filter, once to count."""

    def __init__(self, counter: ObjectCountingPipeline, paths: Sequence[Path]) -> None:
        self.device = counter.device
        self.clip, _, self.transform = open_clip.create_model_and_transforms(
            CLIP_ARCHITECTURE, "openai", device=self.device
        )
        sentences = (
            [*FILTERS[0], *FILTERS[1]],
            [NUMBER_PROMPT.format(n) for n in range(20, 196, 35)],
        )
        with torch.no_grad():
            tokens = (open_clip.tokenize(each).to(self.device) for each in sentences)
            self.texts = [self.clip.eval().encode_text(each, normalize=True) for each in tokens]
        self.boxes: dict[Path, list[Box]] = {}
        for path in paths:
            predictor = counter.predictor()
            assert isinstance(predictor, DECLIPPredictor)
            predictor.densities([counter.open(path).image])
            self.boxes[path] = [box for _, box in predictor.tiles_seen]

    @torch.no_grad()
    def __call__(self, path: Path) -> None:
        photo = Image.open(path).convert("RGB")
        tiles = torch.stack([self.transform(photo.crop(box)) for box in self.boxes[path]])
        for text in self.texts:
            (self.clip.encode_image(tiles.to(self.device)) @ text.T).argmax(1).cpu()
