"""Fits the calibrator of doubts and ranges, and measures it with each source left out of the fit.

CASES is the folder that `python -m benchmarks.accuracy DATA --cases CASES` wrote.
"""

import argparse
import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

from modeling_quanet.doubt_quanet import REASONS, Calibrator, judged
from subitize.evaluation import Case

MEASURED = "fsc147", "wild", "kinds-together"
FITTED = *MEASURED, "kinds-alone", "wild-examples", "coco", "crowds-a", "crowds-b"
FLAGGED, INSIDE = 0.46, 0.78  # the shares of the measured rows' counts that the fit aims at
RIDGE = 0.02
LEAST_SPREAD = 0.15  # or a signal that is seldom seen would get a huge weight


def is_bad(case: Case) -> bool:
    return abs(case.count - case.truth) > max(1.5, case.truth / 4)


def fitted(rows: dict[str, list[Case]]) -> Calibrator:
    """Each source weighs the root of its cases. No signal may lower the risk or the spread."""
    cases = [each for row in rows.values() for each in row if each.signals]
    signals = np.array([[(each.signals or {})[name] for name in REASONS] for each in cases])
    sizes = Counter(each.source for each in cases)
    weights = np.array([sizes[each.source] ** -0.5 for each in cases])
    weights /= weights.sum()
    means, spreads = weights @ signals, signals.std(0).clip(min=LEAST_SPREAD)
    inputs = np.column_stack([np.ones(len(cases)), (signals - means) / spreads])
    bad = np.array([is_bad(each) for each in cases])
    errors = np.log([(each.truth + 1) / (each.count + 1) for each in cases]).clip(-1.5, 1.5)

    def loss(flat: np.ndarray) -> float:
        risk, shift, spread = (inputs @ flat.reshape(-1, 3)).T
        laplace = np.hypot(errors - shift, 0.02) / np.exp(spread) + spread
        penalty = RIDGE * (flat.reshape(-1, 3)[1:] ** 2 @ [1, 100, 2]).sum()
        return weights @ (np.logaddexp(0, risk) - bad * risk + laplace) + penalty

    bounds = [(None, None)] * 3 + [(0, None), (None, None), (0, None)] * len(REASONS)
    base, *rest = minimize(loss, np.zeros(len(bounds)), bounds=bounds).x.reshape(-1, 3)
    risk, shift, spread = (inputs @ np.array([base, *rest])).T
    measured = {id(each) for name in MEASURED for each in rows[name]}
    usual = np.array([id(each) in measured for each in cases])
    return Calibrator(
        means=dict(zip(REASONS, means.round(4).tolist(), strict=True)),
        weights=dict(
            zip(REASONS, (np.array(rest) / spreads[:, None]).round(4).tolist(), strict=True)
        ),
        base=base.round(4).tolist(),
        threshold=round(float(np.quantile(risk[usual], 1 - FLAGGED)), 4),
        reach=round(float(np.quantile((abs(errors - shift) / np.exp(spread))[usual], INSIDE)), 4),
    )


def rejudged(case: Case, calibrator: Calibrator) -> Case:
    if not case.signals:  # nothing matched, which the calibrator does not judge
        return case
    low, high, doubt, _ = judged(case.count, case.signals, calibrator)
    ends = max(0, round(min(low, case.count))), round(max(high, case.count))
    return replace(case, range=ends, doubted=bool(doubt))


def line(name: str, cases: list[Case]) -> str:
    bad = [each.doubted for each in cases if is_bad(each)]
    figures = (
        np.mean(bad) if bad else np.nan,
        np.mean([not each.doubted for each in cases]),
        np.mean([each.range[0] <= each.truth <= each.range[1] for each in cases]),
        np.median([(each.range[1] - each.range[0]) / max(1, each.count) for each in cases]),
    )
    return f"| {name} | {len(cases)} | {len(bad)} | {' | '.join(f'{f:.0%}' for f in figures)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--save", type=Path, help="a model's folder, which gets the calibrator")
    options = parser.parse_args()
    rows = {
        name: [Case(**each) for each in json.loads((options.cases / f"{name}.json").read_bytes())]
        for name in FITTED
    }
    measured, left_out = [each for name in MEASURED for each in rows[name]], {}
    for source in dict.fromkeys(each.source for each in measured):
        others = fitted(
            {k: [each for each in row if each.source != source] for k, row in rows.items()}
        )
        left_out[source] = [rejudged(each, others) for each in measured if each.source == source]
    print("| Source | Counts | Bad | Bad, flagged | Unflagged | Truth in range | Median width |")
    print("|---" * 7 + "|")
    for name, cases in {"All": [c for each in left_out.values() for c in each], **left_out}.items():
        print(line(name, cases))
    if options.save:
        settings = json.loads((path := options.save / "processor_config.json").read_bytes())
        path.write_text(json.dumps(settings | {"calibrator": fitted(rows)}, indent=2) + "\n")


if __name__ == "__main__":
    main()
