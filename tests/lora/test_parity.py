"""Each kind of adapter against PEFT or LyCORIS, on every path."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from calotype import Engine, Lora
from calotype.adapters.lora import open_lora
from calotype.adapters.lora.patches import LoraPatch, Strength
from calotype.graph.tensor import Graph, placeholder
from calotype.graph.weights import Weights
from calotype.models import open_model
from calotype.models.base import Part
from tests.lora import cases
from tests.support.pictures import psnr


def adapted_layers(kind, encoding, folder):
    part = Part("denoiser", Path("layers"), cases.layers(encoding))
    lora = open_lora(cases.write_adapter(kind, folder))
    match, report = lora.match(SimpleNamespace(family="sd1", parts={"denoiser": part}))
    assert report.layers_matched == report.layers == 2
    strength = Strength()
    strength.set(cases.KINDS[kind].strength)
    weights = Weights(part.tensors, LoraPatch(part, [(strength, match.edits["denoiser"])]))
    x = placeholder("x", cases.pixels().shape)
    return Graph("layers", {"conv": weights.conv("conv", x), "linear": weights.linear("linear", x)})


@pytest.mark.parametrize("encoding", ["F16", "Q4_K"])
def test_each_kind_on_a_convolution_and_a_linear_layer(runtime, encoding, tmp_path):
    errors = {}
    for kind in cases.KINDS:
        (tmp_path / kind).mkdir()
        outputs = runtime.run(
            adapted_layers(kind, encoding, tmp_path / kind), {"x": cases.pixels()}
        )
        expected = cases.reference()[f"{kind}/{encoding}"]
        error = np.stack([outputs["conv"], outputs["linear"]]) - expected
        errors[kind] = np.linalg.norm(error) / np.linalg.norm(expected)
    assert {kind: error for kind, error in errors.items() if not error < 2e-3} == {}


@pytest.mark.parametrize("name", cases.PICTURES)
def test_whole_models_with_their_text_encoders(path_options, name, tmp_path):
    case = cases.PICTURES[name]
    model, parts = cases.model_and_parts(case.family, case.quantised)
    path = cases.write_adapter(name, tmp_path)
    assert open_lora(path).report(open_model(model, parts)).unmatched == ()
    settings = {"model": model, "parts": parts, "sampler": "euler", "schedule": "normal"}
    with Engine() as engine:
        loras = [Lora(path, cases.KINDS[case.kind].strength)]
        pixels = cases.picture(engine, loras=loras, **settings, **path_options)
    assert psnr(pixels, cases.reference()[name]) >= 40
