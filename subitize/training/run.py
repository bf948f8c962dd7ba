"""A run's folder: its settings, and a checkpoint that is whole whenever the run is killed."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict

import torch
import yaml

from subitize.data.rows import Json

from .settings import Settings

CHECKPOINT_VERSION = 2
# The settings of the model that "quanet" named when checkpoints did not yet hold their own.
FORMAT_2_QUANET = Path(__file__).with_name("quanet_format_2.json")
# These may change between a run and its resumption; any other change makes it another run.
ADJUSTABLE = {
    "output",
    "steps",
    "minutes",
    "threads",
    "workers",
    "checkpoint_minutes",
    "validations",
    "validation_photos",
    "push",
}


@dataclass
class Progress:
    step: int = 0
    seconds: float = 0.0
    best_score: float | None = None
    best: dict[str, torch.Tensor] = field(default_factory=dict)
    best_metrics: dict[str, float] = field(default_factory=dict)
    start_metrics: dict[str, float] = field(default_factory=dict)  # of a model to go on from

    def is_best(self, metrics: dict[str, float]) -> bool:
        """Whether these beat all earlier ones, and a starting model's in both score and MAE."""
        start = self.start_metrics
        if start and (
            metrics["score"] >= start["score"] or metrics.get("mae", 0) > start.get("mae", 0)
        ):
            return False
        return self.best_score is None or metrics["score"] < self.best_score

    def share(self, settings: Settings) -> float:
        """How much of the budget is spent, from 0 to 1."""
        by_steps = self.step / settings.steps if settings.steps else 0
        by_time = self.seconds / 60 / settings.minutes if settings.minutes else 0
        return min(1, max(by_steps, by_time))


class Blueprint(TypedDict):
    """What a run's model is built from, whatever has become of the one that it started from."""

    config: Json
    processor: Json


class Checkpoint(TypedDict):
    blueprint: Blueprint | None
    data: str | None  # a digest of the photos and labels
    progress: Json
    weights: dict[str, torch.Tensor]
    average: dict[str, torch.Tensor]
    optimizer: Json
    scaler: Json | None


class RunFolder:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings.model_dump(mode="json", exclude={"output"})
        self.path = settings.output
        self.settings_file = self.path / "settings.yaml"
        self.checkpoint_file = self.path / "checkpoint.pt"

    def check(self) -> None:
        """Refuse a folder that holds anything but this same run."""
        if self.settings_file.exists():
            written = yaml.safe_load(self.settings_file.read_bytes())
            saved = Settings(**written, output=self.path).model_dump(mode="json")
            changed = [
                k for k, v in saved.items() if k not in ADJUSTABLE and self.settings.get(k) != v
            ]
            if changed:
                raise FileExistsError(
                    f"{self.path} holds a run with other settings ({', '.join(changed)}). "
                    "Choose a new --output, or repeat its settings to resume it."
                )
        elif self.path.exists() and any(p.suffix != ".partial" for p in self.path.iterdir()):
            raise FileExistsError(f"{self.path} is not empty. Choose a new --output.")

    def claim(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        partial = self.settings_file.with_suffix(".partial")
        partial.write_text(yaml.safe_dump(self.settings, sort_keys=False))
        partial.replace(self.settings_file)

    def save(self, state: Checkpoint) -> None:
        partial = self.checkpoint_file.with_suffix(".partial")
        with partial.open("wb") as file:
            torch.save({"version": CHECKPOINT_VERSION, **state}, file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self.checkpoint_file)

    def load(self) -> Checkpoint | None:
        if not self.checkpoint_file.exists():
            return None
        state = torch.load(self.checkpoint_file, map_location="cpu", weights_only=True)
        if state["version"] > CHECKPOINT_VERSION:
            raise ValueError(f"{self.checkpoint_file} is from a later release. Upgrade subitize.")
        if state["version"] == 1:
            shipped = self.settings["start"] == "quanet"
            state["blueprint"] = json.loads(FORMAT_2_QUANET.read_bytes()) if shipped else None
            state["data"] = None
        return state

    def check_data(self, state: Checkpoint | None, digest: str) -> None:
        if state and state["data"] not in (None, digest):
            raise FileExistsError(
                f"The photos or labels have changed since the run in {self.path}. To train on "
                "them as they are now, choose a new --output. That run's model is kept."
            )
