"""Whole jobs on the flow families, against diffusers' pictures and in every file layout."""

import json
import shutil
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from calotype.formats import open_tensors
from calotype.formats.encodings import ENCODINGS
from calotype.formats.quantise import recoded
from calotype.formats.writers import write_gguf, write_safetensors
from calotype.models.text import qwen3_parts, t5_encoder
from tests.models.comparisons import comparisons
from tests.support import flow_models
from tests.support.flow_cases import CASES, PLAIN, expected, generate
from tests.support.pictures import psnr

LLAMA_CPP = {"t5": t5_encoder.LLAMA_CPP, "qwen3": qwen3_parts.LLAMA_CPP}
# These differ from flux1-loud and klein only in their weights' values and what the host feeds them.
HOST_ONLY = ("flux1-schnell", "klein-base")
every_family = pytest.mark.parametrize("family", flow_models.FAMILIES)


def picture_of(case, **options):
    layout = flow_models.folder if case.from_folder else flow_models.model
    return generate(case, layout(case.family, **case.options), **options)


def assert_plain_picture(family, model, **options):
    name = f"{family}-plain"
    assert psnr(generate(PLAIN[name], model, **options), expected()[name]) > 60


test_matches_diffusers, test_the_comparison_notices_a_wrong_input = comparisons(
    CASES, picture_of, expected, host_only=HOST_ONLY, cpu_mark=70
)


@every_family
@pytest.mark.parametrize("layout", [flow_models.checkpoint, flow_models.folder])
def test_all_in_one_files_and_diffusers_folders(family, layout):
    assert_plain_picture(family, layout(family))


@every_family
def test_sharded_folders(family, tmp_path):
    root = shutil.copytree(flow_models.folder(family), tmp_path / "model")
    for file in (*root.glob("transformer/*.safetensors"), *root.glob("text*/*.safetensors")):
        tensors = {name: t.array().copy() for name, t in open_tensors(file).tensors.items()}
        file.unlink()
        shards = [f"{file.stem}-0000{number}-of-00002.safetensors" for number in (1, 2)]
        places = {name: shards[number % 2] for number, name in enumerate(tensors)}
        for shard in shards:
            share = {name: tensors[name] for name in tensors if places[name] == shard}
            write_safetensors(file.with_name(shard), share)
        file.with_name(f"{file.name}.index.json").write_text(json.dumps({"weight_map": places}))
    assert_plain_picture(family, root)


@every_family
@pytest.mark.parametrize("prefix", ["", "model.diffusion_model."])
def test_gguf_in_both_dialects_with_a_llama_cpp_encoder(family, prefix, tmp_path):
    networks, files = flow_models.networks(family), dict(flow_models.files(family))
    denoiser = {prefix + name: values.squeeze() for name, values in networks["denoiser"].items()}
    metadata = {} if prefix else {"general.architecture": "flux"}
    model = write_gguf(tmp_path / "model.gguf", denoiser, metadata)
    del files["denoiser"]
    for role in LLAMA_CPP.keys() & files.keys():
        tensors = flow_models.renamed(LLAMA_CPP[role], networks[role])
        files[role] = write_gguf(tmp_path / f"{role}.gguf", tensors)
    assert_plain_picture(family, model, parts=tuple(files.values()))


@pytest.mark.parametrize("family", ["flux1", "flux2-klein"])
def test_norms_named_as_recent_comfyui_does(family, tmp_path):
    tensors = {n.replace(".scale", ".weight"): t for n, t in flow_models.denoiser(family).items()}
    model = write_safetensors(tmp_path / "model.safetensors", tensors)
    assert_plain_picture(family, model, parts=parts_of(family))


def parts_of(family):
    return tuple(file for role, file in flow_models.files(family).items() if role != "denoiser")


def quantised(tensors, encodings):
    """The matrices take the encodings in turn, wherever one fits their rows."""
    stored = {}
    for number, (name, values) in enumerate(tensors.items()):
        encoding = ENCODINGS[encodings[number % len(encodings)]]
        fits = values.ndim == 2 and len(values) > 1 and values.shape[1] % encoding.block_size == 0
        stored[name] = recoded(values, encoding.name if fits else "F32")
    return stored, {name: tensor.array() for name, tensor in stored.items()}


# Both GPU paths decode with the same kernels, and tests/graph tries each encoding on each path.
@pytest.mark.parametrize("path_options", ["cpu", "matrix"], indirect=True)
@pytest.mark.parametrize(
    ("family", "encodings"),
    [
        ("flux1", ("Q8_0", "Q5_1", "Q4_1")),
        ("flux2-klein", ("Q4_K", "Q6_K", "Q5_K")),
        ("z-image", ("Q4_0", "BF16", "Q5_0")),
    ],
)
def test_quantised_files_equal_their_decoded_weights(family, encodings, path_options, tmp_path):
    """Pieces of one fused layer differ in type here, as in llama.cpp's mixtures."""
    role = "t5" if family == "flux1" else "qwen3"
    networks = flow_models.networks(family, wide=family == "flux2-klein")
    split = flow_models.renamed(flow_models.DIFFUSERS[family], networks["denoiser"])
    denoiser, plain_denoiser = quantised(split, encodings)
    encoder, plain_encoder = quantised(
        flow_models.renamed(LLAMA_CPP[role], networks[role]), ("Q8_0", "Q4_0")
    )
    others = [file for file in parts_of(family) if file.stem != role]

    def run(denoiser, encoder, name, **options):
        model = write_gguf(tmp_path / f"{name}.gguf", denoiser)
        parts = (*others, write_gguf(tmp_path / f"{name}-text.gguf", encoder))
        return generate(replace(PLAIN[f"{family}-plain"], steps=1), model, parts=parts, **options)

    decoded = run(plain_denoiser, plain_encoder, "decoded")
    assert psnr(run(denoiser, encoder, "quantised", **path_options), decoded) >= 40


@pytest.mark.parametrize("path_options", ["cpu", "portable"], indirect=True)
@pytest.mark.parametrize(
    ("family", "dtype", "suffix"),
    [
        ("flux1", ml_dtypes.float8_e4m3fn, "scale_weight"),
        ("flux2-klein", ml_dtypes.float8_e4m3fn, "weight_scale"),
        ("z-image", ml_dtypes.float8_e5m2, "scale_weight"),
    ],
)
def test_scaled_fp8_equals_its_decoded_weights(family, dtype, suffix, path_options, tmp_path):
    stored, plain = {}, {}
    for name, values in flow_models.denoiser(family).items():
        scaled = values.ndim == 2 and name.endswith(".weight")
        scale = np.abs(values).max() / 448 if scaled else 1
        stored[name] = (values / scale).astype(dtype)
        plain[name] = stored[name].astype(np.float32) * scale
        if scaled:
            stored[name.removesuffix("weight") + suffix] = np.array(scale, np.float32)

    def run(tensors, name, **options):
        model = write_safetensors(tmp_path / f"{name}.safetensors", tensors)
        case = replace(PLAIN[f"{family}-plain"], steps=1)
        return generate(case, model, parts=parts_of(family), **options)

    assert psnr(run(stored, "fp8", **path_options), run(plain, "decoded")) >= 40
