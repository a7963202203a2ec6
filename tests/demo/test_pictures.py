"""On trained weights a fault shows as a bad picture, which random weights cannot tell."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from calotype import Engine, demo
from calotype.cli import main
from calotype.request.sampler_names import SAMPLERS
from tests.demo import cases, measures
from tests.support.pictures import picture, psnr


def test_first_picture_needs_no_driver_and_matches_diffusers(tmp_path):
    file = tmp_path / "out.png"
    arguments = ["generate", cases.PROMPT, "--seed", str(cases.SEED), "-o", str(file), "--json"]
    bare = {"VK_DRIVER_FILES": "none", "VK_ICD_FILENAMES": "none", "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-m", "calotype", *arguments]
    done = subprocess.run(command, env=os.environ | bare, capture_output=True, check=True)
    assert demo.NOTICE in json.loads(done.stdout)["notices"]
    with Image.open(file) as image:
        assert psnr(np.array(image), cases.reference("default")) >= 40


def test_every_path_matches_diffusers(path_options):
    job = {"prompt": cases.PROMPT, "seed": cases.SEED, **cases.CASES["small"], **path_options}
    with Engine() as engine:
        assert psnr(picture(engine, **job), cases.reference("small")) >= 40


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_every_sampler_gives_a_clean_picture(sketch, sampler):
    pixels = sketch("green hills at noon, clear sky", 1, sampler=sampler, schedule=None, steps=8)
    assert measures.grain(pixels) < 0.3
    assert np.median(measures.unevenness(pixels[measures.SKY])) < 0.01
    # Neither washed out nor burnt: the recipe paints this part of a noon sky about #53a2e5.
    assert measures.colour(pixels, measures.SKY) * 255 == pytest.approx((83, 162, 229), abs=15)
    assert (pixels[128:].argmax(2) == 1).mean() > 0.1  # the hills are green, lake or no lake


@pytest.mark.parametrize("lora", demo.lora_paths(), ids=lambda path: path.stem)
def test_each_lora_fits_and_names_its_trigger(lora, capsys):
    assert main(["inspect", str(lora), "--against", str(demo.model_path()), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["layers"] == report["layers_matched"] == 147
    assert report["trigger_words"] == [lora.stem]


def test_checkpoint_stays_small():
    assert demo.model_path().stat().st_size < 25e6
