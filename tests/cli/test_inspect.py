import numpy as np
import pytest
from PIL import Image

from tests.cli.running import refusal, result, run
from tests.jobs import files
from tests.support import flow_models, models
from tests.support.pictures import save_as

BLACK = np.zeros((8, 8, 3), np.uint8)


@pytest.mark.parametrize(
    ("make", "kind", "family"),
    [
        (lambda: models.checkpoint("sd1"), "checkpoint", "sd1"),
        (lambda: models.folder("sdxl"), "checkpoint", "sdxl"),
        (lambda: models.part("sd2", "denoiser"), "denoiser", "sd2"),
        (lambda: flow_models.model("flux2-klein"), "denoiser", "flux2-klein"),
        (lambda: flow_models.files("flux2-klein")["qwen3"], "text-encoder", None),
        (models.vae, "vae", None),
    ],
)
def test_a_model_file(make, kind, family):
    facts = result("inspect", make())
    assert (facts["kind"], facts["family"]) == (kind, family)
    assert "M weights in F32" in run("inspect", make()).out


def test_missing_parts_are_named():
    assert len(result("inspect", models.part("sd1", "denoiser"))["missing"]) == 2


def test_an_embedding(tmp_path):
    path = files.write_embedding(tmp_path / "word.safetensors", width=768)
    assert result("inspect", path) == {"kind": "embedding", "family": "sd1"}


def test_a_lora_alone_and_against_models(tmp_path):
    lora = files.write_lora(tmp_path / "ink.safetensors")
    facts = result("inspect", lora)
    assert (facts["kind"], facts["rank"], facts["layers_matched"]) == ("lora", 4, None)
    facts = result("inspect", lora, "--against", models.checkpoint("sd1"))
    assert (facts["layers"], facts["layers_matched"], facts["refusal"]) == (2, 2, None)
    facts = result("inspect", lora, "--against", flow_models.model("flux2-klein"))
    assert facts["layers_matched"] == 0
    assert facts["refusal"]
    assert "--against" in refusal("inspect", lora, "--against", models.vae())
    assert "--against" in refusal("inspect", models.vae(), "--against", models.checkpoint("sd1"))


def test_a_png_gives_back_its_settings(tmp_path):
    prompt, path = "雪国\n  two\nthree ", tmp_path / "out.png"
    options = ["--negative", "犬", "--seed", 5, "--steps", 1, "--sampler", "Euler a", "--size", 32]
    model = ["--model", models.checkpoint("sd1"), "--device", "cpu"]
    assert run("generate", prompt, *options, *model, "-o", path).status == 0
    expected = {"kind": "image", "prompt": prompt, "negative": "犬", "seed": 5, "steps": 1}
    expected |= {"sampler": "euler-a", "size": [32, 32], "cfg": 7, "family": "sd1"}
    assert result("inspect", path).items() >= expected.items()
    assert result("inspect", path.rename(tmp_path / "no suffix"))["prompt"] == prompt


def test_controls_and_regions_are_shown_as_words(tmp_path):
    Image.new("L", (32, 32), 255).save(white := tmp_path / "white.png")
    steering = ["--control", "demo-edges", white, "--region", white, "night"]
    result(
        "generate",
        "a",
        *steering,
        "--size",
        32,
        "--steps",
        1,
        "--device",
        "cpu",
        "-o",
        tmp_path / "a.png",
    )
    shown = run("inspect", tmp_path / "a.png").out
    assert "controls (file demo-edges.safetensors, map none" in shown
    assert "regions (prompt night)" in shown


def test_a_picture_without_settings(tmp_path):
    facts = result("inspect", save_as(BLACK, tmp_path / "photo.png", {}))
    assert (facts["kind"], facts["prompt"]) == ("image", None)


def test_a_strangers_text_cannot_steer_the_terminal(tmp_path):
    fields = {"parameters": "a \x1b[2J cat\nSteps: 3, Seed: 1, Model: \x1b]0;title\x07"}
    out = run("inspect", save_as(BLACK, tmp_path / "theirs.png", fields)).out
    assert r"a \x1b[2J cat" in out
    assert out.replace("\n", "").isprintable()


@pytest.mark.parametrize("name", ["missing.png", "missing.safetensors", "x" * 5000])
def test_a_missing_file(name):
    assert name[:50] in refusal("inspect", name)
