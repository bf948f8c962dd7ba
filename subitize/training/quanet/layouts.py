"""Where composed scenes put their objects. Each layout gives rows of x, y, width, height, angle."""

import numpy as np
from numpy.random import Generator

from subitize.data.schema import Floats
from subitize.training.thinning import thinned

MOST_OBJECTS = 1300


def lattice(rng: Generator, size: tuple[int, int], extent: Floats, upright: bool) -> Floats:
    """A tray or a printed pattern: rows, perhaps staggered, turned and partly empty."""
    pitch = extent * rng.choice(
        [rng.uniform(0.88, 1.15), rng.uniform(1.1, 1.6), rng.uniform(1.5, 2.8)]
    )
    pitch *= max(1, np.sqrt(np.prod(size) / np.prod(pitch) / MOST_OBJECTS))
    reach = rng.uniform(0.55, 1, 2) if rng.random() < 0.55 else np.full(2, 1.5)
    columns, rows = np.maximum(1, (size * reach / pitch).astype(int))
    x, y = np.meshgrid(np.arange(columns) - (columns - 1) / 2, np.arange(rows) - (rows - 1) / 2)
    if rng.random() < 0.4:
        x[::2] += 0.5
        y *= 0.87
    points = np.column_stack([x.ravel(), y.ravel()])
    points = (points + rng.normal(0, rng.choice([0, 0.03, 0.1]), points.shape)) * pitch
    turn = rng.normal(0, 0.08) if upright or rng.random() < 0.6 else rng.uniform(-1.6, 1.6)
    points = points @ np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]])
    points = points[rng.random(len(points)) >= rng.choice([0, 0, 0.05, 0.25])]
    angles = turn + rng.normal(0, rng.choice([0, 0.05, 0.2]), len(points))
    return placed(rng, points + np.divide(size, 2), extent, angles, rng.choice([0, 0.04]))


def scatter(rng: Generator, size: tuple[int, int], extent: Floats, upright: bool) -> Floats:
    """A flock or a spill: spread evenly or in clumps, seldom touching."""
    most = min(MOST_OBJECTS, max(3, 0.7 * np.prod(size) / np.prod(extent)))
    number = int(most ** rng.uniform(0.45, 1))
    points = rng.random((number, 2)) * size
    if rng.random() < 0.5:
        centres = rng.uniform(0.2, 0.8, (rng.integers(1, 4), 2)) * size
        points = rng.choice(centres, number) + rng.normal(size=(number, 2)) * size * rng.uniform(
            0.08, 0.3, 2
        )
    return strewn(rng, points, extent, upright, gap=rng.uniform(0.55, 1.2))


def specks(rng: Generator, size: tuple[int, int], extent: Floats) -> Floats:
    """A few small things far apart, or in loose groups, like pests or a herd from the air."""
    centres = rng.uniform(0.15, 0.85, (rng.integers(1, 6), 2)) * size
    number = int(np.exp(rng.uniform(np.log(4), np.log(70))))
    spread = rng.uniform(0.04, 0.25) * min(size)
    points = rng.choice(centres, number) + rng.normal(0, spread, (number, 2))
    return strewn(rng, points, extent, upright=False, gap=0.8)


def pile(rng: Generator, size: tuple[int, int], extent: Floats, upright: bool) -> Floats:
    """A heap or a bunch, in which things touch and hide each other."""
    number = min(2 * MOST_OBJECTS, int(4 * np.prod(size) / np.prod(extent)))
    points = rng.random((number, 2)) * size
    if rng.random() < 0.65:
        centre, radii = rng.uniform(0.35, 0.65, 2) * size, rng.uniform(0.22, 0.55, 2) * size
        points = points[np.linalg.norm((points - centre) / radii, axis=1) < 1]
    return strewn(rng, points, extent, upright, gap=rng.uniform(0.5, 0.8))


