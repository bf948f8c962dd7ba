"""Metrics, against values worked out by hand."""

from types import SimpleNamespace

import numpy as np
import pytest

from subitize.data.readers import read
from subitize.evaluation import Case, count_cases, grid_error, summarize


def test_summary():
    cases = [
        Case("a", "s", "eggs", 10, 13.0, (3, 5, 7), 1.0),
        Case("b", "s", "eggs", 20, 16.0, (5, 7, 9), 6.0),
        Case("c", "s", "eggs", 100, 100.0, None, None),
    ]
    assert summarize(cases) == pytest.approx(
        {
            "cases": 3,
            "mae": 7 / 3,
            "rmse": (25 / 3) ** 0.5,
            "median_relative_error": 0.2,
            "game0": 3.5,
            "game1": 4,
            "game2": 6,
            "game3": 8,
            "nmn": (0.1 + 0.3) / 2,
            "constant_guess": 20,
            "constant_mae": 30,
        }
    )


def test_game_penalises_a_right_count_in_the_wrong_place():
    density = np.zeros((8, 16), np.float32)
    density[0, 0] = 1
    point = np.float32([[0.3, 0.1]])
    assert [grid_error(density, point, level) for level in range(4)] == [0, 0, 2, 2]


def test_game_splits_cells_that_straddle_regions():
    corners = np.float32([[0, 0], [1, 0], [0, 1], [1, 1]])
    assert grid_error(np.full((3, 5), 4 / 15), corners, 1) == pytest.approx(0, abs=1e-6)


def test_absent_prompts_are_the_sources_other_labels(ball_folder):
    changes = [
        {"uncounted": ["cat"]},
        {
            "objects": [
                {"label": label, "count": 2, "points": [], "boxes": []} for label in ("cat", "dog")
            ]
        },
        {"objects": [{"label": "ship", "count": 1, "points": [], "boxes": []}], "source": "sea"},
    ]
    dataset = read(str(ball_folder), "validation").map(
        lambda row, i: {**row, **changes[i]}, with_indices=True
    )
    asked = []

    def counter(photo, prompt):
        asked.append(prompt)
        return [SimpleNamespace(count=len(text), density=np.ones((2, 2))) for text in prompt]

    cases = list(count_cases(counter, dataset, range(3)))
    assert asked == [["ball", "dog"], ["cat", "dog", "ball"], ["ship"]]
    assert [case.absent_count for case in cases] == [3, 4, 4, None]
