"""Half precision and its attention, whether or not this CPU would choose them."""

import pytest
import torch
import torch.nn.functional as F

from subitize.counting import precision
from subitize.counting.precision import ProductAttention


@pytest.mark.parametrize(
    "options", [{}, {"scale": 0.5}, {"is_causal": True}, {"attn_mask": torch.eye(9) > 0}]
)
@pytest.mark.parametrize("most_scores", [1, 500, 10_000])
def test_attention_by_products_is_pytorchs(options, most_scores, monkeypatch):
    monkeypatch.setattr(precision, "MOST_SCORES", most_scores)
    inputs = torch.randn(3, 2, 4, 9, 16, generator=torch.Generator().manual_seed(0))
    with torch.autocast("cpu", torch.bfloat16), ProductAttention():
        ours = F.scaled_dot_product_attention(*inputs, **options)
    exact = F.scaled_dot_product_attention(*inputs, **options)
    torch.testing.assert_close(ours.float(), exact, atol=0.06, rtol=0)


def test_both_precisions_give_the_same_count(counter, coins, monkeypatch):
    results = []
    for halved in (False, True):
        monkeypatch.setattr(precision, "has_bfloat16", lambda _, halved=halved: halved)
        results.append(counter(coins, "coins"))
    full, half = results
    assert (full.density != half.density).any()
    assert half.count == pytest.approx(full.count, rel=0.02)
