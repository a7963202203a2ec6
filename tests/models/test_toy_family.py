"""A family that is one file, dropped among the others, works through the whole command line."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from calotype.cli import main
from calotype.formats import open_tensors
from calotype.formats.writers import write_safetensors
from calotype.models import families
from calotype.models.family import FAMILIES
from calotype.models.loading import registry
from tests.support import models
from tests.support.pictures import psnr


@pytest.fixture
def toy(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            families, "__path__", [*families.__path__, str(Path(__file__).with_name("toy"))]
        )
        registry.discover()
        yield FAMILIES["toy"]
    registry.discover()


def test_it_runs_with_a_lora_through_inspect_generate_and_convert(toy, tmp_path, capsys):
    def run(*arguments):
        assert main(list(map(str, arguments))) == 0
        return capsys.readouterr().out

    def generate(model, *options, prompt="a red fox"):
        picture = tmp_path / "out" / f"{len(list(tmp_path.glob('out/*')))}.png"
        run(
            "generate",
            prompt,
            "--model",
            model,
            "--seed",
            1,
            "--device",
            "cpu",
            "-o",
            picture,
            *options,
        )
        return np.asarray(Image.open(picture))

    model, *_ = [
        write_safetensors((tmp_path / name).with_suffix(".safetensors"), models.seeded(layout()))
        for name, layout in sys.modules["calotype.models.families.toy"].FILES.items()
    ]
    shapes = {"plaything.stir.lora_A.weight": (4, 64), "plaything.stir.lora_B.weight": (64, 4)}
    lora = write_safetensors(tmp_path / "lora.safetensors", models.seeded(shapes))

    facts = json.loads(run("inspect", model, "--json"))
    assert (facts["family"], facts["defaults"]["steps"]) == ("toy", 2)
    assert [part["role"] for part in facts["parts"]] == ["denoiser", "letters", "vae"]
    report = json.loads(run("inspect", lora, "--against", model, "--json"))
    assert (report["made_for"], report["layers_matched"]) == ("Toy", 1)

    adapted = generate(model, "--lora", lora)
    assert psnr(adapted, generate(model)) < 30
    assert psnr(adapted, generate(model, "--lora", lora, prompt="a tall grey heron")) < 30

    run("convert", model, "-o", converted := tmp_path / "converted.gguf")
    file = open_tensors(converted)
    assert file.metadata["general.architecture"] == "toy"
    assert [file.tensors[f"toy.{n}.weight"].encoding.name for n in ("mix", "out")] == [
        "Q8_0",
        "F16",
    ]
    assert psnr(adapted, generate(converted, "--lora", lora)) > 40
