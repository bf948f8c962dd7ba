"""Says how far a count may be off, and why, from signals that counting gives anyway."""

from typing import NamedTuple, TypedDict

import numpy as np

from .detections_quanet import Detections
from .passes_quanet import Presence
from .scale_quanet import Estimate

type Signals = dict[str, float]

UNSURE = "The model is unsure of many of the objects: check the dots, or mark an example."
MERGED = "Some objects may be merged or missed: check the dots, or teach it from a corrected photo."
SCALES = "A closer look changed the count a lot: check the dots, or mark an example."
SMALL = "Many objects are only a few pixels wide: take the photo closer."
MIXED = "The objects differ a lot in size: check that parts or specks were not counted."
CROWDED = "The objects hide each other, so this is partly an estimate: spread them out if you can."
UNKNOWN = "The name fits this photo poorly: try another name, or mark an example."
NAMES = "Some objects fit another name nearly as well: check their names, or teach it."
FEW = "With so few found, one mistake changes the count a lot: check the dots."
UNMATCHED = "Nothing matched '{}', but the photo is full of one thing: mark an example."
UNCALIBRATED = "This model has no record of its own errors: check the dots."
# Each signal, and what to say when it is the one that raises the risk most.
REASONS = {
    "few": FEW,
    "unsure": UNSURE,
    "unsure_best": UNSURE,
    "near_misses": UNSURE,
    "surplus": MERGED,
    "disagreement": MERGED,
    "growth": SCALES,
    "change": SCALES,
    "small": SMALL,
    "mixed": MIXED,
    "long": MERGED,
    "packed": CROWDED,
    "crowd": CROWDED,
    "absent": UNKNOWN,
    "unlike": UNKNOWN,
    "contested": NAMES,
    "none": UNKNOWN,
}
TYPICAL_COSINE, SHARP_PIXELS, MANY = 0.12, 24, 5


class Calibrator(TypedDict):
    """Three linear models: the logit of a bad count, and the mean and log spread of its error.

    The error is the log of (truth + 1) / (count + 1).
    """

    means: Signals
    weights: dict[str, list[float]]  # of each signal's distance from its mean, in each model
    base: list[float]
    threshold: float  # the logit above which a count is doubted
    reach: float  # of the range on either side, in spreads


class Assessment(NamedTuple):
    low: float
    high: float
    doubt: str | None
    signals: Signals


def kind_signals(
    estimate: Estimate, objects: Detections, crowd: float, presence: Presence
) -> Signals:
    """What the search for one kind of thing says of its own reliability."""
    count, density = len(objects) + crowd, max(0.0, float(estimate.maps[0].sum()))
    scores = np.sort(estimate.candidates.scores)[::-1]
    kept, left = (scores[: len(objects)] if len(objects) else np.ones(1)), scores[round(count) :]
    surplus = np.log((density + 2) / (count + 2))
    growth = 0 if estimate.earlier is None else np.log((density + 2) / (abs(estimate.earlier) + 2))
    signals = {
        "unsure": 1 - kept.mean(),
        "unsure_best": 1 - kept[:MANY].mean(),
        "near_misses": np.log1p(4 * left.sum() / (count + 2)),
        "surplus": np.clip(surplus, -1, 1),
        "disagreement": min(abs(surplus), 1),
        "growth": np.clip(growth, -1, 1),
        "change": min(abs(growth), 1),
        "crowd": crowd / (count + 1),
        "absent": 1 - presence.chance,
        "unlike": 0 if presence.cosine is None else max(0, 1 - presence.cosine / TYPICAL_COSINE),
    }
    if len(objects):
        sides = np.log(objects.boxes[:, 2:] * estimate.photo.photo.size)
        room = objects.values_in(estimate.maps[1].numpy())
        tokens = np.sqrt((objects.boxes[:, 2:] * estimate.grid[::-1]).prod(1))
        signals |= {
            "small": max(0, np.log(SHARP_PIXELS) - np.median(sides.mean(1))),
            "mixed": min(sides.mean(1).std(), 1),
            "long": np.abs(np.diff(sides)).mean(),
            "packed": np.log(tokens / room).clip(0, 1).mean(),
        }
    return {name: float(value) for name, value in signals.items()}


def assessed(
    count: float, kind: Signals, contested: float, calibrator: Calibrator | None
) -> Assessment:
    """`contested` is the number of objects that nearly got, or nearly lost, this name."""
    own = {"few": 1 / np.sqrt(count + 1), "contested": np.log1p(contested / (count + 2))}
    signals = dict.fromkeys(REASONS, 0.0) | kind | own | {"none": float(count < 0.5)}
    if calibrator is None:
        return Assessment(count / 2, 2 * count + 1, UNCALIBRATED, signals)
    return judged(count, signals, calibrator)


def judged(count: float, signals: Signals, calibrator: Calibrator) -> Assessment:
    parts = {
        name: (signals[name] - mean) * np.array(calibrator["weights"][name])
        for name, mean in calibrator["means"].items()
    }
    risk, shift, spread = sum(parts.values(), np.array(calibrator["base"]))
    reach = calibrator["reach"] * np.exp(spread)
    low, high = (count + 1) * np.exp([shift - reach, shift + reach]) - 1
    reason = REASONS[max(parts, key=lambda name: parts[name][0])]
    return Assessment(low, high, reason if risk > calibrator["threshold"] else None, signals)


def unmatched(name: str, repeats: int) -> Assessment:
    """For a name that the photo does not seem to hold, though `repeats` of something are there."""
    if repeats < MANY:
        return Assessment(0, 0, None, {})
    return Assessment(0, repeats, UNMATCHED.format(name), {})
