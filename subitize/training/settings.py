"""A run's settings: a recipe file, overridden by flags."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError

RECIPES = Path(__file__).parent.parent / "recipes"
SECTIONS = ("model", "processor", "views")


class ViewSettings(BaseModel):
    """How training views are drawn. DE-CLIP reads `augment` and the two scene shares."""

    model_config = ConfigDict(extra="forbid")

    sides: tuple[int, int] = (14, 26)  # the range of a view's sides, in tokens
    side_step: int = Field(1, gt=0)  # a GPU is faster with few shapes
    augment: bool = True  # off, each view is a whole photo
    mosaic_share: float = Field(0.0, ge=0, le=1)
    composed_share: float = Field(0.0, ge=0, le=1)
    drawn_share: float = Field(0.55, ge=0, le=1)  # of the composed scenes; the rest are cut-outs
    close_share: float = Field(0.0, ge=0, le=1)  # of views that one object fills
    cut_photos: int | None = Field(None, gt=0)  # how many photos give cut-outs; all by default
    stamps: list[str] = []  # folders of Tux Paint's stamps and emoji fonts, for composed scenes
    upright_share: float = Field(0.0, ge=0, le=1)  # of batches that are taller than wide
    turned_share: float = Field(0.0, ge=0, le=1)  # of crops, which are turned by any angle
    instrument_share: float = Field(0.0, ge=0, le=1)  # of views in false colours, with noise
    clip_tokens: list[int] = []  # sizes of the image-text pass; the model's own by default
    vague_share: float = Field(0.0, ge=0, le=1)  # of views of one kind that are named "things"
    unnamed_share: float = Field(0.0, ge=0, le=1)  # of batches with examples and no prompt
    example_share: float = Field(0.0, ge=0, le=1)  # of views with a prompt that have examples too
    name_quantities: bool = True  # off, quantity prompts count "objects", and are encoded once
    absent_share: float = Field(0.0, ge=0, le=1)  # of views whose prompt they do not hold
    probes: int = Field(9, ge=1)  # further prompts a view, on which grounding alone trains
    source_weights: dict[str, float] = {}  # a source not named weighs the root of its photos


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    data: list[str] = Field(description="folders or Hub ids to train and validate on")
    output: Path = Field(description="the run's folder; the same command resumes it")
    family: Literal["quanet", "declip"] = Field("quanet", description="the kind of model")
    start: str | None = Field(None, description="a model to go on from, in place of a new one")
    compare_start: bool = Field(True, description="save the starting model if none beats it")
    fit_scale: bool = Field(False, description="enlarge QUANet's first pass for small objects")
    exclude_sources: list[str] = Field([], description="sources to leave out")
    max_photos: int | None = Field(None, gt=0, description="train on a sample of this many")
    seed: int = Field(0, ge=0, description="decides the start and every view")
    steps: int | None = Field(None, gt=0, description="budget in optimiser steps")
    minutes: float | None = Field(
        None, gt=0, description="budget in time; the first reached ends the run"
    )
    batch_size: int = Field(4, gt=0, description="views in one pass of one process")
    accumulation: int = Field(1, gt=0, description="passes in one optimiser step")
    mixed_precision: Literal["auto", "no", "bf16", "fp16"] = Field(
        "auto", description="auto, no, bf16 or fp16; auto is half precision where it is faster"
    )
    threads: int | None = Field(None, gt=0, description="of a CPU process; all cores by default")
    workers: int | None = Field(
        None, ge=0, description="processes that draw views; by default the cores, with a GPU only"
    )
    learning_rate: float = Field(1e-4, gt=0, description="of the new layers")
    encoder_learning_rate: float = Field(1e-4, ge=0, description="of the tuned backbone blocks")
    uses: int = Field(
        1, gt=0, description="of each QUANet batch; over 1 needs --encoder-learning-rate 0"
    )
    optimizer: Literal["adamw", "radam"] = Field("adamw", description="adamw or radam")
    weight_decay: float = Field(0.05, ge=0, description="on matrices")
    schedule: Literal["linear", "step", "constant"] = Field(
        "linear",
        description="linear: to zero over the last two thirds; step: a third from half way; "
        "or constant",
    )
    warmup_steps: int = Field(0, ge=0, description="steps over which the rate rises")
    max_grad_norm: float | None = Field(None, gt=0, description="clips gradients")
    average_decay: float = Field(0.0, ge=0, lt=1, description="of the weight average that is kept")
    validations: int = Field(4, gt=0, description="how many, evenly spread over the budget")
    validation_split: str = Field("validation", description="the split that picks the best model")
    validation_photos: int | None = Field(
        None, gt=0, description="validate on a sample of this many"
    )
    checkpoint_minutes: float = Field(3.0, ge=0, description="time between checkpoints")
    push: str | None = Field(
        None, description="a Hub repository to upload the result to, privately"
    )
    model: dict[str, object] = {}
    processor: dict[str, object] = {}
    views: ViewSettings = ViewSettings()


def parse_settings(arguments: Sequence[str] | None = None) -> Settings:
    names = sorted(path.stem for path in RECIPES.glob("*.yaml"))
    parser = argparse.ArgumentParser(
        description="Train a counter. Flags override the recipe.",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    parser.add_argument("--recipe", default="quanet", help=f"{', '.join(names)} or a YAML file")
    for name, field in Settings.model_fields.items():
        if name not in SECTIONS:
            nargs = "*" if field.annotation == list[str] else None
            parser.add_argument(f"--{name.replace('_', '-')}", nargs=nargs, help=field.description)
    parser.add_argument(
        "--set",
        nargs="+",
        action="extend",
        default=[],
        metavar="SECTION.NAME=VALUE",
        help=f"a setting under {', '.join(SECTIONS)}, such as model.use_gate=false",
    )
    flags = vars(parser.parse_args(arguments))

    recipe = flags.pop("recipe")
    path = RECIPES / f"{recipe}.yaml" if recipe in names else Path(recipe)
    if not path.is_file():
        parser.error(f"the recipe is {', '.join(names)} or a YAML file, not {recipe}")
    values = yaml.safe_load(path.read_bytes()) or {}
    for assignment in flags.pop("set"):
        key, equals, value = assignment.partition("=")
        section, _, name = key.partition(".")
        if section not in SECTIONS or not name or not equals:
            parser.error(
                f"--set takes SECTION.NAME=VALUE with a section of {SECTIONS}: {assignment}"
            )
        values.setdefault(section, {})[name] = yaml.safe_load(value)
    if flags.keys() & {"steps", "minutes"}:  # a budget on the command line replaces the recipe's
        values |= {"steps": None, "minutes": None}
    try:
        settings = Settings(**values | flags)
    except ValidationError as error:
        parser.error(
            "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        )
    if not settings.data or not (settings.steps or settings.minutes):
        parser.error("a run needs --data and a budget: --steps or --minutes")
    if settings.uses > 1 and settings.encoder_learning_rate:
        parser.error("--uses keeps the encoders' output, so it needs --encoder-learning-rate 0")
    if settings.validation_split == "test":
        parser.error("the test split may not choose a model")
    return settings
