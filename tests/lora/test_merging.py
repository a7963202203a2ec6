"""Several LoRAs on one layer share a product, and each keeps its own strength."""

import numpy as np
import pytest

from calotype.adapters.lora import LoraStack, open_lora
from calotype.graph import ops
from calotype.graph.tensor import Graph, placeholder
from calotype.graph.weights import Weights
from calotype.models import open_model
from calotype.runtime import Runtime
from tests.lora import cases
from tests.support import flow_models

LAYER = "double_blocks.1.img_attn.qkv"


@pytest.mark.parametrize("rows", [1, 24])
def test_loras_of_any_rank_and_type_add_up(path_options, rows):
    base, random = open_model(flow_models.model("flux1")), np.random.default_rng(0)
    stored = base.parts["denoiser"].tensors[f"{LAYER}.weight"].array()
    files, deltas = [], []
    for rank, dtype in ((3, "f2"), (8, "f2"), (2, "f4"), (5, "f2")):
        up, down = (
            (random.standard_normal(shape) / 4).astype(dtype)
            for shape in ((len(stored), rank), (rank, stored.shape[1]))
        )
        names = (f"diffusion_model.{LAYER}.lora_{side}.weight" for side in "BA")
        files.append(open_lora(cases.write(dict(zip(names, (up, down), strict=True)))))
        deltas.append(up.astype("f8") @ down)
    stack, x = LoraStack(), random.standard_normal((rows, stored.shape[1]), "f4")
    patched = stack.apply(base, [(file, 1, None) for file in files]).model
    weights = Weights(patched.parts["denoiser"].tensors, patched.patches["denoiser"])
    graph = Graph("", {"out": ops.linear(placeholder("x", x.shape), weights[f"{LAYER}.weight"])})
    runtime = Runtime(**path_options)
    for strengths in ((1.5, -0.5, 0.25, 2.0), (0.01, 1.0, -1.0, 0.3)):
        choices = zip(files, strengths, [None] * 4, strict=True)
        stack.apply(base, list(choices)).activate()
        expected = x @ (stored + np.tensordot(strengths, deltas, 1)).T
        error = np.abs(runtime.run(graph, {"x": x})["out"] - expected).max()
        assert error < 3e-3 * np.abs(expected).max()
    runtime.close()
