from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from calotype import demo
from calotype.provenance import read_settings, restore, restore_original
from tests.cli.running import refusal, result, run
from tests.support import models
from tests.support.flow_cases import picture as waves
from tests.tools import cases


@pytest.fixture(autouse=True)
def with_pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(waves(24, 16)).save("a.png")
    Image.fromarray(waves(10, 10)).save("b.jpg")


def test_an_upscale_is_named_after_its_picture():
    picture = Path("a.png").rename("00003-7-a-pine-forest-by-a-lake-at-night-under-a-full-moon.png")
    (file,) = result("upscale", picture, "--upscaler", "lanczos", "--device", "cpu")["files"]
    assert (
        Path(file).name.partition("-")[2]
        == "7-a-pine-forest-by-a-lake-at-night-under-a-ful-upscaled.png"
    )


def test_several_pictures_at_the_upscalers_own_scale():
    upscaler = ["--upscaler", cases.file("span", "tools"), "--device", "cpu"]
    report = result("upscale", "a.png", "b.jpg", *upscaler, "--steps", 3)
    assert [Image.open(file).size for file in report["files"]] == [(96, 64), (40, 40)]
    assert Path(report["files"][0]).name == "00001-a-upscaled.png"
    assert report["notices"] == ["--steps has no effect on a picture that is only enlarged."]
    forecast = result("upscale", "a.png", *upscaler, "--dry-run")
    assert (forecast["size"], forecast["stages"][0]["name"]) == ([96, 64], "upscale")


def test_the_original_is_never_overwritten():
    assert "is the original" in refusal("upscale", "a.png", "-o", "./a.png")
    assert Image.open("a.png").size == (24, 16)


def test_redrawing_uses_the_pictures_own_model_and_prompt():
    model, quick = models.checkpoint("sd1"), ["--device", "cpu", "--steps", 2]
    result("generate", "a cat", "--model", model, "--size", "32x32", *quick, "-o", "cat.png")
    (file,) = result("upscale", "cat.png", "--redraw", 0.5, *quick)["files"]
    request = restore(file).request
    assert (request.prompt, request.model, request.redraw) == ("a cat", str(model), 0.5)
    (plain,) = result("upscale", "cat.png", "--device", "cpu")["files"]
    assert read_settings(plain).prompt == "a cat" and restore(plain).request.upscale
    other = models.checkpoint("sd1", seed=1)
    for flags, used in (([], model), (["--model", other], other)):
        later = result("upscale", plain, "--scale", 0.5, "--redraw", 0.5, *flags, *quick)
        request = restore(later["files"][0]).request
        assert (request.prompt, request.model) == ("a cat", str(used))
    Path("cat.png").rename("moved.png")
    assert restore_original(Path(plain)).request.prompt == "a cat"
    Path("moved.png").rename("cat.png")
    (again,) = result("generate", "--from", file, "--device", "cpu")["files"]
    assert np.array_equal(Image.open(again), Image.open(file))


def test_a_control_with_its_settings():
    control = ["--control", demo.control_path(), "a.png"]
    quick = ["generate", "hills", "--device", "cpu", "--steps", 1, "--size", "48x32"]
    (file,) = result(*quick, *control, "map=canny", "strength=0.5", "end=1")["files"]
    (used,) = restore(file).request.controls
    assert (used.map, used.strength) == ("canny", 0.5)
    assert "cannot take 'weight=1'" in refusal(*quick, *control, "weight=1")
    assert "a file and then a picture" in refusal(*quick, *control[:2])


def test_cannys_thresholds_change_the_picture_and_are_recorded():
    job = ["generate", "hills", "--device", "cpu", "--steps", 1, "--size", "48x32", "--seed", 1]
    job += ["--control", demo.control_path(), "a.png"]
    given = ((), ("low=1", "high=2"))
    usual, busy = (result(*job, "map=canny", *each)["files"][0] for each in given)
    assert not np.array_equal(Image.open(usual), Image.open(busy))
    (again,) = result("generate", "--from", busy, "--device", "cpu")["files"]
    assert np.array_equal(Image.open(again), Image.open(busy))
    assert "above the high one, 200" in refusal(*job, "map=canny", "low=300")
    assert "need map=canny" in refusal(*job, "low=50")


def test_the_summary_gives_no_seed_and_no_one_size_for_several():
    summary = run("upscale", "a.png", "b.jpg", "--device", "cpu").err.splitlines()[-1]
    assert summary.startswith("2 sizes, ") and "seed" not in summary
