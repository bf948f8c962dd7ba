"""A photo as users save it opens like its clean twin."""

import cv2
import numpy as np
import pytest
from PIL import Image
from pillow_heif import register_heif_opener

from subitize.counting.photo import open_photo, opened_groups

GREY = np.arange(256, dtype=np.uint8).reshape(8, 32)
CLEAN = Image.fromarray(GREY).convert("RGB")
T = Image.Transpose
STORED = [
    None,
    T.FLIP_LEFT_RIGHT,
    T.ROTATE_180,
    T.FLIP_TOP_BOTTOM,
    T.TRANSPOSE,
    T.ROTATE_90,
    T.TRANSVERSE,
    T.ROTATE_270,
]


def assert_clean(photo, tolerance=0):
    np.testing.assert_allclose(np.asarray(open_photo(photo), int), CLEAN, atol=tolerance)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize(("orientation", "turn"), list(enumerate(STORED, start=1)))
def test_every_exif_orientation_comes_upright(tmp_path, orientation, turn, suffix):
    exif = Image.Exif()
    exif[274] = orientation
    (CLEAN if turn is None else CLEAN.transpose(turn)).save(tmp_path / f"a.{suffix}", exif=exif)
    assert_clean(tmp_path / f"a.{suffix}")


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        ("L", "a.png"),
        ("LA", "a.png"),
        ("P", "a.png"),
        ("RGBA", "é b.c.WEBP"),
        ("CMYK", "a.JPG"),
        ("RGB", "a.heic"),
    ],
)
def test_modes_and_formats(tmp_path, mode, name):
    register_heif_opener()
    CLEAN.convert(mode, palette=Image.Palette.ADAPTIVE).save(tmp_path / name, quality=100)
    assert_clean(tmp_path / name, tolerance=3)


@pytest.mark.parametrize("bits", [12, 16])
def test_deep_files(tmp_path, bits):
    Image.fromarray((GREY / 255 * (2**bits - 1)).astype(np.uint16)).save(tmp_path / "a.tif")
    assert_clean(tmp_path / "a.tif")


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("bits", [12, 16])
def test_deep_colour_files(tmp_path, bits, suffix):
    colour = np.dstack([GREY, GREY // 2, GREY[::-1]])
    deep = (colour / 255 * (2**bits - 1)).round().astype(np.uint16)
    cv2.imwrite(str(tmp_path / f"a.{suffix}"), deep[..., ::-1])
    np.testing.assert_array_equal(open_photo(tmp_path / f"a.{suffix}"), colour)


def test_groups_keep_their_order_and_give_errors_in_place(tmp_path):
    photos = [np.zeros((1, width), np.uint8) for width in range(1, 6)]
    groups = list(opened_groups([*photos[:2], tmp_path / "lost.jpg", *photos[2:]], 4))
    widths = [[getattr(each, "width", type(each)) for each in group] for group in groups]
    assert widths == [[1, 2, FileNotFoundError, 3], [4, 5]]


@pytest.mark.parametrize(
    "array", [GREY, GREY[..., None], np.array(CLEAN), GREY / 255, GREY.astype(int)]
)
def test_arrays(array):
    assert_clean(array)


def test_transparent_pixels_are_white_whatever_they_hide():
    assert open_photo(Image.new("RGBA", (2, 2), (9, 9, 9, 0))).getpixel((0, 0)) == (255, 255, 255)


def test_bad_photos_name_the_cause(tmp_path):
    (tmp_path / "text.jpg").write_text("no photo")
    Image.effect_noise((200, 200), 50).save(tmp_path / "cut.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:5000])
    Image.new("1", (20_000, 10_000)).save(tmp_path / "huge.png")
    for photo, cause in [
        (tmp_path / "text.jpg", "not an image"),
        (tmp_path / "cut.jpg", "truncated"),
        (tmp_path / "huge.png", "pixels"),
        (np.zeros((3, 50, 50)), "height x width"),
        (np.full((5, 5), np.nan), "finite"),
    ]:
        with pytest.raises((ValueError, OSError), match=cause):
            open_photo(photo)
