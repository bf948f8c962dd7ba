"""The `object-counting` pipeline, through which every interface counts."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any, TypedDict, Unpack
from weakref import WeakKeyDictionary

import torch
from huggingface_hub import CommitInfo, HfApi, try_to_load_from_cache
from numpy.typing import ArrayLike
from PIL import Image
from transformers import Pipeline, PreTrainedModel, ProcessorMixin
from transformers.dynamic_module_utils import custom_object_save

from .card import card_text, details_in
from .examples import corners_of, shares_of
from .integers import IntegerTwin
from .photo import Photo, open_photo, opened_groups, pages_in
from .precision import fast_precision, own_precision
from .predictor import Floats, Found, Predictor
from .region import polygon_of
from .result import CountResult, Results

TASK = "object-counting"
GPU_PHOTOS = 32  # counted together; a CPU gains nothing from more than one
UNNAMED = "objects"  # the prompt of a count by examples alone
type Prompts = str | Sequence[str]
type Answer = CountResult | Results


@dataclass(eq=False)
class OpenPhoto:
    """A photo that keeps its encoding from one call to the next, for each model that counts it."""

    image: Image.Image
    encodings: WeakKeyDictionary[PreTrainedModel, object] = field(default_factory=WeakKeyDictionary)


class Options(TypedDict, total=False):
    exclude: Prompts | None
    region: ArrayLike | None
    zones: Mapping[str, ArrayLike] | None
    examples: Iterable[ArrayLike] | None
    example_photo: Photo | OpenPhoto | None


@dataclass(frozen=True)
class Question:
    """The checked arguments of a call."""

    prompts: list[str]
    single: bool  # whether the prompt was one text, and not a list
    exclude: list[str]
    region: Floats | None
    examples: Floats  # (E, 4) x1, y1, x2, y2
    example_photo: OpenPhoto | None
    zones: dict[str, Floats]


@dataclass(frozen=True)
class Request:
    """What passes through the steps of a transformers pipeline."""

    photos: list[OpenPhoto]
    question: Question
    found: Sequence[list[Found]] = ()


class ObjectCountingPipeline(Pipeline):
    """`counter(photo, prompt="apples")` returns a `CountResult`.

    A list of prompts gives a list of results, and each object goes to one of them. A list of photos
    gives a list of those answers. `exclude` names things to leave out, and `region` is a box
    x1, y1, x2, y2 or a polygon of x, y pairs. `zones` are such regions by name, for the results'
    `zones`. `examples` are boxes or x, y points on objects to count, in `example_photo` or else in
    the first photo. All are in the upright photo's pixels.
    """

    _load_processor = True  # type: ignore[assignment]
    _load_image_processor = _load_feature_extractor = _load_tokenizer = False  # type: ignore[assignment]
    processor: ProcessorMixin
    card: str | None = None  # the model card's account of these weights
    lesson: object = None  # what `teach` measured, if it made this counter
    exact = False  # computes in the weights' own precision, not the device's fastest

    def __call__(  # type: ignore[override]
        self,
        inputs: Photo | OpenPhoto | Iterable[Photo],
        prompt: Prompts | None = None,
        **options: Unpack[Options],
    ) -> Any:
        if isinstance(inputs, list | tuple | Iterator) and not hasattr(inputs, "read"):
            answers = map(raised, self.stream(inputs, prompt, **options))  # type: ignore[arg-type]
            return answers if isinstance(inputs, Iterator) else list(answers)
        question = self.question(prompt, **options)
        return raised(self._count([self.open(inputs)], question)[0])  # type: ignore[arg-type]

    def open(self, photo: Photo | OpenPhoto) -> OpenPhoto:
        """A photo to pass to later calls, which then do not encode it again."""
        return photo if isinstance(photo, OpenPhoto) else OpenPhoto(open_photo(photo))

    @staticmethod
    def pages(path: str | os.PathLike[str]) -> list[str]:
        """A name for each page of a file, to count as photos: "stack.tif#page=1" and so on."""
        return pages_in(path)

    def stream(
        self, photos: Iterable[Photo], prompt: Prompts | None = None, **options: Unpack[Options]
    ) -> Iterator[Answer | Exception]:
        """Yield each photo's answer, or the error that it gave, holding few photos at a time."""
        return self.answers(photos, self.question(prompt, **options))

    def answers(self, photos: Iterable[Photo], question: Question) -> Iterator[Answer | Exception]:
        """`stream`, for a question that is checked already."""
        groups = opened_groups(photos, GPU_PHOTOS if self.device.type == "cuda" else 1)
        if len(question.examples) and not question.example_photo and (first := next(groups, None)):
            question = replace(question, example_photo=OpenPhoto(raised(first[0])))
            groups = chain([first], groups)
        for group in groups:
            opened = [OpenPhoto(each) for each in group if isinstance(each, Image.Image)]
            answers = iter(self._count(opened, question) if opened else [])
            yield from (each if isinstance(each, Exception) else next(answers) for each in group)

    def question(
        self,
        prompt: Prompts | None = None,
        exclude: Prompts | None = None,
        region: ArrayLike | None = None,
        examples: Iterable[ArrayLike] | None = None,
        example_photo: Photo | OpenPhoto | None = None,
        zones: Mapping[str, ArrayLike] | None = None,
    ) -> Question:
        """Check a call's arguments. An error names what the model cannot take."""
        corners = corners_of(() if examples is None else examples)
        if prompt is None or (len(corners) and not prompt):
            prompt = UNNAMED if len(corners) else self.predictor().default_prompt
        prompts, exclude = (
            [text] if isinstance(text, str) else list(text) for text in (prompt, exclude or ())
        )
        if odd := [text for text in (*prompts, *exclude) if not isinstance(text, str)]:
            raise TypeError(f"A prompt is text, not {type(odd[0]).__name__}.")
        if len(corners) and len(prompts) > 1:
            raise ValueError("Examples show one kind of thing, so they take one prompt or none.")
        if example_photo is not None and not len(corners):
            raise ValueError("The example photo needs examples: boxes or points in it.")
        self.predictor().check(prompts or [""], exclude, bool(len(corners)))
        shown = None if example_photo is None else self.open(example_photo)
        if shown:
            shares_of(corners, shown.image.size)
        polygon = None if region is None else polygon_of(region)
        named = {name: polygon_of(each) for name, each in (zones or {}).items()}
        return Question(prompts, isinstance(prompt, str), exclude, polygon, corners, shown, named)

    def teach(
        self, data: str | os.PathLike[str] | Iterable[CountResult | Iterable[CountResult]]
    ) -> ObjectCountingPipeline:
        """A new counter that has learnt from a folder of marked photos, or from corrected results.

        This one is unchanged. The new one's `lesson` has its error before and after.
        """
        if find_spec("subitize") is None:  # a Hub package holds only what counts
            raise ModuleNotFoundError(
                "Teaching needs subitize itself. Install it, as its README says."
            )
        return import_module("subitize.training.quanet.teaching").teach(self, data)

    def predictor(self) -> Predictor[object]:
        return self.counting_model().predictor(self.processor)  # type: ignore[operator]

    def counting_model(self) -> PreTrainedModel:
        """`model`, or its twin with integer blocks where that is faster."""
        return self.model if self.exact else self._twin.of(self.model)

    @cached_property
    def _twin(self) -> IntegerTwin:
        return IntegerTwin()

    def _count(self, photos: list[OpenPhoto], question: Question) -> list[Answer | Exception]:
        self.call_count = 0  # or the base class would advise batching, which is done here
        return super().__call__(Request(photos, question))

    def _sanitize_parameters(self) -> tuple[dict[str, object], ...]:  # type: ignore[override]
        return {}, {}, {}

    def preprocess(self, request: Request) -> Request:  # type: ignore[override]
        return request

    def _forward(self, request: Request) -> Request:  # type: ignore[override]
        model, predictor, question = self.counting_model(), self.predictor(), request.question

        def encoding(photo: OpenPhoto) -> object:
            if question.example_photo and photo.image == question.example_photo.image:
                photo = question.example_photo
            if model not in photo.encodings:
                photo.encodings[model] = predictor.encode(photo.image)
            return photo.encodings[model]

        examples = None
        if len(question.examples):
            shown = question.example_photo or request.photos[0]
            examples = encoding(shown), shares_of(question.examples, shown.image.size)
        photos = [encoding(photo) for photo in request.photos]
        distinct = list({id(each): each for each in photos}.values())
        rounds = model.dtype == torch.float32 and not self.exact
        with (fast_precision if rounds else own_precision)(model.device):
            found = predictor.find(distinct, question.prompts, question.exclude, examples)
        return replace(request, found=[found[distinct.index(each)] for each in photos])

    def postprocess(self, request: Request) -> list[Answer | Exception]:  # type: ignore[override]
        """For each photo its answer, or an error that concerns it alone."""
        answers: list[Answer | Exception] = []
        question, locates = request.question, self.predictor().locates
        for photo, found in zip(request.photos, request.found, strict=True):
            try:
                results = Results()
                for prompt, each in zip(question.prompts, found, strict=True):
                    result = CountResult.of(prompt, photo.image, each, locates)
                    if question.region is not None:
                        result = result.within(question.region)
                    results.append(result.with_zones(question.zones))
                answers.append(results[0] if question.single else results)
            except ValueError as error:
                answers.append(error)
        return answers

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
    ) -> CommitInfo:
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


def raised[T](answer: T | Exception) -> T:
    if isinstance(answer, Exception):
        raise answer
    return answer
