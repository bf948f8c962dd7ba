"""The paper's prompts and losses, against values worked out by hand."""

import math

import numpy as np
import pytest
import torch
from torch import tensor

from modeling_quanet import losses_quanet as losses
from modeling_quanet.prompts_quanet import category_prompt, interval, quantities, quantity_prompts
from modeling_quanet.targets_quanet import owner_map


def test_interval_changes_at_the_papers_bin_edges():
    counts = [0, 9, 10, 19, 20, 49, 50, 99, 100, 199, 200, 499, 500, 999, 1000, 9000]
    assert [interval(n) for n in counts] == [1, 1, 2, 2, 3, 3, 5, 5, 10, 10, 20, 20, 35, 35, 50, 50]


def test_quantity_prompts_surround_the_true_count():
    prompts, factual = quantity_prompts("kiwis", 14)
    assert prompts == [f"a photo of {n} kiwis" for n in (8, 10, 12, 14, 16, 18, 20)]
    assert factual == 3


@pytest.mark.parametrize("count", [0, 1, 2, 3])
def test_quantities_shift_up_from_zero(count):
    assert quantities(count) == [0, 1, 2, 3, 4, 5, 6]
    assert quantity_prompts("eggs", count)[1] == count


@pytest.mark.parametrize(
    "text",
    ["red apples", " Red  Apples. ", "How many red apples are there?", "count the red apples"],
)
def test_wording_does_not_change_the_category(text):
    assert category_prompt(text) == "a photo of red apples"


def test_equation_1():
    target, fused = tensor([[[1.0, 0.0]]]), tensor([[[0.0, 1.0]]])
    streams = [tensor([[[3.0, 0.0]]]), tensor([[[1.0, 4.0]]])]
    # Squared errors: 2 fused, 4 and 16 for the streams.
    assert losses.counting_loss(fused, streams, target, 1.0, False).item() == 22
    assert losses.counting_loss(fused, streams, target, 0.1, False).item() == pytest.approx(4)
    # Relative: an error of 2 over a mean energy of 1 and the floor of 1 / 180.
    assert losses.counting_loss(fused, [], target, 0.1, True).item() == pytest.approx(360 / 181)


def test_equation_2():
    similarities = tensor(
        [
            [0.1, 0.2, 0.3, 0.9, 0.3, 0.2, 0.1],  # in order
            [0.4, 0.1, 0.6, 0.5, 0.2, 0.7, 0.3],
            [0.5, 0.6, 0.2, 0.4, 0.1, 0.1, 0.0],  # a count of 0: all six negatives are above
        ]
    )
    loss = losses.quantity_alignment_loss(similarities, tensor([3, 3, 0]))
    expected = [0, (0.1 + 0.2) / 6 + (0.3 + 0.5) / 4, 0.1 / 6 + 0.2 / 5]
    assert loss.tolist() == pytest.approx(expected)


def test_equation_3():
    target = tensor([[1.0, 3.0, 0.0, 2.0]])  # ranked: patches 1, 3, 0, 2
    cnn = tensor([[4.0, 1.0, 0.0, 2.0]])  # ranked: 1, 2, 4, 0
    transformer = tensor([[2.0, 3.0, 5.0, 1.0]])  # ranked: 3, 1, 2, 5
    # With l = 2, m = 1 gives (4-3) + (2-1) + 0 + (4-1), and m = 2 gives 0 + (5-2) + (5-1) + 0.
    assert losses.cross_stream_ranking_loss([cnn, transformer], target, 2).item() == (5 + 7) / 2
    assert losses.cross_stream_ranking_loss([cnn, transformer], target, 2, share=0.75).item() == 5
    assert losses.cross_stream_ranking_loss([cnn], target, 2).item() == 3 / 2
    assert losses.cross_stream_ranking_loss([target, target], target, 1).item() == 0


def test_regional_loss_sees_a_misplaced_object_only_where_points_are_known():
    density, target = torch.zeros(2, 2, 18, 18)
    density[:, 0, 0], target[:, 17, 17] = 2, 1
    loss = losses.regional_loss(density, target, tensor([1.0, 1.0]), tensor([True, False]))
    assert loss.tolist() == pytest.approx([(1 + 0.5 * 3 + 3) / 6, 1 / 6])


def test_balanced_cross_entropy_weighs_both_sides_alike():
    logits = tensor([[math.log(3), 0.0, 0.0, 99.0]])
    loss = losses.balanced_cross_entropy(logits, tensor([[1, 0, 0, -1]]))
    assert loss.item() == pytest.approx((-math.log(0.75) + math.log(2)) / 2)


def test_the_instance_loss_asks_each_object_for_one_wherever_its_peak_lies():
    points, spacing = (
        np.float32([[1, 1], [5, 1], [5, 3.1], [5.2, 3.1]]),
        np.float32([2, 2, 0.3, 0.3]),
    )
    owners = owner_map(points, spacing, (4, 8), 4)[None]
    assert owners[0, [4, 4, 12, 15], [4, 20, 20, 0]].tolist() == [2, 3, 1, 0]
    target, density = torch.zeros(2, 1, 16, 32)
    target[0, 4, 4] = target[0, 4, 20] = 1
    density[0, 5, 6], density[0, 4, 20], density[0, 15, 0] = 1, 0.5, 0.25
    assert losses.instance_loss(density, target, owners).item() == pytest.approx(
        (0 + 0.5 + 0.25) / 4
    )


@pytest.mark.parametrize(
    "pair",
    [
        *("apple:apples", "cherry:cherries", "key:keys", "wine glass:wine glasses", "bus:buses"),
        *("tomato:tomatoes", "leaf:leaves", "person:people", "goose:geese", "starfish:starfish"),
        *("a bottle of wine:bottles of wine", "people walking:people walking", "m&m:m&ms"),
    ],
)
def test_singular_and_plural_are_one_prompt(pair):
    singular, plural = pair.split(":")
    assert category_prompt(singular) == category_prompt(plural) == f"a photo of {plural}"


def test_the_poisson_loss_is_zero_at_the_truth_and_pulls_on_a_faint_map():
    target = tensor([[[2.0, 0.0]]])
    assert losses.poisson_loss(target, target).item() == 0
    loss = losses.poisson_loss(tensor([[[1.0, 0.5]]]), target)
    assert loss.item() == pytest.approx((1.5 - 2 + 2 * math.log(2)) / 4)
    logits = torch.full((1, 1, 2), -20.0, requires_grad=True)
    losses.poisson_loss(logits.exp(), target).backward()
    assert logits.grad[0, 0].tolist() == pytest.approx([-2 / 4, 0], abs=1e-6)
