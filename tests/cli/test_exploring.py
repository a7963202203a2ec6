import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from calotype import ImageEvent, Request
from calotype.cli.destination import Destination
from calotype.images import Photo
from calotype.provenance import read_settings, restore, text_fields
from tests.cli.running import refusal, result
from tests.support import models
from tests.support.pictures import save_as


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def quick():
    sizes = ["--size", "32x24", "--steps", 2, "--seed", 3]
    return ["--model", models.checkpoint("sd1"), "--device", "cpu", *sizes]


def pictures(*arguments):
    return [np.asarray(Image.open(file)) for file in result("generate", *arguments)["files"]]


def same(first, second):
    return len(first) == len(second) and all(map(np.array_equal, first, second))


def test_from_makes_a_picture_again_and_flags_override_it(quick):
    made = pictures("a cat", *quick, "--cfg", 3, "--variation", "9:0.3", "-o", "cat.png")
    assert same(pictures("--from", "cat.png", "--device", "cpu"), made)
    changed = pictures("a dog", "--from", "cat.png", "--device", "cpu", "--variation", "9:0")
    assert same(changed, pictures("a dog", *quick, "--cfg", 3))
    assert not same(changed, made)


def test_from_says_that_no_seed_makes_a_picture_from_the_canvas(quick):
    settings = read_settings(result("generate", "a lake", *quick)["files"][0])
    painted = replace(settings, seed=None, request={**settings.request, "seed": None})
    save_as(np.zeros((24, 32, 3), np.uint8), Path("painted.png"), text_fields(painted))
    (notice,) = restore("painted.png").notices
    assert "No seed" in notice
    assert notice in result("generate", "--from", "painted.png", "--dry-run")["notices"]


def test_wildcards_that_are_not_expanded_name_their_switch(quick):
    (notice,) = result("generate", "{oak|elm}", *quick, "--dry-run")["notices"]
    assert notice == "Read as plain words: '{oak|elm}'. --wildcards expands wildcards."


def test_a_prompt_list_from_standard_input_with_wildcards(quick, monkeypatch):
    Path("wildcards").mkdir()
    Path("wildcards/animal.txt").write_text("dog")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"a cat\n\na __animal__\n")))
    made = pictures("--prompts", "-", "--wildcards", *quick)
    assert same(made, pictures("a cat", *quick) + pictures("a dog", *quick))


def test_a_mistake_in_the_last_prompt_is_found_before_any_work(quick):
    Path("list.txt").write_text("a cat\n" + "<lora:a:1>" * 65)
    assert "64" in refusal("generate", "--prompts", "list.txt", *quick, "-o", "out/")
    assert not Path("out").exists()


def test_a_grid_gives_its_cells_and_a_sheet(quick):
    report = result(
        "generate", "a", *quick, "--grid", "cfg=2,5", "--grid", "steps=1,2", "-o", "g.png"
    )
    cells = [restore(file).request for file in report["files"]]
    assert [(cell.cfg, cell.steps) for cell in cells] == [(2, 1), (5, 1), (2, 2), (5, 2)]
    assert report["sheet"] == str(Path("g.png").absolute())
    assert result("generate", "a", *quick, "--grid", "cfg=2,5", "--dry-run")["pictures"] == 2


@pytest.mark.parametrize(("name", "kind"), [("a.jpg", "JPEG"), ("a.WEBP", "WEBP")])
def test_other_formats_keep_the_settings(quick, name, kind):
    result("generate", "a cat", *quick, "-o", name)
    assert (Image.open(name).format, read_settings(name).prompt) == (kind, "a cat")


def test_two_commands_that_number_one_name_lose_nothing():
    made = ImageEvent(Photo(np.zeros((8, 8, 3), np.uint8)), 0, 0, Request(), {}, {})

    destinations = [Destination("same/cat.png", several=True) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda where: [where.save(made) for _ in range(60)], destinations))
    assert len(list(Path("same").iterdir())) == 120


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has /dev/full")
def test_output_that_cannot_be_written_gets_one_line(quick):
    command = [sys.executable, "-m", "calotype", "generate", "a", *map(str, quick)]
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "No space left" in done.stderr


def test_a_pasted_block_of_generation_text_fills_in_the_settings(quick):
    block = "a cat\nNegative prompt: a dog\nSteps: 9, Sampler: Heun, CFG scale: 3, Seed: 8"
    request = restore(result("generate", block, *quick)["files"][0]).request
    assert (request.prompt, request.negative, request.sampler) == ("a cat", "a dog", "heun")
    assert (request.cfg, request.steps, request.seed) == (3, 2, 3)


@pytest.fixture
def redrawn(quick):
    """Made from a start picture that has gone since."""
    Image.new("RGB", (32, 24)).save("old.png")
    start = ["--image", "old.png", "--strength", 0.5, "--schedule", "beta"]
    result("generate", "a", *quick, *start, "-o", "cat.png")
    Path("old.png").rename("new.png")
    return ["generate", "--from", "cat.png", "--device", "cpu"]


def test_flags_keep_what_needs_them_and_drop_what_they_replace(redrawn):
    report = result(*redrawn, "--image", "new.png", "--sampler", "DPM++ 2M Karras")
    request = restore(report["files"][0]).request
    assert (request.strength, request.schedule, report["notices"]) == (0.5, "karras", [])
    assert "not both" in refusal(*redrawn, "a\nSteps: 9, Sampler: Heun, Seed: 8")


@pytest.mark.parametrize(
    ("flags", "notice"),
    [
        (["--hires-steps", 3], "--hires-steps has no effect without --hires."),
        (["--face-strength", 0.3], "--face-strength has no effect without --fix-faces."),
        (["--sigmas", "2,1", "--schedule", "beta"], "--schedule has no effect beside --sigmas."),
        (["--cfg", 2, "--grid", "cfg=3"], "--cfg has no effect, since the grid varies it."),
        (["--negative", "b", "--grid", "cfg=3,1"], "The negative prompt has no effect unless"),
    ],
)
def test_a_flag_without_effect_is_named(quick, flags, notice):
    assert notice in " ".join(result("generate", "a", *quick, *flags, "--dry-run")["notices"])


def test_a_grid_may_give_what_another_flag_needs(quick):
    flags = ["--upscaler", "lanczos", "--grid", "hires=1,2", "--dry-run"]
    assert result("generate", "a", *quick, *flags)["pictures"] == 2
    assert "only one of" in refusal("generate", "a", "--grid", "prompt=b,c")
