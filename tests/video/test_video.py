"""Clips: their frames, their counts, and what crosses a line."""

import json

import av
import numpy as np
import pytest
from conftest import discs, result_of, rows, write_clip
from PIL import Image

from subitize.counting.photo import PhotoError
from subitize.training.declip.clips import photos_of_clip
from subitize.video.frames import frames_of
from subitize.video.tracks import followed


def shades(levels):
    return [Image.new("RGB", (64, 32), (level,) * 3) for level in levels]


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_a_phones_clip_is_upright_and_shows_each_moments_own_frame(tmp_path, codec):
    frames = shades([40, 80, 120, 160, 200])
    for frame in frames:
        frame.paste("white", (0, 0, 16, 32))  # its left edge, which a clockwise turn takes up
    clip = write_clip(tmp_path / "a.mp4", frames, [0, 0.1, 0.2, 1.4, 1.5], -90, codec)
    times, seen = zip(*frames_of(clip, 0.5), strict=True)
    assert (times[:4], seen[0].size) == ((0, 0.5, 1, 1.5), (32, 64))
    assert [each.getpixel((16, 50))[0] for each in seen[:4]] == pytest.approx(
        [40, 120, 120, 200], abs=4
    )
    assert seen[0].getpixel((16, 4))[0] > 240


def test_a_clip_that_was_cut_short_gives_its_frames_and_then_the_cause(tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (40, 64, 64, 3), np.uint8)
    clip = write_clip(tmp_path / "a.mp4", [*map(Image.fromarray, noise)], np.arange(40) / 10)
    assert len(photos_of_clip(str(clip))) == 40
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    times = []
    with pytest.raises(PhotoError, match=r"a\.mp4: The clip cannot be read from"):
        times.extend(time for time, _ in frames_of(clip, 0.5))
    assert 2 <= len(times) < 7


def test_a_playlist_is_no_clip(tmp_path):
    write_clip(tmp_path / "other.mp4", shades([0, 9]), [0, 1])
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(PhotoError, match="no clip"):
        next(frames_of(tmp_path / "a.mp4", 1))


def test_each_moment_has_a_row_and_a_run_can_be_continued(run, tmp_path):
    frames = [discs([(60 + 70 * n, 160) for n in range(number)], radius=24) for number in (3, 5, 5)]
    write_clip(tmp_path / "a.mp4", frames, [0, 2, 2.1])
    flags = "count", "a.mp4", "-p", "balls", "--every", 2, "--csv", "out.csv", "--json"
    code, out, _ = run(*flags, "--report", "report.html")
    found = [(row["image"], row["time"], row["count"]) for row in map(json.loads, out.splitlines())]
    assert (code, found) == (0, [("a.mp4", 0, 3), ("a.mp4", 2, 5)])
    assert [row["time"] for row in rows("out.csv")] == ["0.0", "2.0"]
    assert ">2 s</text>" in (tmp_path / "report.html").read_text()
    assert run(*flags, "--resume")[:2] == (0, "")


@pytest.mark.parametrize(
    ("line", "crossings"), [((100, 0, 100, 200), (2, 1)), ((100, 200, 100, 0), (1, 2))]
)
def test_left_and_right_are_as_seen_with_the_first_point_at_the_top(line, crossings):
    def boxes(step):
        places = [(50 + 9 * step, 20), (47 + 9 * step, 70), (150 - 9 * step, 120), (20, 170)]
        hidden = step in (5, 6)  # as it crosses
        return [(x - 15, y - 15, x + 15, y + 15) for x, y in places[hidden:]]

    results = (result_of(boxes(step), image=Image.new("RGB", (200, 200))) for step in range(12))
    *_, last = followed(results, line, 0.2)
    assert (last.left_to_right, last.right_to_left) == crossings


def test_track_counts_crossings_and_draws_them(run, tmp_path):
    places = [[(150 + 20 * n, 60), (155 + 20 * n, 160), (290 - 20 * n, 270)] for n in range(8)]
    write_clip(tmp_path / "a.mp4", [discs(each, radius=28) for each in places], np.arange(8) / 5)
    flags = "track", "a.mp4", "-p", "balls", "--json", "--save", "drawn.mp4", "--line"
    code, out, _ = run(*flags, "224,0,224,336")
    expected = {
        "prompt": "balls",
        "line": [224, 0, 224, 336],
        "left_to_right": 2,
        "right_to_left": 1,
    }
    assert (code, json.loads(out)) == (0, expected)
    with av.open(str(tmp_path / "drawn.mp4")) as drawn:
        assert len(list(drawn.decode(video=0))) == 8
    assert "exists" in run(*flags, "224,0,224,336")[0]
    assert "two different points" in run(*flags, "5,5")[0]
