"""What release 0.1 wrote still opens whole, and its pictures can be made again."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from calotype import Engine, Request
from calotype.provenance import restore
from tests.release import commands
from tests.support import models
from tests.support.pictures import images, psnr

FILES = Path(__file__).with_name("files")
PICTURES = ("plain", "lora", "start-image", "mask", "hires", "long-prompt", "syntax")
#: They were made with numpy. The GPU paths round to f16.
LEAST_PSNR = {"cpu": 60, "gpu": 45}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """As the maker of the pictures left it. Its known files have relative paths."""
    monkeypatch.setenv("CALOTYPE_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(shutil.copytree(FILES / "inputs", tmp_path / "inputs"))
    for path in Path().iterdir():
        os.utime(path, (1_700_000_000, 1_700_000_000))
    shutil.copytree(FILES / "known-files-v1", tmp_path / "home" / "data" / "known-files-v1")
    return tmp_path / "home"


def closeness(engine, name, request):
    (image,) = images(engine, request)
    with Image.open(FILES / f"{name}.png") as stored:
        return psnr(image.pixels, np.array(stored.convert("RGB")))


def test_old_pictures_are_made_again(path_options):
    restored = {name: restore(FILES / f"{name}.png") for name in PICTURES}
    (notice,) = restored.pop("syntax").notices  # for its curly quotes
    assert "may differ: CLIP now reads typographic marks as plain ones." in notice
    assert {name: each.notices for name, each in restored.items() if each.notices} == {}
    with Engine() as engine:
        scores = {
            name: closeness(engine, name, replace(each.request, **path_options))
            for name, each in restored.items()
        }
    assert min(scores.values()) > LEAST_PSNR[path_options["device"]], scores


@pytest.mark.parametrize(
    ("name", "change"),
    [("lora", {"loras": ()}), ("long-prompt", {"negative": ""}), ("hires", {"hires_steps": 6})],
)
def test_another_request_would_be_noticed(name, change):
    request = replace(restore(FILES / f"{name}.png").request, device="cpu", **change)
    with Engine() as engine:
        assert closeness(engine, name, request) < LEAST_PSNR["gpu"] - 5


def test_a_converted_gguf_makes_its_picture():
    request = replace(
        restore(FILES / "converted.png").request,
        model=FILES / "tiny-sd1-Q4_0.gguf",
        parts=[models.part("sd1", slot) for slot in ("text_encoder", "vae")],
        device="cpu",
    )
    with Engine() as engine:
        assert closeness(engine, "converted", request) > LEAST_PSNR["cpu"]


def test_an_old_queued_job_makes_its_picture():
    stored = json.loads((FILES / "queue.json").read_bytes())["jobs"][0]["request"]
    with Engine() as engine:
        request = replace(Request.from_dict(stored), count=1)
        assert closeness(engine, "plain", request) > LEAST_PSNR["cpu"]


def test_the_model_folders_are_kept(home):
    (home / "config").mkdir()
    shutil.copy(FILES / "library.json", home / "config")
    listing = json.loads(commands.run("models --json")[1])
    assert list(map(Path, listing["folders"])) == [Path("/models"), Path("/Modèles/猫")]
    assert Path(listing["download_folder"]) == Path("/models/downloads")
