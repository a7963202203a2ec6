import errno
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from calotype.errors import InputError
from calotype.images import Numbered, Photo, save_picture
from calotype.provenance import Settings, read_settings, text_fields
from tests.support.pictures import save_as

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8)
SETTINGS = Settings(prompt="秘密の猫\nsecret cat", steps=4, seed=1)


def save_numbered(pixels, folder, label, fields):
    return save_picture(Photo(pixels), Numbered(folder, label), fields).path


def failing(code):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    return fail


def test_pixels_come_back(tmp_path):
    path = save_as(PIXELS, tmp_path / "new folder" / "猫.png", {})
    assert np.array_equal(np.array(Image.open(path)), PIXELS)
    assert list(path.parent.iterdir()) == [path]


def test_a_full_disk_leaves_the_old_file_whole(tmp_path, monkeypatch):
    path = tmp_path / "cat.png"
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", failing(errno.ENOSPC))
    with pytest.raises(InputError, match=r"cat\.png: No space left"):
        save_as(PIXELS, path, {})
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_keeps_who_may_read_it(tmp_path, monkeypatch, mode):
    path, while_written = tmp_path / "cat.png", []
    path.touch()
    path.chmod(mode)
    monkeypatch.setattr(os, "fsync", lambda file: while_written.append(os.fstat(file).st_mode))
    save_as(PIXELS, path, {})
    assert [each & 0o777 for each in (*while_written, path.stat().st_mode)] == [mode, mode]


def test_a_file_in_place_of_the_folder_is_named(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(InputError, match="taken"):
        save_numbered(PIXELS, tmp_path / "taken", "", {})


@pytest.mark.parametrize("hard_links", [True, False])
def test_writers_at_the_same_time_never_share_a_name(tmp_path, monkeypatch, hard_links):
    if not hard_links:
        monkeypatch.setattr(Path, "hardlink_to", failing(errno.EPERM))
    monkeypatch.setattr(Path, "iterdir", lambda _: iter(()))  # as if all had looked at once
    with ThreadPoolExecutor(4) as pool:
        paths = list(
            pool.map(lambda n: save_numbered(PIXELS * 0 + n, tmp_path, "a", {}), range(12))
        )
    assert [np.array(Image.open(path))[0, 0, 0] for path in paths] == list(range(12))
    assert len(list(tmp_path.glob("*"))) == 12


@pytest.mark.parametrize(
    ("label", "name"),
    [
        ("7 A (cat:1.2)", "00042-7-a-cat-1-2.png"),
        ("../../x/\0\n", "00042-x.png"),
        ("", "00042.png"),
        ("𠮷" * 900, f"00042-{'𠮷' * 55}.png"),
    ],
)
def test_automatic_names_count_on_and_stay_in_the_folder(tmp_path, label, name):
    (tmp_path / "00041-old.png").touch()
    (tmp_path / "20260101-photo.png").touch()
    assert save_numbered(PIXELS, tmp_path, label, {}) == tmp_path / name


@pytest.mark.parametrize("suffix", [".png", ".JPG", ".webp", ".tif"])
def test_each_format_with_and_without_settings(tmp_path, suffix):
    kept = save_as(PIXELS, tmp_path / f"kept{suffix}", text_fields(SETTINGS))
    assert read_settings(kept) == SETTINGS
    assert read_settings(save_as(PIXELS, tmp_path / f"bare{suffix}", {})) is None


def test_what_a_format_cannot_hold_is_refused(tmp_path):
    with pytest.raises(InputError, match="16,383 pixels"):
        save_as(np.zeros((1, 16_384, 3), np.uint8), tmp_path / "a.webp", {})
    with pytest.raises(InputError, match=r"End the name in \.png"):
        save_as(PIXELS, tmp_path / "a.doc", {})
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("पहाड़ों में सूर्यास्त.jpg", "पहाड़ों-में-सूर्यास्त"),
        ("Mu\u0308nchen \u2764\ufe0f.jpg", "mu\u0308nchen"),
        ("İ" * 40 + ".jpg", "i\u0307" * 23),
        ("00007-a-cat-upscaled.png", "a-cat"),
    ],
)
def test_a_name_keeps_whole_words_and_its_last_one(tmp_path, source, name):
    target = Numbered(tmp_path, Numbered.label_after(tmp_path / source, "upscaled"))
    assert next(target.names(set())) == f"00001-{name}-upscaled.png"
