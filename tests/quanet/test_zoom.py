"""Where closer passes go, with a stand-in for the model that sees a known density."""

from types import SimpleNamespace

import pytest
import torch
from PIL import Image

from modeling_quanet.passes_quanet import Look
from modeling_quanet.predictor_quanet import panel_presence
from modeling_quanet.tiles_quanet import tiles_of
from modeling_quanet.zoom_quanet import Estimate, Zoom, is_noise

GRID = 24, 48
PROCESSOR = SimpleNamespace(min_spacing=1.2, patch_size=14, zoom_above=0)


def refined(seen, truth, kept=1.0):
    """The first pass sees a crowd in `seen` columns of tokens, and closer ones in `truth`."""
    close, counted = torch.zeros(2, 8 * GRID[0], 8 * GRID[1]), []
    close[0, :, : 8 * truth], close[1] = 1 / 64, 2

    def closer(jobs, query):
        jobs = list(jobs)
        counted.extend(tile for _, tile in jobs)
        return {job: close[:, *job[1].cells(4)] for job in jobs}

    model = SimpleNamespace(config=SimpleNamespace(cells_per_token=4))
    ones, look = torch.ones(4 * GRID[0], 4 * GRID[1]), Look(Image.new("RGB", (960, 480)), [])
    look.panels = tiles_of(GRID, 48, 4)
    density = ones / 16 * (torch.arange(4 * GRID[1]) < 4 * seen) / (10 if kept < 1 else 1)
    estimate = Estimate(look, GRID, density, ones, ones, ones * kept)
    Zoom(SimpleNamespace(model=model, closer=closer), PROCESSOR).refine([estimate], None)
    return estimate.count, counted


def test_only_the_crowded_part_is_counted_again():
    count, tiles = refined(seen=6, truth=6)
    assert count == pytest.approx(24 * 6)
    assert {tile.columns.start for tile in tiles} == {0}


def test_a_crowd_is_followed_into_tiles_that_the_first_pass_found_empty():
    count, tiles = refined(seen=6, truth=30)
    assert count == pytest.approx(24 * 30)
    assert len(set(tiles)) == len(tiles)
    assert max(tile.columns.stop for tile in tiles) < 2 * GRID[1]


def test_excluding_something_does_not_turn_a_real_crowd_into_noise():
    assert refined(seen=48, truth=48, kept=0.8)[0] == pytest.approx(0.8 * 24 * 48)


@pytest.mark.parametrize(
    ("close", "present", "expected"), [(500, 0.5, True), (500, 1, False), (30, 0.5, False)]
)
def test_a_swarm_from_nothing_is_noise_where_presence_is_in_doubt(close, present, expected):
    assert is_noise(*torch.tensor([[close], [1.0], [present]])) == expected


@pytest.mark.parametrize(
    ("logits", "expected"), [([2, 1], [2, 1]), ([4.5, 1], [3, -0.5]), ([9, 3, 1], [7, 1, -1])]
)
def test_a_panel_beside_a_sure_one_is_held_to_a_higher_bar(logits, expected):
    found = panel_presence(torch.tensor(logits).float().sigmoid()).logit()
    assert found.tolist() == pytest.approx(expected, abs=0.01)
