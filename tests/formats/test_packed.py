"""int8, fp8 with row scales, nvfp4, mxfp8 and the 4-bit ConvRot forms."""

import json
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calotype.errors import InputError
from calotype.formats import header, open_tensors
from calotype.formats.quantise import recoded
from calotype.formats.rows import row_encoding
from calotype.formats.scales import attach_scales
from calotype.formats.writers import write_safetensors
from calotype.graph import ops
from calotype.graph.tensor import Graph, placeholder, weight
from calotype.networks.host import token_vectors
from tests.support import manifests, packed

RANDOM = np.random.default_rng(0)
# More than one tile of rows, whose sizes differ so that a misplaced scale shows.
W = np.float32(RANDOM.standard_normal((136, 512)) * np.exp(RANDOM.uniform(-4, 0, (136, 1))))
FORMS = {
    "int8": packed.int8,
    "int8, one scale": partial(packed.int8, one_scale=True),
    "int8 ConvRot": partial(packed.int8, group=256),
    "int8 ConvRot 64": partial(packed.int8, group=64),
    "int8 ConvRot 16": partial(packed.int8, group=16),
    "e4m3 rows": packed.fp8_rows,
    "e5m2 rows": partial(packed.fp8_rows, dtype=packed.E5M2),
    "nvfp4": packed.nvfp4,
    "nvfp4 ModelOpt": partial(packed.nvfp4, comfy=False),
    "mxfp8": packed.mxfp8,
    "w4a4": packed.w4a4,
    "w4a8": packed.w4a8,
    "w4a8, uniform": partial(packed.w4a8, codebook=False),
}
MODELOPT = {"quantization": "nvfp4"}


def opened(folder, tensors, metadata=MODELOPT):
    return open_tensors(write_safetensors(folder / "m.safetensors", tensors, metadata)).tensors


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    forms = {name: pack(W) for name, pack in FORMS.items()}
    return {
        name: (opened(tmp_path_factory.mktemp("packed"), form.named("a"))["a.weight"], form.values)
        for name, form in forms.items()
    }


def assert_rows_close(found, expected, tolerance=1e-5):
    errors = np.abs(found - expected).max(-1)
    assert (errors <= tolerance * np.abs(expected).max(-1)).all()


@pytest.mark.parametrize("form", FORMS)
def test_values_and_embedding_rows_are_right_and_stay_packed(weights, form):
    tensor, values = weights[form]
    assert np.linalg.norm(values - W) < 0.2 * np.linalg.norm(W)
    assert_rows_close(tensor.array(), values)
    assert_rows_close(token_vectors(tensor, [135, 0, 127]), values[[135, 0, 127]])
    assert_rows_close(tensor.rows(120, 131).array(), values[120:131])
    assert tensor.nbytes <= len(W) * (512 * tensor.encoding.bits / 8 + 256)
    assert tensor.file[0].endswith("m.safetensors")


@settings(max_examples=150)
@given(st.sampled_from(list(FORMS)), st.integers(0, 80_000), st.integers(0, 2000))
def test_any_range_of_bytes_reads_as_in_the_whole(weights, form, start, size):
    span = weights[form][0].span()
    np.testing.assert_array_equal(span[start:][:size].read(), span.read()[start:][:size])


def test_products_on_every_path(runtime, weights):
    inputs = {"few": np.float32(RANDOM.standard_normal((2, 512))), "many": W[:24] * 10}
    few, many = (placeholder(name, array.shape) for name, array in inputs.items())
    outputs, expected = {}, {}
    for form, (tensor, values) in weights.items():
        outputs[form] = ops.linear(few, weight(tensor))
        expected[form] = inputs["few"] @ values.T
        outputs[f"{form}, cut"] = ops.linear(many, weight(tensor).narrow(0, 96, 40))
        expected[f"{form}, cut"] = inputs["many"] @ values[96:].T
    results = runtime.run(Graph("packed", outputs), inputs)
    tolerance = 1e-5 if runtime.path == "cpu" else 2e-3
    errors = {k: np.linalg.norm(results[k] - v) / np.linalg.norm(v) for k, v in expected.items()}
    assert {name: error for name, error in errors.items() if not error < tolerance} == {}


@pytest.mark.parametrize(
    ("pack", "width"), [(packed.nvfp4, 48), (packed.mxfp8, 96), (packed.int8, 9)]
)
def test_widths_that_fill_no_tile(tmp_path, pack, width):
    form = pack(W[:5, :width])
    assert_rows_close(opened(tmp_path, form.named("a"))["a.weight"].array(), form.values)