def handful(rng: Generator, size: tuple[int, int], extent: Floats, upright: bool) -> Floats:
    """A few things, apart or in a group, as in an everyday photo."""
    points = rng.uniform(0.05, 0.95, (rng.geometric(0.25), 2)) * size
    if rng.random() < 0.5:
        points = points[0] + rng.normal(size=points.shape) * extent * [1.3, 0.4]
    return strewn(rng, points, extent, upright, gap=0.45)


def portrait(rng: Generator, size: tuple[int, int], aspect: float) -> Floats:
    """One thing that fills much of the view."""
    shape = np.array([aspect**0.5, aspect**-0.5])
    extent = shape * (size / shape).min() * rng.uniform(0.45, 1.15)
    centre = np.multiply(size, rng.normal(0.5, 0.07, (1, 2)))
    return placed(rng, centre, extent, rng.normal(0, 0.15, 1), 0)


def among_larger(rng: Generator, layout: Floats, size: tuple[int, int]) -> Floats:
    """Give some of a layout's room to a few things that are several times as large."""
    extent = np.median(layout[:, 2:4], axis=0) * rng.uniform(2, 8)
    extent *= min(1, 0.45 * min(size) / extent.max())
    points = rng.uniform(0.1, 0.9, (rng.integers(1, 9), 2)) * size
    large = strewn(rng, points, extent, upright=True, gap=1.1)
    gaps = np.linalg.norm(layout[:, None, :2] - large[:, :2], axis=2)
    return np.concatenate([large, layout[(gaps > 0.6 * large[:, 2:4].max(1)).all(1)]])


def shelves(rng: Generator, size: tuple[int, int], extent: Floats) -> Floats:
    """Long thin things packed in rows, like books."""
    rows = []
    bottom, variety = rng.uniform(0.7, 1.5) * extent[1], rng.choice([0, 0.15, 0.35])
    while bottom < size[1] + extent[1] / 4:
        x, end = rng.uniform(-0.2, 0.3) * size[0], rng.uniform(0.7, 1.2) * size[0]
        while x < end:
            width, height = extent * [rng.lognormal(0, variety), 1 - variety * rng.random()]
            rows.append([x + width / 2, bottom - height / 2, width, height, rng.normal(0, 0.01)])
            x += width * (rng.uniform(2, 6) if rng.random() < 0.03 else 1.0)
        bottom += extent[1] * rng.uniform(1.05, 1.4)
    return np.array(rows, np.float32).reshape(-1, 5)


def strewn(rng: Generator, points: np.ndarray, extent: Floats, upright: bool, gap: float) -> Floats:
    """Drop each point that comes within `gap` sizes of an earlier one, and turn the rest."""
    points = thinned(points, gap * np.sqrt(extent.prod()))
    if upright:
        points = points[points[:, 1].argsort()]  # nearer things hide farther ones
    mean, spread = (0, 0.15) if upright else (rng.uniform(-3, 3), rng.choice([0.4, 3, 3]))
    angles = rng.normal(mean, spread, len(points))
    return placed(rng, points, extent, angles, rng.choice([0.03, 0.1, 0.1, 0.2, 0.35, 0.55]))


def placed(
    rng: Generator, points: np.ndarray, extent: Floats, angles: np.ndarray, variety: float
) -> Floats:
    extents = extent * rng.lognormal(0, variety, (len(points), 1))
    return np.column_stack([points, extents, angles]).astype(np.float32)


def in_perspective(rng: Generator, layout: Floats, size: tuple[int, int]) -> Floats:
    """Tilt the plane of a layout away from the camera."""
    centre = np.divide(size, 2)
    offsets = layout[:, :2] - centre
    depth = (1 - offsets / size @ [rng.normal(0, 0.2), rng.uniform(0, 0.8)]).clip(0.5)[:, None]
    tilted = [centre + offsets / depth, layout[:, 2:4] / depth ** [1, 1.5], layout[:, 4]]
    return np.column_stack(tilted).astype(np.float32)
