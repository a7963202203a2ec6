"""An output never takes the place of an input."""

import shutil
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from calotype import Control, ImageEvent, InputError, Notice, Request, demo
from calotype.images import Named, Photo, Traits, load_photo, save_picture
from tests.cli.running import refusal, result
from tests.support import models
from tests.tools import cases


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def photo():
    Image.new("RGB", (32, 24), "red").save(path := Path("a.png"))
    Image.new("RGB", (32, 24), "white").save("b.png")
    before = path.read_bytes()
    yield path
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "flags",
    [
        ["--image", "a.png"],
        ["--image", "b.png", "--mask", "a.png"],
        ["--reference", "a.png"],
        ["--control", "demo-edges", "a.png"],
        ["--image", "a.png", "--grid", "steps=1,2"],
    ],
)
def test_an_input_is_refused_as_the_output(photo, flags):
    Path("folder").mkdir()
    for name in ("a.png", "folder/../a.png", photo.absolute()):
        assert "is the original" in refusal("generate", "a", *flags, "-o", name, "--dry-run")


def test_so_is_a_link_to_one_and_a_read_only_file(photo):
    Path("link.png").hardlink_to(photo)
    assert "is the original" in refusal("generate", "a", "--image", photo, "-o", "link.png")
    photo.chmod(0o444)
    assert "read-only" in refusal("generate", "a", "-o", photo)


def test_so_is_the_picture_whose_settings_are_used():
    result("generate", "a", "--size", "16x16", "--steps", 1, "--device", "cpu", "-o", "g.png")
    for grid in ([], ["--grid", "cfg=1,2"]):
        assert "is the original" in refusal("generate", "--from", "g.png", *grid, "-o", "g.png")


def test_an_event_is_not_saved_over_its_inputs(photo):
    request = Request(controls=(Control("demo-edges", "a.png"),))
    made = ImageEvent(Photo(np.zeros((8, 8, 3), np.uint16)), 0, 0, request, {}, {})
    with pytest.raises(InputError, match="is the original"):
        made.save(photo.absolute())
    assert made.save("b.png") == Path("b.png")
    with pytest.warns(Notice, match="16 bits"):
        made.save("b.jpg")


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_an_upscale_keeps_depth_profile_and_dpi_or_says_so(suffix):
    traits = Traits(imagecodecs.cms_profile("adobergb"), (300, 300))
    green = np.full((8, 8, 3), (1001, 65_000, 7), np.uint16)  # which sRGB does not hold
    source = save_picture(Photo(green, traits), Named(Path(f"a{suffix}")), {}).path
    enlarge = ("upscale", source, "--upscaler", "lanczos", "-o")
    assert result(*enlarge, f"b{suffix}")["notices"] == []
    made = load_photo(f"b{suffix}")
    assert made.traits == traits and made.size == (16, 16) and (made.values == green[0, 0]).all()
    assert "16 bits" in result(*enlarge, "b.jpg")["notices"][0]


@pytest.mark.parametrize(
    ("flags", "instead"),
    [
        (["--lora", "mine.safetensors"], ["--no-lora"]),
        (["--control", "mine.safetensors", "a.png"], ["--no-control"]),
        (["--upscaler", "mine.safetensors", "--hires", "2"], ["--upscaler", "lanczos"]),
        (["--model", "mine.safetensors"], ["--model", demo.NAME]),
        (["--part", "mine.safetensors", "--model", str(models.checkpoint("sd1"))], ["--no-part"]),
    ],
)
def test_a_picture_is_not_made_again_without_a_file_that_shaped_it(photo, flags, instead):
    files = {"--lora": demo.lora_paths()[0], "--control": demo.control_path()}
    files |= {"--upscaler": cases.file("compact", "tools"), "--model": demo.model_path()}
    files["--part"] = models.vae()
    shutil.copy(files[flags[0]], "mine.safetensors")
    quick = ["--size", "32x32", "--steps", "2", "--device", "cpu"]
    result("generate", "a lake", *flags, *quick, "-o", "made.png")
    Path("mine.safetensors").unlink()
    commands = [["generate", "--from", "made.png"]]
    if flags[0] in ("--lora", "--model", "--part"):
        commands.append(["upscale", "made.png", "--redraw", "0.5"])
    for command in commands:
        said = refusal(*command, "--dry-run")
        assert "'mine.safetensors' was not found" in said and instead[0] in said
        result(*command, *instead, "--dry-run", "--device", "cpu")
