"""The `object-counting` pipeline, through which every interface counts."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from transformers import Pipeline
from transformers.dynamic_module_utils import custom_object_save

from .photo_counting import Photo, open_photo
from .result_counting import CountResult

TASK = "object-counting"
Prompts = str | Sequence[str]


class ObjectCountingPipeline(Pipeline):
    """`counter(photo, prompt="apples")` returns a `CountResult`.

    A list of prompts gives a list of results from one encoding of the photo, and a list of photos
    gives a list of those answers.
    """

    _load_processor: Any = True
    _load_image_processor: Any = False
    _load_feature_extractor: Any = False
    _load_tokenizer: Any = False

    def __call__(self, inputs: Any, prompt: Prompts | None = None, **kwargs: Any) -> Any:  # type: ignore[override]
        if isinstance(inputs, list | tuple):
            return [self(photo, prompt, **kwargs) for photo in inputs]
        return super().__call__(inputs, prompt=prompt, **kwargs)

    def _sanitize_parameters(self, prompt: Prompts | None = None) -> tuple[dict[str, Any], ...]:  # type: ignore[override]
        return {} if prompt is None else {"prompt": prompt}, {}, {}

    def preprocess(self, photo: Photo, prompt: Prompts = "") -> dict[str, Any]:  # type: ignore[override]
        prompts = [prompt] if isinstance(prompt, str) else list(prompt)
        self.check_prompts(prompts)
        return {"image": open_photo(photo), "prompts": prompts, "single": isinstance(prompt, str)}

    def check_prompts(self, prompts: Sequence[str]) -> None:
        """Raise ValueError, naming the cause, if the model cannot take one of these."""
        processor: Any = self.processor
        processor.prompts(prompts or [""])

    def _forward(self, inputs: dict[str, Any]) -> dict[str, Any]:  # type: ignore[override]
        processor: Any = self.processor
        predictor = processor.predictor(self.model, inputs["image"])
        return {**inputs, "maps": [predictor.density(prompt) for prompt in inputs["prompts"]]}

    def postprocess(self, outputs: dict[str, Any]) -> CountResult | list[CountResult]:  # type: ignore[override]
        image, results = outputs["image"], []
        for prompt, raw in zip(outputs["prompts"], outputs["maps"], strict=True):
            density = with_aspect(raw, image.size)
            results.append(CountResult(prompt, float(density.sum()), density, image))
        return results[0] if outputs["single"] else results

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> None:
        """Write a complete model, with the processor and code that the base class leaves out."""
        processor: Any = self.processor
        impl = f"{__name__.rpartition('.')[2]}.{type(self).__name__}"
        self.model.config.custom_pipelines = {TASK: {"impl": impl, "pt": ["AutoModel"]}}
        self.model.save_pretrained(save_directory, **kwargs)
        processor.save_pretrained(save_directory)
        custom_object_save(self, save_directory)


def with_aspect(density: torch.Tensor, size: tuple[int, int]) -> np.ndarray:
    """Stretch a map to the photo's own aspect ratio, with no negative cell and the same sum."""
    scale = max(density.shape) / max(size)
    width, height = (max(1, round(side * scale)) for side in size)
    positive = Image.fromarray(density.clamp(min=0).numpy())
    resized = np.array(positive.resize((width, height), Image.Resampling.BILINEAR))
    total = resized.sum()
    return resized * (max(0.0, float(density.sum())) / total) if total > 0 else resized
