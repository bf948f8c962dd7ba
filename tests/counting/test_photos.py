"""A photo as users save it opens like its clean twin."""

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image
from pillow_heif import register_heif_opener

from subitize.counting.photo import open_photo, opened_groups, pages_in, upright_size
from subitize.data.folders import find_photos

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


RAMP = np.tile(GREY, (16, 4))
COLOUR = np.dstack([RAMP, RAMP // 2, RAMP[::-1]])


def spoilt(values, value, where=np.s_[5, 5]):
    values = values.copy()
    values[where] = value
    return values


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (spoilt(RAMP * np.uint16(4), 65535), {}),
        (spoilt(RAMP * np.uint16(4), 65535), {"compression": "lzw", "byteorder": ">"}),
        (RAMP / np.float32(250), {}),
        (spoilt(RAMP / np.float32(255), np.nan, np.s_[:8]), {}),
        (spoilt(RAMP / np.float32(255), -9999, np.s_[:8]), {}),
        (spoilt(RAMP * np.uint16(4), 65535, np.s_[:8]), {"extratags": [(42113, "s", 0, "65535")]}),
        (RAMP.astype(np.int16) - 100, {}),
        (RAMP + np.uint16(29_000), {}),
        (255 - RAMP / np.float32(1), {"photometric": "miniswhite"}),
        (np.dstack([RAMP, RAMP // 8]), {"photometric": "minisblack", "planarconfig": "contig"}),
        (spoilt(COLOUR * np.uint16(12), 60_000), {"photometric": "rgb"}),
        (COLOUR / np.float32(255), {"photometric": "rgb"}),
        (
            np.moveaxis(COLOUR * np.uint16(257), 2, 0),
            {"photometric": "rgb", "planarconfig": "separate"},
        ),
    ],
)
def test_instruments_files_look_like_their_8_bit_twins(tmp_path, values, options):
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    twin = COLOUR if options.get("photometric") == "rgb" else np.dstack([RAMP] * 3)
    np.testing.assert_allclose(
        np.asarray(open_photo(tmp_path / "a.tif"), int)[8:], twin[8:], atol=1
    )


def test_a_deep_tiff_comes_upright(tmp_path):
    stored = np.asarray(CLEAN.transpose(T.ROTATE_90)) * np.uint16(257)
    tifffile.imwrite(tmp_path / "a.tif", stored, extratags=[(274, "H", 1, 6)])
    assert_clean(tmp_path / "a.tif")
    assert upright_size(tmp_path / "a.tif") == CLEAN.size


@pytest.mark.parametrize("suffix", ["tif", "gif"])
def test_each_page_has_a_name_and_none_stands_for_the_file(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    Image.new("L", CLEAN.size).save(path, save_all=True, append_images=[CLEAN.convert("L")])
    assert pages_in(path) == [f"{path}#page=1", f"{path}#page=2"]
    assert_clean(pages_in(path)[1])
    with pytest.raises(ValueError, match=f"a.{suffix}: .*2 pages"):
        open_photo(path)


def test_a_thumbnail_is_no_page_and_a_raw_file_is_refused(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(GREY[::2, ::2], subfiletype=1)
        tiff.write(GREY)
    assert_clean(tmp_path / "a.tif")
    tifffile.imwrite(tmp_path / "b.tif", GREY, extratags=[(50706, "B", 4, (1, 4, 0, 0))])
    tifffile.imwrite(tmp_path / "c.CR2", GREY)
    for name in ("b.tif", "c.CR2"):
        with pytest.raises(ValueError, match=f"{name}: .*raw file"):
            open_photo(tmp_path / name)


@pytest.mark.parametrize("options", [{}, {"restart_marker_rows": 1}, {"progressive": True}])
def test_a_jpeg_may_lack_its_end_marker_but_nothing_more(tmp_path, options):
    noise = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    Image.fromarray(noise).save(path := tmp_path / "a.jpg", **options)
    whole, data = open_photo(path), path.read_bytes()
    path.write_bytes(data[:-2])
    assert open_photo(path).tobytes() == whole.tobytes()
    for end in (len(data) - 40, len(data) // 2, max(data.rfind(b"\xff\xd1"), 900)):
        path.write_bytes(data[:end])
        with pytest.raises(OSError, match=r"a\.jpg: .*truncated"):
            open_photo(path)


def test_a_folder_is_listed_in_natural_order_through_its_links(tmp_path):
    for name in ("in/img10.jp2", "in/img2.PGM", "in/.hidden.png", "in/notes.txt", "far/x.mpo"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "in" / "linked").symlink_to(tmp_path / "far")
    (tmp_path / "far" / "back").symlink_to(tmp_path / "in")
    photos, others = find_photos([str(tmp_path / "in"), str(tmp_path / "far" / "x.mpo")])
    assert [name.split("/in/")[1] for name in photos] == ["img2.PGM", "img10.jp2", "linked/x.mpo"]
    assert others == {".txt": 1}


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