@pytest.mark.parametrize("layer", ["a", "model.diffusion_model.a"])
def test_one_file_mixes_schemes_from_its_table_and_its_padded_markers(tmp_path, layer):
    a, b = packed.int8(W, 256), packed.mxfp8(W)
    tensors = a._replace(scheme=None).named(layer) | b.named("b") | {"c.weight": W}
    tensors["b.comfy_quant"] = np.pad(tensors["b.comfy_quant"], (0, 9))
    table = {"layers": {"a": a.scheme | {"full_precision_matrix_mult": True}, "c": a.scheme}}
    found = opened(tmp_path, tensors, {"_quantization_metadata": json.dumps(table)})
    assert [tensor.full_precision for tensor in found.values()] == [True, False, False]
    for tensor, values in zip(found.values(), (a.values, b.values, W), strict=True):
        assert_rows_close(tensor.array(), values)


def changed(form, scheme=None, **tensors):
    kept = {leaf: t for leaf, t in (form.tensors | tensors).items() if t is not None}
    return packed.Packed(kept, form.scheme and form.scheme | (scheme or {}), None).named("a")


INT8, NVFP4, W4A8 = packed.int8(W[:4], 256), packed.nvfp4(W[:4]), packed.w4a8(W[:4])
REFUSED = {
    "which of its two layouts": changed(packed.nvfp4(W[:4], comfy=False)),
    "uses AWQ": changed(NVFP4, pre_quant_scale=W[0]),
    "'w6a8_int8' quantisation": changed(W4A8, {"format": "w6a8_int8"}),
    "6-bit form": changed(W4A8, weight=np.zeros((4, 384), np.int8)),
    "one fp8 scale for every 16": changed(W4A8, weight_s_rel=W[:4, :32]),
    "zero-point": changed(W4A8, weight_correction=W[:32, :4]),
    "groups of other than": changed(INT8, {"convrot_groupsize": 128}),
    "scale for each block": changed(packed.fp8_rows(W[:4]), weight_scale=W[:2, :2]),
    "layer 'a' do not agree": changed(INT8, weight_scale=None),
    "'a' do not agree": changed(NVFP4, weight_scale=np.zeros((4, 32), np.uint8)),
    "how layer 'b' is quantised": changed(INT8) | INT8._replace(scheme=None).named("b"),
    "unnamed 8-bit": {"a.weight": np.ones((2, 2), np.uint8)},
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_read_rightly_is_refused(tmp_path, cause):
    with pytest.raises(InputError, match=cause):
        opened(tmp_path, REFUSED[cause], None)


def test_our_int8_rows_are_the_formats_own():
    ours, theirs = recoded(W, row_encoding("I8", 512, rotation=256)), packed.int8(W, 256)
    codes = ours.raw().reshape(len(W), -1)[:, :512].view(np.int8)
    assert np.mean(codes != theirs.tensors["weight"]) < 1e-4  # ties may round either way
    assert_rows_close(ours.array(), theirs.values, 3e-3)


@pytest.mark.parametrize(
    ("name", "encoding", "unquantised"),
    [
        ("flux2-klein-9b-int8-unrotated", "INT8", "checkpoints/flux2-klein-9b-bfl"),
        ("qwen-image-2.1-int8-convrot", "INT8_ROT256", "newer/checkpoints/qwen-image-2.1-bf16"),
        ("flux3-klein-nvfp4-comfy", "NVFP4", "newer/checkpoints/flux3-klein"),
        ("flux3-klein-nvfp4-modelopt", "NVFP4", "newer/checkpoints/flux3-klein"),
        ("krea2-turbo-mxfp8", "MXFP8", "newer/checkpoints/krea2"),
    ],
)
def test_real_headers_show_the_tensors_of_the_unquantised_model(name, encoding, unquantised):
    record = manifests.record(name := f"newer/checkpoints/{name}")
    stored, metadata = manifests.stored_tensors(name), record["metadata"]
    marked = [key.rpartition(".")[0] for key in stored if key.endswith(".comfy_quant")]
    declared = header.from_metadata(metadata) | dict.fromkeys(marked, record.get("comfy_quant"))
    tensors = attach_scales(stored, declared, metadata)
    assert {key: tensor.shape for key, tensor in tensors.items()} == manifests.shapes(unquantised)
    kinds = {tensor.encoding for tensor in tensors.values() if tensor.encoding.by_rows}
    assert {(kind.name, kind.high_nibble_first) for kind in kinds} == {(encoding, "comfy" in name)}
    assert sum(t.nbytes for t in tensors.values()) < 1.02 * sum(t.nbytes for t in stored.values())
