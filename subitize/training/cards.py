"""Describes a training run for its model card, with no path of the user's computer."""

from pathlib import Path

from subitize.data.folders import is_hub_id
from subitize.evaluation import METRIC_NAMES

from .settings import Settings


def public_name(name: str) -> str:
    shown = name if is_hub_id(name) else Path(name).resolve().name
    return "`" + " ".join(shown.replace("`", "").split()) + "`"


def trained_card(
    settings: Settings, inherited: str | None, before: dict[str, float], after: dict[str, float]
) -> str:
    names = {"score": "Validation score", **METRIC_NAMES}
    columns = {"Before": before, "After": after} if before else {"Value": after}
    rows = [
        f"| {title} | {' | '.join(f'{each[key]:.4g}' for each in columns.values())} |"
        for key, title in names.items()
        if all(key in each for each in columns.values())
    ]
    table = "\n".join(
        [f"| Metric | {' | '.join(columns)} |", "|---" * (1 + len(columns)) + "|", *rows]
    )
    start = settings.start and public_name(settings.start)
    supervision = "" if settings.family == "quanet" else " No label of theirs was read."
    data = ", ".join(map(public_name, settings.data))
    text = f"""# A trained {settings.family}

## Data and terms

These weights come from {after.get("step", 0):,} steps of training, starting from
{start or "pretrained backbones"}, on the photos of {data}.{supervision}
The terms of that data, and of the backbones, apply to them.

## Accuracy

Measured on photos that were not trained on. They chose the checkpoint, so expect somewhat worse.

{table}

## Limits

Nothing was measured on other kinds of photo or object. Check the result's picture before you
trust a count.
"""
    if inherited:
        text += f"\n# The starting model\n\nIts figures are not this model's.\n\n#{inherited}\n"
    return text
