"""Metrics, against values worked out by hand."""

import numpy as np
import pytest

from subitize.counting.result import CountResult
from subitize.data.readers import read
from subitize.evaluation import Asking, Case, count_cases, mae_interval, source_errors, summarize
from subitize.evaluation.places import grid_error, matches


def test_summary():
    cases = [
        Case("a", "s", "eggs", 10, 13.0, (3, 5, 7), 1.0, 9),
        Case("b", "s", "eggs", 20, 16.0, (5, 7, 9), 6.0, 14),
        Case("c", "t", "eggs", 100, 100.0, None, None),
    ]
    assert summarize(cases) == pytest.approx(
        {
            "cases": 3,
            "mae": 7 / 3,
            "rmse": (25 / 3) ** 0.5,
            "median_relative_error": 0.2,
            "source_error": (7 / 30 + 0) / 2,
            "f1": 2 * (9 + 14) / (10 + 13 + 20 + 16),
            "game0": 3.5,
            "game1": 4,
            "game2": 6,
            "game3": 8,
            "nmn": (0.1 + 0.3) / 2,
            "constant_guess": 20,
            "constant_mae": 30,
        }
    )


def test_sources_and_the_interval():
    cases = [Case(str(n), "ab"[n % 2], "eggs", 10, 10 + 2 * (n % 2)) for n in range(400)]
    assert source_errors(cases) == {"a": 0, "b": 0.2}
    assert mae_interval(cases) == pytest.approx((1 - 1.96 / 20, 1 + 1.96 / 20), abs=0.015)


def test_points_are_matched_one_to_one_within_the_objects_size():
    truth, found = (
        np.float32([[0, 0], [4, 0], [50, 0]]),
        np.float32([[2, 0], [-2, 0], [1, 0], [60, 0]]),
    )
    assert [matches(found, truth, np.full(3, size)) for size in (0.5, 1, 2, 10)] == [0, 1, 2, 3]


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

    class Counter:
        def open(self, photo):
            return photo

        def __call__(self, photo, prompt):
            asked.append(prompt)
            return (
                self.answer(photo, prompt)
                if isinstance(prompt, str)
                else [self.answer(photo, text) for text in prompt]
            )

        def answer(self, photo, text):
            found = np.float32([[len(text)]]), np.zeros((0, 4), np.float32), np.zeros(0)
            return CountResult.of(text, photo, (*found, (0, 0, None, {})), False)

    asked = []
    cases = list(count_cases(Counter(), dataset, range(3), Asking()))
    assert asked == ["ball", "dog", "cat", "dog", "ball", "ship"]
    assert [case.absent_count for case in cases] == [3, 4, 4, None]
    asked = []
    cases = list(count_cases(Counter(), dataset, range(3), Asking(together=True, zeros=True)))
    assert asked == [["ball", "dog"], ["cat", "dog", "ball"], ["ship"]]
    assert [case.truth for case in cases] == [3, 0, 2, 2, 0, 1]
