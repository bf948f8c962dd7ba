"""Reads the TIFF pages that Pillow cannot: deep, signed, planar, or of several stains."""

import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from .levels import eight_bit

SIGNATURES = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
GREYS = PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE
SENSORS = PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW
ALPHAS = EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA


def pages_of(tiff: TiffFile) -> list[TiffPage]:
    """The pages that are pictures in their own right, and not thumbnails or masks."""
    pages = [page.aspage() for page in tiff.pages]
    return [page for page in pages if not (page.is_reduced or page.is_mask)]


def is_raw(tiff: TiffFile) -> bool:
    """Whether this is a camera's sensor data, whose first page is mostly a preview."""
    first = tiff.pages.first
    inner = (page.aspage() for page in first.pages or ())
    return first.is_dng or any(page.photometric in SENSORS for page in (first, *inner))


def suits_pillow(page: TiffPage) -> bool:
    """Pillow knows palettes and colour spaces, but takes any extra channel for transparency."""
    stains = any(sample not in ALPHAS for sample in page.extrasamples)
    stains |= page.photometric in GREYS and page.samplesperpixel > 2
    plain = page.dtype in (np.uint8, np.bool_) and not stains
    return plain or page.photometric not in (*GREYS, PHOTOMETRIC.RGB)


def pixels_of(page: TiffPage) -> np.ndarray:
    """8-bit (H, W, 1 to 4), with any transparency last."""
    if page.imagedepth > 1:
        raise ValueError("This is a volume. Save its slices as pages.")
    planes = page.asarray(squeeze=False)[:, 0]  # (planes, H, W, interleaved samples)
    values = np.moveaxis(planes, 0, 2).reshape(*planes.shape[1:3], -1)
    alpha = []
    if page.extrasamples and page.extrasamples[-1] in ALPHAS:
        values, alpha = values[..., :-1], [eight_bit(values[..., -1:])]
    if page.photometric == PHOTOMETRIC.RGB:
        values = values[..., :3]
    colour = eight_bit(values, page.nodata if "GDAL_NODATA" in page.tags else None)
    if colour.shape[2] != 3:  # stains or bands have no colours, so show the brightest
        colour = colour.max(2, keepdims=True)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        colour = 255 - colour
    return np.dstack([colour, *alpha])
