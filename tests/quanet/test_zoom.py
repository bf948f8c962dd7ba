"""The rule for scale, on estimates made by hand."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from modeling_quanet.detections_quanet import Detections
from modeling_quanet.passes_quanet import EncodedPhoto, TileResult
from modeling_quanet.scale_quanet import Estimate, closer
from modeling_quanet.tiles_quanet import tiles_of

GRID = 24, 48
SETTINGS = {"patch_size": 14, "min_spacing": 1.2, "zoomed_spacing": 1.5, "zoom_above": 0}
SETTINGS |= {"small_share": 0.4, "few_small": (4, 30), "max_enlargement": 4, "max_tokens": 50_000}


def crowd(columns, spacing, size=(1344, 672)):
    """One object a token in the first `columns` of the grid."""
    photo = EncodedPhoto(Image.new("RGB", size), tiles_of(GRID, 48, 4))
    estimate = Estimate.empty(photo, photo.first_tiles, 4)
    estimate.maps[0, :, : 4 * columns], estimate.maps[1] = 1 / 16, spacing
    return estimate


def plan(estimate, **changes):
    return closer(estimate, SimpleNamespace(**SETTINGS | changes))


@pytest.mark.parametrize(("spacing", "rows"), [(1.1, 36), (0.8, 48), (0.55, 72), (0.1, 96)])
def test_the_scale_is_the_least_that_gives_objects_room(spacing, rows):
    larger, _ = plan(crowd(48, spacing))
    assert larger.grid == (rows, 2 * rows)
    assert larger.maps[0].sum() == pytest.approx(24 * 48, rel=1e-3)


def test_only_the_crowded_part_is_counted_again():
    assert {tile.columns.start for tile in plan(crowd(6, 0.8))[1]} == {0}


def test_the_work_is_bounded():
    assert plan(crowd(48, 1.3)) is None
    assert plan(crowd(48, 0.1), max_tokens=10_000) is None
    assert plan(crowd(48, 0.1, size=(336, 168)))[0].grid == (48, 96)  # 4 times its own pixels


def test_an_object_that_two_tiles_see_counts_once():
    larger, tiles = plan(crowd(48, 0.8))
    places = np.random.default_rng(0).permutation(48 * 96)[:900]
    truth = (np.column_stack([places % 96, places // 96, *[np.full(900, 0.4)] * 2]) + 0.5) / (
        96,
        48,
        96,
        48,
    )
    results = {}
    for tile in tiles:
        seen = truth[tile.depth(truth[:, :2]) > 0].astype(np.float32)
        maps = torch.ones(2, *(4 * side for side in tile.shape))
        results[tile] = TileResult(maps, Detections.of(seen, np.ones(len(seen), np.float32)))
    assert sum(len(each.candidates) for each in results.values()) > 1100
    assert len(larger.updated(results).candidates) == 900
