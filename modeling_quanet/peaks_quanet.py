"""Counts separate objects as whole ones, so that 12 eggs are 12 and not 13.4."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree

Map = NDArray[np.float32]

BLUR = 0.11  # of an object's spacing, so that its parts merge into one peak
BLUR_SIGMAS = (0.5, 1.0, 2.0, 4.0, 8.0)  # cells; each place gets a blend of the nearest two
PEAK_RADIUS = 0.4  # of an object's spacing, within which a lower peak is the same object
LEAST_CORE_RADIUS = 1.5  # cells
OBJECT_CORE = (0.17, 0.23)  # mass within its radius over which a peak becomes an object
CLUMP = (1.4, 2.2)  # mass over which a peak becomes several objects, which keep their sum
RESOLVED = (1.8, 3.0)  # spacing in cells over which peaks become trustworthy
CLEAR = (0.5, 0.9)  # mass of the typical peak over which a map becomes trustworthy


class Peaks:
    """A map's peaks, each with the `mass` that is nearest to it and the `core` of that."""

    def __init__(self, density: Map, spacing: Map) -> None:
        self.occupied = density > 1e-5
        places = find_peaks(density, spacing, self.occupied)
        self.spacing = spacing[tuple(places.T)]
        self.mass: np.ndarray = np.zeros(0)
        self.core: np.ndarray = np.zeros(0)
        if len(places):
            distances, self.owner = KDTree(places).query(np.argwhere(self.occupied))
            radii = np.maximum(PEAK_RADIUS * self.spacing, LEAST_CORE_RADIUS)
            cells, near = density[self.occupied], distances <= radii[self.owner]
            self.mass = np.bincount(self.owner, cells, len(places))
            self.core = np.bincount(self.owner, cells * near, len(places))

    def typical(self, values: np.ndarray) -> float:
        """The mean of one value for each peak, weighted by mass; 0 if there are none."""
        return float(np.average(values, weights=self.mass)) if len(values) else 0.0


def whole_objects(density: Map, spacing: Map) -> Map:
    """Rescale the mass around each clear peak to 1, and drop faint ones. `spacing` is in cells.

    A density map places objects better than it weighs them. Where objects are too close to
    have a peak each, or the whole map is faint, its own sum is the better guess and stays.
    """
    peaks = Peaks(density, spacing)
    if not len(mass := peaks.mass):
        return density
    whole = np.interp(peaks.core, OBJECT_CORE, (0, 1)) + (mass - 1) * np.interp(mass, CLUMP, (0, 1))
    trust = np.interp(peaks.spacing, RESOLVED, (0, 1))
    trust *= np.interp(peaks.typical(mass), CLEAR, (0, 1))
    result = np.zeros_like(density)
    result[peaks.occupied] = density[peaks.occupied] * (1 + trust * (whole / mass - 1))[peaks.owner]
    return result


def find_peaks(density: Map, spacing: Map, occupied: NDArray[np.bool_]) -> NDArray[np.intp]:
    """The row and column (N, 2) of one peak for each object."""
    level = np.log2((BLUR * spacing).clip(BLUR_SIGMAS[0], BLUR_SIGMAS[-1]) / BLUR_SIGMAS[0])
    smooth = np.zeros_like(density)
    for index, sigma in enumerate(BLUR_SIGMAS):
        if (weight := (1 - abs(level - index)).clip(0)).any():
            smooth += weight * ndimage.gaussian_filter(density, sigma)
    peaks = np.argwhere((smooth == ndimage.maximum_filter(smooth, 3)) & occupied)
    peaks = peaks[np.argsort(-smooth[tuple(peaks.T)], kind="stable")]
    return thinned(peaks, PEAK_RADIUS * spacing[tuple(peaks.T)])


def thinned(points: np.ndarray, radii: np.ndarray | float) -> np.ndarray:
    return points[unshadowed(points, radii)]


def unshadowed(points: np.ndarray, radii: np.ndarray | float) -> NDArray[np.bool_]:
    """Which points (N, 2) are outside the radius of every earlier one that stays."""
    kept = np.ones(len(points), bool)
    for index, near in enumerate(KDTree(points).query_ball_point(points, radii)):
        if kept[index]:
            kept[[other for other in near if other > index]] = False
    return kept
