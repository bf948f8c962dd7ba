"""Tables that were edited, saved by a spreadsheet or cut short, and are then continued."""

import pytest
from conftest import result_of

from subitize.writers import CountsWriter, PointsWriter


def result():
    return result_of([[1, 1, 4, 4], [10, 1, 13, 5]], doubt="Check, or do not.")


def continued(kind, path, names=("in/a.jpg", "in/b.jpg")):
    with kind(path, resume=True) as table:
        for name in names:
            table.add(name, result())
    return path.read_bytes()


@pytest.mark.parametrize(
    ("saved", "added"),
    [
        ("image,prompt,count\r\nin/a.jpg,eggs,7", "\r\nin/b.jpg,eggs,2.0\r\n"),
        ("\ufeffimage;prompt;count\r\nin/a.jpg;eggs;7,5\r\n", "in/b.jpg;eggs;2,0\r\n"),
        ("\ufeffimage;prompt;count\nin/a.jpg;eggs;7.5", "\nin/b.jpg;eggs;2.0\n"),
        ('"Plot","Image","Prompt","Count"\n3,"./in/a.jpg","Eggs",7\n', ",in/b.jpg,eggs,2.0\n"),
        ("image\tprompt\tcount\tnote\nin/../in/a.jpg\teggs\t7\tok", "\nin/b.jpg\teggs\t2.0\n"),
    ],
)
def test_an_edited_table_is_kept_and_continued_in_its_own_form(tmp_path, saved, added):
    (path := tmp_path / "counts.csv").write_bytes(saved.encode())
    assert continued(CountsWriter, path).decode() == saved + added


@pytest.mark.parametrize("last", ["in/a.jpg,eggs,41.5,63", "in/a.jpg,eggs,41,63", "checked twice"])
def test_a_last_line_that_a_user_typed_is_never_taken_for_a_crashs(tmp_path, last):
    saved = f"image,label,x,y\nin/a.jpg,eggs,2.5,2.5\n{last}"
    (path := tmp_path / "points.csv").write_text(saved)
    added = "\nin/b.jpg,eggs,2.5,2.5\nin/b.jpg,eggs,11.5,3.0\n"
    assert continued(PointsWriter, path).decode() == saved + added


def test_a_folder_may_be_spelt_another_way(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    (tmp_path / "link").symlink_to("in")
    first = continued(CountsWriter, tmp_path / "counts.csv")
    others = tmp_path / "in" / "a.jpg", "link/b.jpg"
    assert continued(CountsWriter, tmp_path / "counts.csv", others) == first


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_table_that_is_not_utf8_is_refused_untouched(tmp_path, encoding):
    saved = "image,prompt,count\né.jpg,eggs,7\n".encode(encoding)
    (path := tmp_path / "counts.csv").write_bytes(saved)
    with pytest.raises(ValueError, match=r"counts\.csv is not UTF-8"):
        continued(CountsWriter, path)
    assert path.read_bytes() == saved


@pytest.mark.parametrize("last", ["in/a.jpg,eggs,7,1,4,", "in/a.jpg,eggs,7"])
def test_an_edited_last_count_with_no_newline_is_kept(tmp_path, last):
    saved = f"image,prompt,count,low,high,doubt\n{last}"
    (path := tmp_path / "counts.csv").write_text(saved)
    added = '\nin/b.jpg,eggs,2.0,1,4,"Check, or do not."\n'
    assert continued(CountsWriter, path).decode() == saved + added


@pytest.mark.parametrize("kind", [PointsWriter, CountsWriter])
def test_a_row_that_a_crash_cut_short_anywhere_is_redone(tmp_path, kind):
    path, names = tmp_path / "points.csv", ("in/a.jpg", "in/é.jpg")
    whole = continued(kind, path, names)
    within_rows = [n for n in range(1, len(whole)) if not {*whole[n - 1 : n + 1]} & {*b"\r\n"}]
    for end in within_rows:
        path.write_bytes(whole[:end])
        assert continued(kind, path, names) == whole, end
