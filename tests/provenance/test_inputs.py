"""A record's inputs are found by their content, wherever they have gone."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from calotype import Engine, Request, demo
from calotype.prompts.tags import without_folders
from calotype.provenance import identity, inputs, known_files, read_settings, restore
from calotype.system.files import data_folder, stamp_of
from tests.cli.running import run
from tests.support import models
from tests.support.pictures import images, save_as

QUICK = {"prompt": "a lake", "steps": 1, "seed": 1, "size": (32, 32), "device": "cpu"}
MASK = np.pad(np.full((16, 16), 255, np.uint8), 8)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("CALOTYPE_HOME", str(tmp_path / "home"))


@pytest.fixture(scope="module")
def make():
    with Engine() as engine:
        yield lambda **options: images(engine, Request(**QUICK | options))[0]


@pytest.fixture
def out(tmp_path):
    (folder := tmp_path / "pictures" / "out").mkdir(parents=True)
    return folder


def noise(seed):
    return np.random.default_rng(seed).integers(0, 256, (32, 32, 3), np.uint8)


def written(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return path


def moved(path, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    return path.rename(target)


def to_another_computer(monkeypatch, tmp_path):
    monkeypatch.setenv("CALOTYPE_HOME", str(tmp_path / "other-home"))


def touch(out, monkeypatch):
    for path in out.glob("*.bmp"):
        os.utime(path, (5, 5))
    return out


def rename_onto_a_board(out, monkeypatch):
    for number, path in enumerate(list(touch(out, monkeypatch).glob("*.bmp"))):
        moved(path, out / "best" / f"{number}.bmp")
    return out


def rename_the_folder(out, monkeypatch):
    renamed = out.rename(out.with_name("renamed"))
    out.mkdir()  # as the next picture does
    return renamed


def move_the_folder(out, monkeypatch):
    return moved(out, out.parents[1] / "archive" / "2026" / "kept")


def copy_to_another_computer(out, monkeypatch):
    to_another_computer(monkeypatch, out.parents[1])
    copy = shutil.copytree(out, out.parents[1] / "usb" / "copy", copy_function=shutil.copyfile)
    shutil.rmtree(out)
    return copy


@pytest.mark.parametrize(
    "change",
    [touch, rename_onto_a_board, rename_the_folder, move_the_folder, copy_to_another_computer],
)
def test_inputs_are_found_wherever_they_go(make, out, monkeypatch, change):
    """BMPs of one shape have one size, so only their content tells them apart."""
    start, edges, _ = (written(out / f"{seed}.bmp", noise(seed)) for seed in range(3))
    mask = written(out / "mask.bmp", MASK)
    made = make(image=start, mask=mask, controls=[(demo.control_path(), edges)])
    contents = [path.read_bytes() for path in (start, mask, edges)]
    (out / "board").mkdir()
    made.save(out / "board" / "made.png")
    restored = restore(change(out, monkeypatch) / "board" / "made.png")
    assert restored.notices == ()
    assert [path.read_bytes() for path in restored.request.picture_paths()] == contents


def test_from_stops_at_a_changed_input_until_it_is_given_anew(make, out):
    start = written(out / "start.bmp", noise(10))
    made, before = make(image=start).save(out / "made.png"), start.stat()
    os.utime(written(start, noise(11)), ns=(before.st_atime_ns, before.st_mtime_ns))
    again = ("generate", "--from", made, "--device", "cpu", "-o", out / "again.png")
    status, _, said = run(*again)
    assert status == 2 and "start.bmp" in said and "--image" in said
    assert not (out / "again.png").exists()
    status, _, said = run(*again, "--image", start)
    assert status == 0 and "not found" not in said


def test_from_does_not_put_the_demo_in_place_of_a_model_that_has_gone(make, out):
    model = Path(shutil.copy(models.checkpoint("sd1"), out / "mine.safetensors"))
    again = ("generate", "--from", make(model=model).save(out), "--device", "cpu", "-o", out)
    model.unlink()
    status, _, said = run(*again)
    assert status == 2 and "mine.safetensors" in said and "--model" in said
    assert run(*again, "--model", "demo").status == 0


def test_a_search_hashes_only_files_of_the_right_size_and_is_bounded(out, monkeypatch):
    wanted = written(out / "wanted.bmp", noise(20))
    content = identity.identify(wanted)
    for seed in range(20):
        os.utime(written(out / f"{seed}.bmp", noise(100 + seed)), (seed, seed))
        written(out / f"{seed}.png", MASK)
    hashed, content_of = [], identity.content_of
    monkeypatch.setattr(identity, "content_of", lambda p: hashed.append(p) or content_of(p))
    monkeypatch.setattr(identity, "MAX_HASHED", 3 * content.size)
    target = moved(wanted, out / "deep" / "renamed.bmp")
    with monkeypatch.context() as limited:
        limited.setattr(identity, "MAX_SEARCHED", 30)
        assert identity.locate(content) is None
    hashed.clear()
    assert identity.locate(content) == target
    assert len(set(hashed)) == 5 and {path.suffix for path in hashed} == {".bmp"}


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_arrays_are_kept_here_and_only_the_mask_travels(make, out, monkeypatch, tmp_path, suffix):
    made = make(image=noise(30), mask=MASK)
    path = made.save(out / f"made{suffix}")
    with Engine() as engine:
        (again,) = images(engine, replace(restore(path).request, device="cpu"))
    assert np.array_equal(again.pixels, made.pixels)
    to_another_computer(monkeypatch, tmp_path)
    assert list(restore(path).missing) == ["image"]
    written(out / "other.png", noise(31))
    flags = ("--image", out / "other.png", "--device", "cpu", "-o", out / "again.png")
    assert run("generate", "--from", path, *flags)[0] == 0
    assert np.array_equal(Image.open(restore(out / "again.png").request.mask), MASK)


def test_a_mask_that_shows_more_than_a_shape_stays_at_home(make, out):
    on_a_copy = np.maximum(noise(40), MASK[..., None])
    assert "base64" not in make(image=noise(40), mask=on_a_copy).metadata["calotype"]
    long = make(image=noise(40), mask=MASK, negative="雪" * 4500)
    assert "base64" not in long.metadata["calotype"]


def test_the_oldest_kept_inputs_go_past_the_limit(make, out, monkeypatch):
    monkeypatch.setattr(inputs, "MAX_KEPT_FILES", 2)
    paths = [make(image=noise(seed)).save(out) for seed in (50, 51, 50, 52)]
    assert [bool(restore(path).missing) for path in paths] == [False, True, False, False]


def test_a_record_holds_no_name_of_an_input(make, out):
    start = written(out / "00001-my-secret-prompt.png", noise(60))
    assert "secret" not in str(make(image=start, mask=written(out / "secret.png", MASK)).metadata)
    assert "secret" not in str(make(image=start, upscale=True, size=None).metadata)


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("a <lora:/home/me/my loras/ink.safetensors:0.5> b/c", "a <lora:ink.safetensors:0.5> b/c"),
        (r"<LyCO: C:\Users\me\ink:1> <lora:\\nas\me\ink>", "<LyCO: ink:1> <lora:ink>"),
        ("<lora:~/me/ink> <embedding:../me/blur>", "<lora:ink> <embedding:blur>"),
        ("(embedding:/home/me/blur:1.2) and/or", "(embedding:blur:1.2) and/or"),
        (r"embedding:D:\My Files\blur.pt, a/b", "embedding:blur.pt, a/b"),
        ("# <lora:/home/me/ink", "# <lora:ink"),
        ("<lora:styles/ink> <lora:~ink> embedding:bad/blur /usr/bin", None),
    ],
)
def test_folders_are_taken_out_of_tags(typed, shown):
    assert without_folders(typed) == (shown or typed)


def test_a_path_in_a_prompt_stays_on_this_computer(make, out, tmp_path, monkeypatch):
    lora = demo.lora_paths()[0]
    prompt, negative = f"a lake <lora:/home/secret/{lora.name}:0.5>", "embedding:/secret/blur.pt"
    made = make(prompt=prompt, negative=negative)
    path = made.save(out / "made.png")
    assert b"secret" not in path.read_bytes() and "secret" not in str(made.metadata)
    assert (restore(path).request.prompt, restore(path).request.negative) == (prompt, negative)
    to_another_computer(monkeypatch, tmp_path)
    with Engine() as engine:
        (again,) = images(engine, replace(restore(path).request, device="cpu"))
    assert np.array_equal(again.pixels, made.pixels)
    assert not np.array_equal(make().pixels, made.pixels)


def test_enlarging_passes_on_no_path_of_the_original(make, out):
    text = "a <lora:/secret/ink:1>\nSteps: 9, Sampler: Euler, Seed: 5, Model: C:\\secret\\xl"
    original = save_as(noise(61), out / "original.png", {"parameters": text})
    fields = make(image=original, upscale=True, size=None).metadata
    assert "Model: xl" in fields["parameters"] and "secret" not in str(fields)


def with_first_keys(made, path, **files):
    """As releases that knew no content recorded it."""
    own = json.loads(made.metadata["calotype"])
    (folder := data_folder() / "known-files-v1").mkdir()
    shutil.rmtree(folder.with_name("known-files-v2"))
    for role, file in files.items():
        key = known_files.key_of(file, stamp_of(file))
        (folder / key).write_bytes(os.fsencode(file))
        own["request"]["files"][role] = [{"name": file.name, "key": key}]
    return save_as(made.pixels, path, {"calotype": json.dumps(own)})


def test_an_old_record_follows_a_move_and_from_then_on_a_touch(make, out):
    start = written(out / "start.png", noise(70))
    path = with_first_keys(make(image=start), out / "made.png", image=start)
    start = moved(start, out / "best" / "renamed.png")
    assert restore(path).request.image == str(start)
    os.utime(start, (5, 5))
    assert restore(path).request.image == str(start)


@pytest.mark.parametrize("is_old", [False, True])
def test_a_model_file_survives_a_touch_but_no_change(make, out, tmp_path, is_old):
    lora = Path(shutil.copy(demo.lora_paths()[0], tmp_path / "private.safetensors"))
    made = make(loras=[lora])
    path = with_first_keys(made, out / "a.png", loras=lora) if is_old else made.save(out)
    assert read_settings(path).loras[0].hash
    os.utime(lora, (5, 5))
    assert [each.file for each in restore(path).request.loras] == [str(lora)]
    shutil.copy(demo.lora_paths()[1], lora)
    assert str(lora) not in [each.file for each in restore(path).request.loras]
