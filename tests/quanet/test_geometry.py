"""Seeded property tests: points move with pixels, and maps keep their sums."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from modeling_quanet.targets_quanet import target_maps
from modeling_quanet.tiles_quanet import Tile, blend, spans
from subitize.counting.density import density_of, with_aspect
from subitize.counting.points import locate
from subitize.training.quanet.compose import composed
from subitize.training.quanet.cutouts import Cutouts
from subitize.training.quanet.scenes import Marks, Scene, side_by_side, stacked

seeds = st.integers(0, 2**32 - 1)


def spot_scene(rng, size=(140, 112)):
    """One white spot, with its point."""
    point = rng.uniform(0.4, 0.6, 2) * size
    x, y = np.meshgrid(np.arange(size[0]) + 0.5, np.arange(size[1]) + 0.5)
    pixels = 255 * np.exp(-((x - point[0]) ** 2 + (y - point[1]) ** 2) / 18)
    marks = Marks(1, np.float32([point]), np.float32([[6, 6]]), np.ones(1, bool))
    return Scene(Image.fromarray(pixels.astype(np.uint8)).convert("RGB"), {"spot": marks})


@given(seeds, st.lists(st.sampled_from(["mirrored", "transposed"]), max_size=3))
def test_points_move_with_pixels(seed, moves):
    rng = np.random.default_rng(seed)
    scene = spot_scene(rng).crop((*rng.uniform(0, 25, 2), *rng.uniform(95, 112, 2)), (224, 168))
    for move in moves:
        scene = getattr(scene, move)()
    weights = np.asarray(scene.image)[..., 0].astype(float)
    centre = [np.average(axis + 0.5, weights=weights) for axis in np.indices(weights.shape)[::-1]]
    (point,) = scene.marks["spot"].points
    assert point == pytest.approx(centre, abs=0.3)


@given(seeds)
def test_a_mosaic_keeps_each_point_on_its_spot_and_a_crop_drops_those_outside(seed):
    rng = np.random.default_rng(seed)
    mosaic = stacked(*(side_by_side(spot_scene(rng), spot_scene(rng)) for _ in range(2)))
    assert mosaic.marks["spot"].count == 4
    assert all(
        mosaic.image.getpixel((int(x), int(y)))[0] > 230 for x, y in mosaic.marks["spot"].points
    )
    assert mosaic.crop((0, 0, 280, 112), (70, 28)).marks["spot"].count == 2


@given(seeds, st.integers(0, 300), st.integers(1, 20), st.integers(1, 20))
def test_target_maps_sum_to_the_count_even_at_the_border(seed, count, rows, columns):
    rng = np.random.default_rng(seed)
    points = torch.tensor(rng.uniform(-0.1, 1.1, (count, 2)) * (columns, rows)).float()
    spacing = torch.tensor(rng.uniform(0, 9, count)).float()
    density, log_spacing = target_maps(points, spacing, (rows, columns), 4, 0.16)
    assert density.sum().item() == pytest.approx(count, rel=1e-4)
    assert log_spacing.isfinite().all()


def test_a_target_peaks_at_its_point_and_carries_its_spacing():
    density, log_spacing = target_maps(
        torch.tensor([[5.1, 2.4]]), torch.tensor([2.0]), (6, 8), 4, 0.16
    )
    assert divmod(density.argmax().item(), 32) == (9, 20)
    assert log_spacing[2, 5].exp().item() == pytest.approx(2)


@given(st.integers(1, 150), st.integers(1, 150), st.integers(8, 40), st.integers(0, 6))
def test_tiles_cover_the_grid_and_blend_back_to_the_same_map(rows, columns, longest, overlap):
    whole = torch.arange(rows * columns * 4.0).view(2 * rows, 2 * columns)
    tiles = [
        Tile(down, across, (rows, columns))
        for down in spans(rows, longest, overlap)
        for across in spans(columns, longest, overlap)
    ]
    assert max(max(tile.shape) for tile in tiles) <= longest
    torch.testing.assert_close(
        blend({t: whole[t.cells(2)] for t in tiles}, 2), whole, rtol=1e-4, atol=1e-3
    )


@given(st.integers(1, 4000), st.integers(1, 4000))
def test_a_map_takes_the_photos_shape_and_keeps_its_sum(width, height):
    density = with_aspect(np.ones((96, 128), np.float32), (width, height))
    assert density.sum() == pytest.approx(96 * 128, rel=1e-4)
    assert density.shape == pytest.approx(
        np.array([height, width]) * 128 / max(width, height), abs=1
    )


@given(seeds, st.integers(0, 40), st.integers(1, 60), st.integers(1, 60))
def test_each_box_adds_one_to_the_density_even_at_the_border(seed, count, rows, columns):
    corners = np.sort(np.random.default_rng(seed).random((count, 2, 2), np.float32), axis=1)
    boxes = (corners * np.float32([640, 480])).reshape(-1, 4)
    assert density_of(boxes, (640, 480), (rows, columns)).sum() == pytest.approx(count, rel=1e-4)


@given(seeds, st.integers(1, 30))
def test_separate_objects_are_located_on_their_peaks(seed, count):
    rng = np.random.default_rng(seed)
    slots = np.column_stack(np.divmod(rng.choice(36, count, replace=False), 6))
    points = slots * 3 + 1.5 + rng.uniform(-0.4, 0.4, (count, 2))
    density, _ = target_maps(
        torch.tensor(points).float(), torch.full((count,), 2.0), (18, 18), 4, 0.16
    )
    found = locate(density.numpy())
    assert len(found) == count
    assert np.linalg.norm(found[:, None] - 4 * points, axis=2).min(0).max() < 0.6


@given(seeds, st.floats(0, 3000))
def test_there_are_as_many_points_as_the_rounded_count(seed, count):
    density = np.random.default_rng(seed).random((20, 30), np.float32) ** 8
    density *= count / density.sum()
    points = locate(density)
    assert len(points) == round(float(density.sum()))
    assert ((points >= 0) & (points <= (30, 20))).all()


@given(seeds)
def test_composed_scenes_are_seeded_and_mark_points_inside(seed):
    def scene():
        kind = Cutouts("tile", [np.full((20, 30, 4), 255, np.uint8)])
        return composed(np.random.default_rng(seed), Image.new("RGB", (140, 112), "green"), [kind])

    first, again = scene(), scene()
    marks = first.marks["tile"]
    assert first.image == again.image
    assert marks.located
    assert ((marks.points >= 0) & (marks.points <= (140, 112))).all()
