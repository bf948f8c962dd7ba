"""Sums cases up as the field's metrics."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from .cases import GAME_LEVELS, Case

RESAMPLES = 2000
METRIC_NAMES = {
    "cases": "Photo and label pairs",
    "mae": "MAE",
    "rmse": "RMSE",
    "median_relative_error": "Median relative error",
    "source_error": "Mean error of sources",
    "f1": "F1 of points",
    **{f"game{level}": f"GAME {level}" for level in (0, *GAME_LEVELS)},
    "nmn": "NMN",
    "constant_guess": "Best constant guess",
    "constant_mae": "... its MAE",
}
FORMATS = {"cases": "d", "median_relative_error": ".1%", "source_error": ".1%", "nmn": ".3f"}


def summarize(cases: Sequence[Case]) -> dict[str, float]:
    """The metrics, leaving out any that no case can give."""
    if not cases:
        raise ValueError("There are no labels to measure against.")
    truth = np.array([case.truth for case in cases])
    errors = np.abs([case.count for case in cases] - truth)
    metrics = {"cases": len(cases), "mae": errors.mean(), "rmse": np.sqrt(np.mean(errors**2))}
    if (truth > 0).any():
        metrics["median_relative_error"] = np.median(errors[truth > 0] / truth[truth > 0])
        metrics["source_error"] = np.mean(list(source_errors(cases).values()))
    placed = [(c.matched, c.truth + round(c.count)) for c in cases if c.matched is not None]
    if points := sum(both for _, both in placed):
        metrics["f1"] = 2 * sum(matched for matched, _ in placed) / points
    if games := [(abs(case.count - case.truth), *case.game) for case in cases if case.game]:
        metrics |= {f"game{level}": value for level, value in enumerate(np.mean(games, axis=0))}
    if false := [c.absent_count / c.truth for c in cases if c.absent_count is not None and c.truth]:
        metrics["nmn"] = np.mean(false)
    guess = np.median(truth)  # the constant with the least absolute error
    metrics |= {"constant_guess": guess, "constant_mae": np.abs(truth - guess).mean()}
    return {name: value if name == "cases" else float(value) for name, value in metrics.items()}


def source_errors(cases: Sequence[Case]) -> dict[str, float]:
    """For each source with any object, its summed absolute errors over its summed true counts."""
    sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
    for case in cases:
        sums[case.source] += abs(case.count - case.truth), case.truth
    return {name: float(error / truth) for name, (error, truth) in sorted(sums.items()) if truth}


def mae_interval(cases: Sequence[Case]) -> tuple[float, float]:
    """The MAE's 95% bootstrap interval. Photos are resampled, since their labels err together."""
    sums: dict[tuple[str, str], np.ndarray] = defaultdict(lambda: np.zeros(2))
    for case in cases:
        sums[case.source, case.image] += abs(case.count - case.truth), 1
    photos, rng = np.array(list(sums.values())), np.random.default_rng(0)
    maes = [np.divide(*rng.choice(photos, len(photos)).sum(0)) for _ in range(RESAMPLES)]
    low, high = np.percentile(maes, [2.5, 97.5])
    return float(low), float(high)


def report(cases: Sequence[Case]) -> str:
    """The metrics as a table, with each source's error if there are several."""
    lines = {
        name: f"{METRIC_NAMES[name]:<24}{value:>9{FORMATS.get(name, '.2f')}}"
        for name, value in summarize(cases).items()
    }
    lines["mae"] += "  (95% interval: {:.2f} to {:.2f})".format(*mae_interval(cases))
    if len(errors := source_errors(cases)) > 1:
        lines["source_error"] += "".join(f"\n  {k:<22}{v:>9.1%}" for k, v in errors.items())
    return "\n".join(lines.values())
