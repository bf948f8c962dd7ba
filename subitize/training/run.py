"""A run's folder: its settings, and a checkpoint that is whole whenever the run is killed."""

import os
from dataclasses import dataclass, field
from typing import Any

import torch
import yaml

from .settings import Settings

CHECKPOINT_VERSION = 1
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

    def save(self, state: dict[str, Any]) -> None:
        partial = self.checkpoint_file.with_suffix(".partial")
        with partial.open("wb") as file:
            torch.save({"version": CHECKPOINT_VERSION, **state}, file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self.checkpoint_file)

    def load(self) -> dict[str, Any] | None:
        if not self.checkpoint_file.exists():
            return None
        state = torch.load(self.checkpoint_file, map_location="cpu", weights_only=True)
        if state["version"] > CHECKPOINT_VERSION:
            raise ValueError(f"{self.checkpoint_file} is from a later release. Upgrade subitize.")
        return state
