"""A star belongs to a picture's content."""

import json
import os
import shutil
from pathlib import Path

import pytest

from calotype import InputError, provenance
from calotype_app.gallery import stars
from calotype_app.gallery.index import Filter, PictureIndex

RELEASED = Path(__file__).parents[1] / "release" / "files-2" / "pictures"


@pytest.fixture
def folder(home, tmp_path):
    """Its pictures have one size and one time, and two have one name."""
    for number, name in enumerate(("a.png", "b.png", "best/a.png")):
        (path := tmp_path / "out" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes([number]) * 100)
        os.utime(path, (1000, 1000))
    return tmp_path / "out"


def starred(index):
    index.relist()
    while index.read_some():
        pass
    return sorted(index.search(Filter(starred=True)).rows)


def star(folder, name, *, on=True):
    index = PictureIndex(folder)
    index.relist()
    index.stars.change([p for p in index.search(Filter()).pictures if p.name == name], on=on)
    return starred(index)


def test_two_pictures_of_one_name_and_size_do_not_share_a_star(folder):
    assert star(folder, "a.png") == ["a.png"]
    (folder / "a.png").unlink()
    assert starred(PictureIndex(folder)) == []


def test_a_star_follows_renames_moves_and_a_touch(folder):
    star(folder, "a.png")
    running = PictureIndex(folder)
    assert starred(running) == ["a.png"]
    os.utime((folder / "a.png").rename(folder / "best" / "new.png"), (5, 5))
    assert starred(running) == ["best/new.png"]
    moved = folder.rename(folder.with_name("elsewhere"))
    (moved / "best" / "new.png").rename(moved / "last.png")
    assert starred(PictureIndex(moved)) == ["last.png"]
    assert star(moved, "last.png", on=False) == starred(PictureIndex(moved)) == []


def test_a_star_comes_back_with_its_picture(folder):
    star(folder, "b.png")
    away = (folder / "b.png").rename(folder.parent / "away")
    assert star(folder, "a.png") == ["a.png"]
    away.rename(folder / "back.png")
    assert starred(PictureIndex(folder)) == ["a.png", "back.png"]


def test_listing_hashes_nothing_while_pictures_stay(folder, monkeypatch):
    star(folder, "a.png")
    monkeypatch.delattr(provenance, "content_of")
    assert starred(PictureIndex(folder)) == ["a.png"]


def test_the_released_stars_are_kept_and_then_follow_a_rename(home, tmp_path):
    folder = shutil.copytree(RELEASED, tmp_path / "out")
    assert json.loads((folder / stars.FILE_NAME).read_bytes())["version"] == 1
    away = (folder / "plain.png").rename(tmp_path / "plain.png")
    assert starred(PictureIndex(folder)) == ["Best/redrawn.png"]
    away.rename(folder / "plain.png")
    assert starred(PictureIndex(folder)) == ["Best/redrawn.png", "plain.png"]
    (folder / "plain.png").rename(folder / "new.png")
    assert starred(PictureIndex(folder)) == ["Best/redrawn.png", "new.png"]


@pytest.mark.parametrize("text", ["", '{"version": 3}', '{"version": 2, "starred": [1]}'])
def test_a_file_that_cannot_be_read_is_left_alone(folder, text):
    (folder / stars.FILE_NAME).write_text(text)
    with pytest.raises(InputError, match="newer"):
        star(folder, "a.png")
    assert (folder / stars.FILE_NAME).read_text() == text
