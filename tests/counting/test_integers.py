"""The image encoders on 8-bit integers."""

import pickle

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import subitize
from subitize.counting.integers import IntegerBlock, IntegerLinear, has_integers

pytestmark = pytest.mark.skipif(not has_integers(torch.device("cpu")), reason="needs an x86 CPU")


def test_values_on_the_steps_give_the_product_by_hand():
    layer = IntegerLinear(torch.tensor([[1.0, -1, 0], [2, 2, 2]]), torch.tensor([0.5, -1]), gain=2)
    rows = torch.tensor([[-54.0, 200, 0], [0, 0, 0], [254, 254, 254]])
    expected = torch.tensor([[-507.0, 582], [1, -2], [1, 3046]])
    torch.testing.assert_close(layer(rows), expected, atol=0.01, rtol=0)


@given(st.integers(0, 2**32 - 1), st.integers(1, 70), st.integers(32, 200))
def test_a_huge_token_does_not_flatten_the_others(seed, tokens, inputs):
    generator = torch.Generator().manual_seed(seed)
    rows, weight = (torch.randn(n, inputs, generator=generator) for n in (tokens, 48))
    rows[0] *= 1e4
    exact = F.linear(rows, weight)
    errors = (IntegerLinear(weight, torch.zeros(48))(rows.clone()) - exact).norm(dim=1)
    assert (errors / exact.norm(dim=1)).max() < 0.03


@pytest.mark.parametrize(("index", "width"), [(3, 384), (-3, 768)])
@torch.no_grad()
def test_a_block_of_each_encoder_changes_tokens_as_its_own_does(counter, index, width):
    block = counter.model.integer_blocks()[index]
    hidden = torch.randn(2, 50, width, generator=torch.Generator().manual_seed(0))
    before, exact = hidden.clone(), block(hidden, *[None][: width == 768])
    assert (IntegerBlock(block)(hidden) - exact).norm() < 0.05 * (exact - hidden).norm()
    assert torch.equal(hidden, before)


def test_the_count_is_the_exact_one_and_follows_a_change_of_weights(coins):
    counter = subitize.load(device="cpu")
    rounded = counter(coins, "coins")
    assert counter.counting_model() is counter.counting_model() is not counter.model
    counter.exact = True
    exact = counter(coins, "coins")
    assert counter.counting_model() is counter.model
    assert (exact.density != rounded.density).any()
    assert rounded.count == pytest.approx(exact.count, rel=0.02)

    counter.exact = False
    with torch.no_grad():
        counter.model.integer_blocks()[0].mlp.fc1.weight.zero_()
    assert counter(coins, "coins").count != rounded.count


def test_a_counter_can_be_sent_to_another_process(counter, coins):
    sent = pickle.loads(pickle.dumps(counter))
    assert sent(coins, "coins").count == counter(coins, "coins").count
