"""The `object-counting` pipeline, through which every interface counts."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import HfApi, try_to_load_from_cache
from PIL import Image
from transformers import Pipeline
from transformers.dynamic_module_utils import custom_object_save

from .card import card_text, details_in
from .integers import IntegerTwin, has_integers
from .photo import Photo, open_photo, opened_groups
from .precision import fast_attention, fast_precision
from .region import polygon_of, within
from .result import CountResult

TASK = "object-counting"
GPU_PHOTOS = 32  # counted together; a CPU gains nothing from more than one
Prompts = str | Sequence[str]


@dataclass
class OpenPhotos:
    """Photos that keep their encodings from one call of a counter to the next."""

    images: list[Image.Image]
    predictor: Any = None


class ObjectCountingPipeline(Pipeline):
    """`counter(photo, prompt="apples")` returns a `CountResult`.

    A list of prompts gives a list of results from one encoding of the photo, and a list of photos
    gives a list of those answers. `exclude` names things to leave out, and `region` is a box
    x1, y1, x2, y2 or a polygon of x, y pairs, in the upright photo's pixels.
    """

    _load_processor: Any = True
    _load_image_processor: Any = False
    _load_feature_extractor: Any = False
    _load_tokenizer: Any = False
    processor: Any
    card: str | None = None  # the model card's account of these weights
    exact = False  # computes in the weights' own precision, not the device's fastest

    def __call__(self, inputs: Any, prompt: Prompts | None = None, **options: Any) -> Any:  # type: ignore[override]
        if isinstance(inputs, list | tuple | Iterator) and not hasattr(inputs, "read"):
            answers = map(raised, self.stream(inputs, prompt=prompt, **options))
            return answers if isinstance(inputs, Iterator) else list(answers)
        photos = inputs if isinstance(inputs, OpenPhotos) else self.open(inputs)
        return raised(self._count(photos, prompt=prompt, **options)[0])

    def open(self, photo: Photo) -> OpenPhotos:
        """A photo to pass to later calls, which then do not encode it again."""
        return OpenPhotos([open_photo(photo)])

    def stream(self, photos: Iterable[Photo], **options: Any) -> Iterator[Any]:
        """Yield each photo's answer, or the error that it gave, holding few photos at a time."""
        for group in opened_groups(photos, 1 if self.device.type == "cpu" else GPU_PHOTOS):
            images = [each for each in group if isinstance(each, Image.Image)]
            answers = iter(self._count(OpenPhotos(images), **options) if images else [])
            yield from (each if isinstance(each, Exception) else next(answers) for each in group)

    def _count(self, photos: OpenPhotos, **options: Any) -> Any:
        self.call_count = 0  # or the base class would advise batching, which is done here
        return super().__call__(photos, **options)

    def _sanitize_parameters(  # type: ignore[override]
        self, prompt: Prompts | None = None, exclude: Prompts | None = None, region: Any = None
    ) -> tuple[dict[str, Any], ...]:
        options = {"prompt": prompt, "exclude": exclude, "region": region}
        return {name: value for name, value in options.items() if value is not None}, {}, {}

    def preprocess(  # type: ignore[override]
        self,
        photos: OpenPhotos,
        prompt: Prompts | None = None,
        exclude: Prompts = (),
        region: Any = None,
    ) -> dict[str, Any]:
        prompt = self.processor.default_prompt if prompt is None else prompt
        prompts, exclude = (
            [text] if isinstance(text, str) else list(text) for text in (prompt, exclude)
        )
        self.check_prompts(prompts, exclude)
        return {
            "photos": photos,
            "prompts": prompts,
            "exclude": exclude,
            "polygon": None if region is None else polygon_of(region),
            "single": isinstance(prompt, str),
        }

    def check_prompts(self, prompts: Sequence[str], exclude: Sequence[str] = ()) -> None:
        """Raise ValueError, naming the cause, if the model cannot take one of these."""
        if odd := [text for text in (*prompts, *exclude) if not isinstance(text, str)]:
            raise TypeError(f"A prompt is text, not {type(odd[0]).__name__}.")
        self.processor.check_prompts(self.model, prompts or [""], exclude)

    def counting_model(self) -> Any:
        """`model`, or its twin with integer blocks where that is faster."""
        suited = hasattr(self.model, "integer_blocks") and has_integers(self.model.device)
        return self._twin.of(self.model) if suited and self._rounds() else self.model

    def _rounds(self) -> bool:
        return self.model.dtype == torch.float32 and not self.exact

    @cached_property
    def _twin(self) -> IntegerTwin:
        return IntegerTwin()

    def _forward(self, inputs: dict[str, Any]) -> dict[str, Any]:  # type: ignore[override]
        photos = inputs["photos"]
        with (fast_precision if self._rounds() else fast_attention)(self.model.device):
            if photos.predictor is None:
                photos.predictor = self.processor.predictor(self.counting_model(), photos.images)
            maps = [
                photos.predictor.densities(text, inputs["exclude"]) for text in inputs["prompts"]
            ]
        return {**inputs, "maps": maps}

    def postprocess(self, outputs: dict[str, Any]) -> list[Any]:  # type: ignore[override]
        """For each photo its answer, or an error that concerns it alone."""
        answers: list[Any] = []
        for index, image in enumerate(outputs["photos"].images):
            try:
                results = [
                    self._result(prompt, maps[index], image, outputs["polygon"])
                    for prompt, maps in zip(outputs["prompts"], outputs["maps"], strict=True)
                ]
                answers.append(results[0] if outputs["single"] else results)
            except ValueError as error:
                answers.append(error)
        return answers

    def _result(
        self, prompt: str, raw: torch.Tensor, image: Image.Image, polygon: Any
    ) -> CountResult:
        density, locates = with_aspect(raw, image.size), self.processor.locates
        if polygon is not None:
            density = within(density, polygon, image.size, by_object=locates)
        return CountResult(prompt, float(density.sum()), density, image, locates, polygon)

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> None:
        """Write a complete model, with the processor, code and card that the base class omits."""
        details = self.details()
        impl = f"{__name__.rpartition('.')[2]}.{type(self).__name__}"
        self.model.config.custom_pipelines = {TASK: {"impl": impl, "pt": ["AutoModel"]}}
        self.model.save_pretrained(save_directory, **kwargs)
        self.processor.save_pretrained(save_directory)
        custom_object_save(self, save_directory)
        card = card_text(self.model.config, details, "PATH_OR_HUB_ID")
        Path(save_directory, "README.md").write_text(card, "utf-8")

    def details(self) -> str | None:
        """What the model's card says of its data, terms and errors."""
        if self.card is not None or not (source := self.model.name_or_path):
            return self.card
        if Path(source).is_dir():
            return details_in(Path(source, "README.md"))
        cached = try_to_load_from_cache(source, "README.md")
        return details_in(cached if isinstance(cached, str) else None)

    def push_to_hub(  # type: ignore[override]
        self,
        repo_id: str,
        *,
        private: bool | None = True,
        token: str | bool | None = None,
        **options: Any,
    ) -> Any:
        """Upload the complete package, and nothing else. A new repository is private by default.

        `options`, such as `commit_message`, go to `huggingface_hub.upload_folder`.
        """
        api, config = HfApi(token=token), self.model.config
        repo_id = api.create_repo(repo_id, private=private is not False, exist_ok=True).repo_id
        local = {k: v for k, v in vars(config).items() if k.endswith("_backbone") and "@" not in v}
        with tempfile.TemporaryDirectory() as folder:
            try:
                config.update({key: Path(path).name for key, path in local.items()})
                self.save_pretrained(folder)
            finally:
                config.update(local)
            Path(folder, "README.md").write_text(
                card_text(config, self.details(), repo_id), "utf-8"
            )
            return api.upload_folder(repo_id=repo_id, folder_path=folder, **options)


def raised(answer: Any) -> Any:
    if isinstance(answer, Exception):
        raise answer
    return answer


def with_aspect(density: torch.Tensor, size: tuple[int, int]) -> np.ndarray:
    """Stretch a map to the photo's own aspect ratio, with no negative cell and the same sum."""
    scale = max(density.shape) / max(size)
    width, height = (max(1, round(side * scale)) for side in size)
    positive = Image.fromarray(density.clamp(min=0).numpy())
    resized = np.array(positive.resize((width, height), Image.Resampling.BILINEAR))
    total = resized.sum()
    return resized * (max(0.0, float(density.sum())) / total) if total > 0 else resized
