"""The object head's matching and the reading of its scores, against values worked out by hand."""

import math

import numpy as np
import pytest
import torch

from modeling_quanet.attributes_quanet import parsed
from modeling_quanet.detections_quanet import Detections, objects_and_crowd, peaks_as_objects
from modeling_quanet.matching_quanet import box_loss, matched, matching_loss
from modeling_quanet.objects_quanet import Candidates, peaks_of
from modeling_quanet.prompts_quanet import category_of
from modeling_quanet.sampling_quanet import mass_in


def detections(*rows):
    rows = np.float32(rows)
    return Detections.of(rows[:, :4], rows[:, 4])


def test_a_second_mark_on_one_object_is_no_match():
    truth = torch.tensor([[4.0, 4, 4, 4], [12, 4, 4, 4]]).expand(4, -1, -1)
    boxes = torch.tensor([[4.0, 4, 4, 4], [4.5, 4, 4, 4], [12, 5, 4, 4], [20, 4, 4, 4]])
    logits = torch.tensor([[0.0, 0, 0, 0], [-2, 2, -9, 9], [0, 0, 0, 0], [0, 0, 0, 0]])
    found = Candidates(boxes.expand(4, -1, -1), logits, logits, torch.ones(4, 4).bool(), None)
    trust = torch.tensor([[1.0, 1], [1, 1], [0, 1], [0, 0]])
    expected = [[1, 0, 1, 0], [0, 1, 1, 0], [0, 0, 1, 0], [0, 0, 0, 0]]
    assert matched(found, truth, trust).tolist() == expected
    assert not matched(found, truth[:, :0], trust[:, :0]).any()


def test_a_mark_that_loses_one_object_may_match_its_neighbour():
    truth = torch.tensor([[[4.0, 4, 4, 4], [6.5, 4, 4, 4]]])
    boxes, logits = torch.tensor([[[4.0, 4, 4, 4], [5, 4, 4, 4], [4, 4, 4, 4]]]), torch.zeros(1, 3)
    found = Candidates(boxes, logits, logits, torch.ones(1, 3).bool(), None)
    assert matched(found, truth, torch.ones(1, 2)).tolist() == [[1, 1, 0]]


def test_the_matching_loss_is_cross_entropy_for_each_object_plus_three():
    boxes, logits = torch.tensor([[[4.0, 4, 4, 4], [4.5, 4, 4, 4]]]), torch.zeros(1, 2)
    found = Candidates(boxes, logits, logits, torch.ones(1, 2).bool(), None)
    loss = matching_loss(found, boxes[:, :1], torch.ones(1, 1))
    assert loss.item() == pytest.approx(1.3 * 2 * math.log(2) / 4)


def test_the_box_loss_is_zero_for_the_true_box_and_grows_with_the_log_of_its_size():
    truth, places = torch.tensor([[[2.0, 2, 2, 2]]]), (torch.arange(8) + 0.5) / 2
    across = ((2 - places) / 2).expand(8, 8)
    exact = torch.stack([across, across.T, *torch.full((2, 8, 8), math.log(2))])[None]
    assert box_loss(exact, truth, torch.ones(1, 1)).item() == pytest.approx(0, abs=1e-6)
    exact[:, 2] += 1
    assert box_loss(exact, truth, torch.ones(1, 1)).item() == pytest.approx(1 / 2)


def test_peaks_and_the_mass_in_a_box():
    density = torch.zeros(1, 8, 8)
    density[0, 1, 5], density[0, 1, 6], density[0, 6, 2] = 0.6, 0.3, 1
    places, heights = peaks_of(density, 4)
    assert places[heights > 0].tolist() == [[0.625, 1.625], [1.375, 0.375]]
    boxes = torch.tensor([[[1.5, 0.5, 1, 1], [1, 1, 2, 2]]])
    assert mass_in(density, boxes, (2, 2))[0].tolist() == pytest.approx([0.9, 1.9])


def test_many_doubtful_objects_are_not_all_dropped():
    found = detections(*[[0.5, 0.5, 0.1, 0.1, score] for score in (0.45, 0.9, 0.45, 0.1)])
    assert found.likeliest(0.2, 0.7).scores.tolist() == pytest.approx([0.9, 0.45])


def test_density_counts_only_where_objects_are_crowded():
    found = detections([0.25, 0.5, 0.2, 0.2, 1], [0.75, 0.5, 0.2, 0.2, 1])
    density, crowded = np.float32([[1.4, 30]]), np.array([[False, True]])
    objects, crowd = objects_and_crowd(found, density, crowded, (0.2, 0.7))
    assert (objects.points.tolist(), crowd.tolist()) == ([[0.25, 0.5]], [[0, 30]])


def test_with_no_head_a_peak_is_one_object_unless_it_holds_several():
    density = np.zeros((8, 64), np.float32)
    density[4, [8, 24, 40, 56]] = 0.7, 1.3, 0.05, 7
    found, clumped = peaks_as_objects(density, np.full_like(density, 6))
    objects, crowd = objects_and_crowd(found, density, clumped, (0.15, 0.6))
    assert (sorted(objects.points[:, 0] * 64), crowd.sum()) == ([8.5, 24.5], 7)


def test_two_finds_are_one_object_if_place_and_size_agree():
    first = detections([0.2, 0.2, 0.1, 0.1, 1], [0.6, 0.6, 0.1, 0.1, 1])
    second = detections(*[[x, x, s, s, 1] for x, s in ((0.21, 0.1), (0.22, 0.1), (0.6, 0.4))])
    assert second.twins_in(first).tolist() == [0, -1, -1]


@pytest.mark.parametrize(
    ("text", "kind", "description"),
    [
        ("Gray stone", "stones", "grey stones"),
        ("oranges", "oranges", "oranges"),
        ("black and white cows", "black and white cows", "black and white cows"),
        ("people wearing helmets", "people", "people with helmets"),
        ("people without helmets", "people", "people"),
        ("cars parked", "cars parked", "cars parked"),
        ("car parked", "cars parked", "cars parked"),
        ("sunflower seed", "sunflower seeds", "sunflower seeds"),
        ("Münzen", "münzen", "münzen"),
    ],
)
def test_a_name_is_a_kind_and_an_attribute(text, kind, description):
    assert parsed(category_of(text))[:2] == (kind, description)
