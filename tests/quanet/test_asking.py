"""Asking the shipped QUANet precisely: wordings, regions and things to leave out."""

import numpy as np
import pytest
from conftest import discs, jittered_grid
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from modeling_quanet import passes_quanet
from subitize.counting.precision import fast_precision
from subitize.counting.region import polygon_of, within


@pytest.mark.parametrize("prompt", ["Coins.", "coin", "How many coins are there?", " a  COIN"])
def test_wordings_of_one_name_are_one_prompt(counter, coins, prompt):
    plain, other = (counter(coins, prompt=text) for text in ("coins", prompt))
    assert other.prompt == prompt
    np.testing.assert_array_equal(other.scores, plain.scores)


def test_a_name_may_be_in_another_language(counter, coins):
    photo, names = counter.open(coins), ["Münzen", "pièces", "monedas", "монеты", "硬币", "コイン"]
    assert [counter(photo, name).count for name in names] == pytest.approx([24] * 6, rel=0.1)


@pytest.fixture(scope="module")
def three_colours(counter):
    places, photo = np.random.default_rng(0).permutation(jittered_grid(7, 5, (448, 336))), None
    for channel, centres in enumerate(np.split(places, [15, 27])):
        photo = discs(centres, radius=20, channel=channel, image=photo)
    return counter.open(photo)


def test_colours_are_counted_apart_alone_and_together(counter, three_colours):
    names = ["red balls", "green balls", "blue balls", "yellow balls"]
    assert [counter(three_colours, name).count for name in names] == [15, 12, 8, 0]
    assert [result.count for result in counter(three_colours, names)] == [15, 12, 8, 0]
    assert counter(three_colours, "balls").count == 35
    assert counter(three_colours, "balls", exclude="green balls").count == 23


@pytest.mark.parametrize("example", [(22, 32, 68, 76), (45, 54)])
def test_an_example_needs_no_name_and_serves_for_other_photos(counter, coins, example):
    assert counter(coins, examples=[example]).count == pytest.approx(24, abs=1)
    half = coins.crop((0, 160, 384, 303))
    (result,) = counter([half], examples=[example], example_photo=coins)
    assert result.count == pytest.approx(12, abs=1)


@pytest.mark.parametrize(
    ("examples", "cause"),
    [
        ([(9, 9, 5, 5)], "x1 < x2"),
        ([(900, 9)], "outside"),
        ([(0.2, 0.3)], "pixels"),
        ((1, 2), "list"),
    ],
)
def test_bad_examples_are_refused(counter, coins, examples, cause):
    with pytest.raises(ValueError, match=cause):
        counter(coins, examples=examples)


def test_an_open_photo_is_counted_by_the_counter_that_it_is_given_to(counter, declip, coins):
    photo = counter.open(coins)
    assert counter(photo, "coins").count > 20
    assert declip(photo).count == declip(coins).count < 3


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
    assert counter(photo, "round things").count > 33
    assert counter(photo, "round things", exclude="balls").count == pytest.approx(24, abs=2)
    assert counter(photo, "coins", exclude="red balls").count == pytest.approx(24, abs=2)
    with pytest.raises(ValueError, match="both counted and excluded"):
        counter(photo, "coins", exclude="Coins.")


def test_tiny_things_in_a_large_photo_are_found(counter):
    photo = discs(jittered_grid(12, 9, (2400, 1800)), (2400, 1800), radius=12)
    assert counter(photo, "red balls").count == pytest.approx(108, rel=0.1)


def test_a_batch_as_on_a_gpu_counts_as_single_photos_do(counter, coins, monkeypatch):
    dense = discs(jittered_grid(30, 24, coins.size), coins.size, radius=5)
    photos = [coins.convert("RGB"), dense, Image.new("RGB", (300, 300))]
    singles = [counter(photo, "circles").count for photo in photos]
    monkeypatch.setitem(passes_quanet.BATCH_TOKENS, "cpu", 3000)
    predictor = counter.predictor()
    with fast_precision(counter.device):
        found = predictor.find([*map(predictor.encode, photos)], ["circles"], [], None)
    counts = [crowd.sum() + len(boxes) for ((crowd, boxes, *_),) in found]
    assert counts == pytest.approx(singles, rel=0.01, abs=0.01)
