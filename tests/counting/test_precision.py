"""Half precision and its attention, whether or not this CPU would choose them."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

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


def test_exact_counting_turns_tf32_off(counter, coins, monkeypatch):
    seen = set()

    class Watcher(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func is torch.ops.aten.conv2d.default or func is torch.ops.aten.convolution.default:
                seen.add(torch.backends.cudnn.conv.fp32_precision)
            return func(*args, **kwargs or {})

    monkeypatch.setattr(counter, "exact", True)
    with Watcher():
        counter(coins, "coins")
    assert seen == {"ieee"} != {torch.backends.cudnn.conv.fp32_precision}


@pytest.mark.parametrize(("capability", "expected"), [((7, 5), False), ((8, 0), True)])
def test_bfloat16_is_not_emulated(monkeypatch, capability, expected):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert precision.has_bfloat16(torch.device("cuda:1")) == expected
