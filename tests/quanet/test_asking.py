"""Asking the shipped QUANet precisely: wordings, regions and things to leave out."""

import numpy as np
import pytest
from conftest import discs, jittered_grid
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from modeling_quanet import passes_quanet
from subitize.counting.region import polygon_of, within


def test_wording_hardly_changes_the_count(counter, coins):
    prompts = ["coins", "Coins.", "coin", "How many coins are there?"]
    plain, *others = (result.count for result in counter(coins, prompt=prompts))
    assert others == pytest.approx([plain] * 3, rel=0.05)


def test_regions_that_cut_through_coins_still_add_up(counter, coins):
    photo = counter.open(coins)
    lower, upper = (
        counter(photo, "coins", region=[(0, 0), (384, 303), corner])
        for corner in ((0, 303), (384, 0))
    )
    assert lower.count + upper.count == pytest.approx(counter(photo, "coins").count, abs=1.01)
    assert lower.count == pytest.approx(len(lower.points), abs=0.15)
    assert (lower.points[:, 1] / 303 > lower.points[:, 0] / 384 - 0.02).all()


@given(st.integers(2, 150), st.integers(2, 60), st.integers(1, 50), st.integers(1, 40))
def test_a_box_keeps_its_share_of_an_even_map(left, top, width, height):
    box = polygon_of((left, top, left + width, top + height))
    kept = within(np.ones((50, 100), np.float32), box, (200, 100), by_object=False).sum()
    assert kept == pytest.approx(width * height / 4, abs=(width + height + 1) / 15)


@pytest.mark.parametrize(
    "region", [(1, 2, 3), "left", (0, 0, 5, 5, 9, 9), (0, 0, 0.5, 0.5), (0, 0, float("nan"), 9)]
)
def test_a_bad_region_is_refused(region):
    with pytest.raises(ValueError, match="region"):
        polygon_of(region)


def test_excluded_things_are_left_out(counter, coins):
    photo = Image.new("RGB", (640, 400))
    photo.paste(coins.resize((380, 400)))
    photo.paste(discs(jittered_grid(3, 5, (260, 400)), (260, 400), radius=24), (380, 0))
    both, rest = (counter(photo, "coins", exclude=each) for each in (None, "red balls"))
    assert both.count > 33
    assert rest.count == pytest.approx(24, abs=2)
    with pytest.raises(ValueError, match="both counted and excluded"):
        counter(photo, "coins", exclude="Coins.")


def test_tiny_things_in_a_large_photo_are_found(counter):
    photo = discs(jittered_grid(12, 9, (2400, 1800)), (2400, 1800), radius=12)
    assert counter(photo, "red balls").count == pytest.approx(108, rel=0.1)


def test_a_batch_as_on_a_gpu_counts_as_single_photos_do(counter, coins, monkeypatch):
    dense = discs(jittered_grid(30, 24, coins.size), coins.size, radius=5)
    photos = [coins.convert("RGB"), dense, Image.new("RGB", (300, 300))]
    alone = (counter.processor.predictor(counter.model, [photo]) for photo in photos)
    singles = [each.densities("circles")[0].sum().item() for each in alone]
    monkeypatch.setitem(passes_quanet.BATCH_TOKENS, "cpu", 3000)
    maps = counter.processor.predictor(counter.model, photos).densities("circles")
    assert [each.sum().item() for each in maps] == pytest.approx(singles, rel=0.01, abs=0.01)
