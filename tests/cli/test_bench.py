"""`calotype bench`, on a model small enough for a test."""

import json

import pytest

from calotype.benchmark import measure, subjects
from calotype.benchmark.shapes import clip_shapes, prefixed, unet_shapes, vae_shapes
from calotype.cli import main
from tests.conftest import on_a_gpu


def small_layout():
    return (
        prefixed("model.diffusion_model.", unet_shapes((64, 64), (1, 0), 1))
        | prefixed("first_stage_model.", vae_shapes((32, 32, 32, 32), 1))
        | prefixed("cond_stage_model.transformer.", clip_shapes(layers=1))
    )


@pytest.fixture(autouse=True)
def small_subject(monkeypatch):
    subject = subjects.Benchmark("Small", {"small.safetensors": small_layout}, 32, cfg=True)
    monkeypatch.setitem(subjects.SUBJECTS, "sd1", subject)
    monkeypatch.setattr(measure, "_WARM_SECONDS", 0)


def test_json_has_a_step_and_a_decode(capsys):
    assert main(["bench", "sd1", "--device", "cpu", "--repeats", "1", "--json"]) == 0
    work = json.loads(capsys.readouterr().out)["work"]
    assert list(work) == ["Small 32² step, with CFG", "Small 32² decode"]
    assert all(each["seconds"] > 0 and each["operations"] > 1e6 for each in work.values())


@on_a_gpu
def test_the_profile_names_each_kernel(capsys, path_options):
    kernels = path_options["kernels"]
    options = ["--device", "gpu", "--kernels", kernels, "--repeats", "1", "--profile"]
    assert main(["bench", "sd1", *options]) == 0
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()]
    products = [row for row in rows if row[0].startswith(f"| matmul_{kernels}")]
    assert products and all(float(row[2]) > 0 for row in products)


@pytest.mark.parametrize("arguments", [["sd9"], ["--repeats", "0"], ["--side", "100"]])
def test_bad_options_are_refused(capsys, arguments):
    assert main(["bench", *arguments]) == 2
    assert capsys.readouterr().err.count("\n") == 1
