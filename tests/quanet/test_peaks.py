"""Reading whole objects off a density map."""

import numpy as np
import pytest

from modeling_quanet.peaks_quanet import whole_objects


def counted(masses, spacing=10.0, gap=16):
    density = np.zeros((16, gap * (len(masses) + 1)), np.float32)
    y, x = np.indices(density.shape)
    for index, mass in enumerate(masses, start=1):
        bell = np.exp(-((x - gap * index) ** 2 + (y - 8) ** 2) / 3)
        density += mass * bell / bell.sum()
    return whole_objects(density, np.full_like(density, spacing)).sum()


@pytest.mark.parametrize(
    ("masses", "expected"),
    [
        ([0.7, 1.3, 0.6, 1.2], 4),
        ([1.0, 0.05, 1.0], 2),  # a speck is dropped
        ([0.8, 7.0], 8),  # a clump keeps its mass
        ([0.2, 0.3, 0.2], 0.7),  # a faint map is not rounded up
        ([], 0),
    ],
)
def test_clear_peaks_count_as_one(masses, expected):
    assert counted(masses) == pytest.approx(expected, abs=0.01)


def test_parts_within_one_objects_room_are_one_object():
    assert counted([0.6, 0.6], spacing=20, gap=6) == pytest.approx(1)
    assert counted([0.95, 0.95], spacing=6, gap=6) == pytest.approx(2)


def test_a_haze_around_a_speck_is_no_object():
    density = np.full((16, 48), 0.0015, np.float32)
    density[8, 8], density[8, 40] = 1, 0.02
    density *= np.exp(-0.001 * abs(np.indices(density.shape) - [[[8]], [[8]]]).sum(0))
    assert whole_objects(density, np.full_like(density, 6))[:, 24:].sum() < 0.05


def test_objects_too_small_to_part_keep_their_sum():
    assert counted([0.7, 0.7], spacing=1) == pytest.approx(1.4, abs=0.01)
