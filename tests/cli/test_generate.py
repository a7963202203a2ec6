import json
import pickle
import signal
import subprocess
import sys
import tempfile
from argparse import ArgumentParser
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from calotype import Engine, Lora, Request, demo
from calotype.cli import generate
from calotype.provenance import restore
from calotype.request import parse
from calotype.system.files import data_folder
from calotype.system.units import memory_size
from tests.cli.running import refusal, result, run
from tests.jobs import files
from tests.support import flow_models, models
from tests.support.pictures import images, picture
from tests.support.system import needs_symlinks


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def quick():
    model = models.checkpoint("sd1")
    return [
        "generate",
        "a cat",
        "--model",
        model,
        "--device",
        "cpu",
        "--size",
        "32x24",
        "--steps",
        1,
    ]


def test_it_writes_the_picture_that_the_api_makes(quick):
    outcome = run(*quick, "--seed", 3, "-o", "new folder/cat.png")
    assert (outcome.status, outcome.out.strip()) == (0, str(Path("new folder/cat.png")))
    assert outcome.err.startswith("32x24, seed 3, ")
    same = {"model": models.checkpoint("sd1"), "size": (32, 24), "steps": 1, "device": "cpu"}
    with Engine() as engine:
        expected = picture(engine, prompt="a cat", seed=3, **same)
    assert np.array_equal(Image.open("new folder/cat.png"), expected)


def test_every_field_of_a_request_has_an_option():
    generate.add_arguments(parser := ArgumentParser())
    options = {action.dest for action in parser._actions}
    upscaling = ("upscale", "scale", "redraw")
    unflagged = {"previews", "idea", *upscaling}
    assert {field.name for field in fields(Request)} - options == unflagged


def test_json_is_one_object_even_with_notices(quick):
    report = result(*quick, "--size", "30x20", "--seed", -1, "--count", 2)
    assert report["seeds"] == [report["seed"], report["seed"] + 1]
    assert [Image.open(file).size for file in report["files"]] == [(32, 24)] * 2
    assert report["peak_bytes"] == report["forecast_bytes"] > 0
    assert {"load", "text", "denoise", "decode"} <= set(report["seconds"])
    assert report["notices"][0].startswith("30x20 becomes 32x24")


def test_only_the_name_that_was_given_is_ever_replaced(quick):
    for name in ("cat.png", "cat-2.png"):
        Path(name).write_text("mine")
    assert run(*quick, "-o", "cat.png", "--count", 2).out.split() == ["cat-1.png", "cat-3.png"]
    assert Path("cat.png").read_text() == Path("cat-2.png").read_text() == "mine"
    assert result(*quick, "-o", "cat.png")["files"] == [str(Path("cat.png").absolute())]
    assert Image.open("cat.png").size == (32, 24)
    assert Path(result(*quick, "-o", "all.png/")["files"][0]).parent.name == "all.png"


def test_a_tilde_that_no_shell_expanded_means_home(quick, tmp_path, monkeypatch):
    home = tmp_path / "home"
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(home))
    assert result(*quick, "-o", "~/cat.png")["files"] == [str(home / "cat.png")]
    Image.new("L", (32, 24), 255).save(home / "mask.png")
    result(*quick, "--image", "~/cat.png", "--mask", "~/mask.png", "-o", "~/again.png")
    assert result("inspect", "~/again.png")["prompt"] == "a cat"
    request = restore(home / "again.png").request
    assert (request.image, request.mask) == (str(home / "cat.png"), str(home / "mask.png"))
    klein = ["--model", flow_models.model("flux2-klein")]
    assert result(*quick, *klein, "--reference", "~/cat.png", "--dry-run")["verdict"] == "fits"
    with Engine() as engine:
        (image,) = images(engine, replace(request, device="cpu"))
    assert image.save("~/more").parent == home / "more"
    assert list(tmp_path.iterdir()) == [home]


@needs_symlinks
def test_a_picture_that_cannot_be_written_is_not_lost(quick, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "spare"))
    Path("file").touch()
    Path("cat.png").symlink_to("file/cat.png")
    assert "The picture is safe in" in refusal(*quick, "-o", "cat.png")
    (rescued,) = (unsaved := data_folder() / "unsaved").iterdir()
    rescued.unlink()
    unsaved.rmdir()
    unsaved.touch()
    assert "The picture is safe in" in refusal(*quick, "-o", "cat.png")
    assert len(list(tmp_path.glob("spare/*.png"))) == 1


def test_a_dry_run_plans_what_a_real_run_uses(quick):
    planned = result(*quick, "--dry-run")
    assert (planned["files"], planned["peak_bytes"], planned["verdict"]) == ([], 0, "fits")
    assert "fits: at most" in run(*quick, "--dry-run").out
    assert not list(Path().iterdir())
    assert planned["forecast_bytes"] == result(*quick)["peak_bytes"]


def test_the_demo_says_what_it_is():
    outcome = run("generate", "hills", "--device", "cpu", "--size", 64, "--steps", 1)
    assert outcome.status == 0
    for expected in (demo.NOTICE, demo.EXAMPLE_PROMPTS[0], "calotype models"):
        assert expected in outcome.err


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("--steps 0", "--steps"),
        ("--steps many", "--steps"),
        ("--size 512x", "--size"),
        ("--size 0x512", "--size"),
        ("--size 99999x99999", "8192"),
        ("--cfg nan", "--cfg"),
        ("--cfg 7,5", "--cfg"),
        ("--seed -5", "--seed"),
        ("--count 0", "--count"),
        ("--clip-skip 9", "skip"),
        ("--sampler plms", "dpmpp-2m"),
        ("--schedule cosine", "karras"),
        ("--rng gpu", "cpu, cuda"),
        ("--memory lots", "4GiB"),
        ("--memory 4", "4GiB"),
        ("--memory 1MiB --size 256 --vae-tiling off", "--memory"),
        ("--device 99", "--device"),
        ("--device cuda", "--device"),
        ("--kernels matrix", "--kernels"),
        ("--strength 0.5", "--image"),
        ("--mask mask.png", "--image"),
        ("--image missing.png", "missing.png"),
        ("--hires 0.5", "--hires"),
        ("--lora missing.safetensors:0.5", "missing.safetensors"),
        ("--lora style.safetensors:strong", "strength"),
        ("--part missing.safetensors", "missing.safetensors"),
        ("--model missing.safetensors", "missing.safetensors"),
        ("-o cat.gif", ".png"),
        ("--step 3", "--step"),
        ("on a mat", "quotes"),
    ],
)
def test_an_impossible_option_gets_one_message(quick, options, named):
    assert named in refusal(*quick, *options.split())
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda whole: whole[: len(whole) // 2], "bytes"),
        (lambda whole: b"", "empty"),
        (lambda whole: b"<!DOCTYPE html><title>Sign in</title>", "web page"),
        (lambda whole: pickle.dumps({"state_dict": {}}), "pickle"),
        (lambda whole: models.vae().read_bytes(), "a VAE"),
    ],
)
def test_an_unusable_model_gets_one_message(quick, content, cause):
    Path("model.safetensors").write_bytes(content(models.checkpoint("sd1").read_bytes()))
    message = refusal(*quick, "--model", "model.safetensors")
    assert "model.safetensors" in message
    assert cause in message


def test_files_in_the_wrong_role_get_one_message(quick):
    model, lora = models.checkpoint("sd1"), files.write_lora(Path("ink.safetensors"))
    assert "a LoRA" in refusal(*quick, "--model", lora)
    assert "a LoRA" in refusal(*quick, "--part", lora)
    assert model.name in refusal(*quick, "--lora", model)
    assert "ink.safetensors" in refusal(*quick, "--image", lora)
    assert "not a folder" in refusal(*quick, "-o", "ink.safetensors/cat.png")
    alone = files.copy(flow_models.model("z-image"), Path("a/b/c/d/z.safetensors"))
    assert "Qwen3" in refusal(*quick, "--model", alone)


def test_a_black_picture_is_never_saved(quick):
    files.write_damaged(Path("bad.safetensors"), "first_stage_model.decoder.conv_in.bias")
    assert "decode stage" in refusal(*quick, "--model", "bad.safetensors")
    assert not list(Path().glob("*.png"))


@pytest.mark.parametrize(
    ("read", "text", "value"),
    [
        (parse.size, "768 × 512", (768, 512)),
        (parse.size, "640", (640, 640)),
        (parse.byte_count, "1.5GiB", 3 * 2**29),
        (parse.byte_count, "4 gb", 4 * 10**9),
        (parse.byte_count, "128M", 2**27),
        (parse.byte_count, "65536", 65536),
        (parse.lora, r"C:\loras\a.safetensors", Lora(r"C:\loras\a.safetensors")),
        (parse.lora, r"C:\loras\a.safetensors:-0.5", Lora(r"C:\loras\a.safetensors", -0.5)),
    ],
)
def test_values_as_people_type_them(read, text, value):
    assert read(text) == value


# Windows sends Ctrl+C only to a whole console, so there the program signals itself.
INTERRUPTS_ITSELF = """
import os, runpy, signal, threading, time

def interrupt():
    while sum(name.endswith(".png") for name in os.listdir()) < 2:
        time.sleep(0.01)
    signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=interrupt, daemon=True).start()
runpy.run_module("calotype", run_name="__main__")
"""


def test_ctrl_c_keeps_finished_pictures_and_leaves_nothing_else(quick):
    is_posix = sys.platform != "win32"
    program = ["-m", "calotype"] if is_posix else ["-c", INTERRUPTS_ITSELF]
    with subprocess.Popen(
        [sys.executable, *program, *map(str, quick), "--count", "10000"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=(lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) if is_posix else None,
    ) as process:
        first = process.stdout.readline()
        if is_posix:
            process.send_signal(signal.SIGINT)
        listed = [first.strip(), *process.stdout.read().splitlines()]
        assert (process.stderr.read(), process.wait()) == ("Stopped.\n", 130)
    assert sorted(path.name for path in Path().iterdir()) == listed


def test_a_model_that_lacks_a_part_names_its_download(quick):
    alone = files.copy(flow_models.model("z-image"), Path("a/b/c/d/z.safetensors"))
    assert "`calotype download flux1-vae` fetches FLUX.1 VAE." in refusal(*quick, "--model", alone)


def test_a_refusal_names_the_memory_of_the_hungriest_stage():
    options = ("--size", "512x512", "--memory", "1MiB", "--device", "cpu", "--dry-run", "--json")
    report = json.loads(run("generate", "hills", *options).out)
    assert f"needs at least {memory_size(report['forecast_bytes'])} " in report["advice"]
