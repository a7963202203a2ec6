"""Real files' names and shapes, variants told apart, and what is refused."""

import math
import re
from pathlib import Path

import numpy as np
import pytest

from calotype.benchmark.flow_shapes import (
    anima_shapes,
    flux1_shapes,
    flux2_dev_shapes,
    flux2_klein_shapes,
    flux3_klein_shapes,
    krea2_shapes,
    z_image_shapes,
)
from calotype.benchmark.part_shapes import qwen3_shapes, t5_shapes, wan_vae_shapes
from calotype.errors import InputError
from calotype.formats import TensorFile
from calotype.formats.encodings import F16
from calotype.formats.tensors import computed
from calotype.formats.writers import write_safetensors
from calotype.graph.tensor import placeholder
from calotype.graph.weights import Weights
from calotype.models import FAMILIES, MissingPart, Unsupported, identify, open_model
from calotype.models.family import Overrides
from tests.support import flow_models, manifests, tiny_families

FLUX1_PARTS = ("clip-l", "t5xxl-fp16", "vae-flux1-ae")
KLEIN_PARTS = ("qwen3-4b", "vae-flux2-bfl")
Z_IMAGE_PARTS = ("qwen3-4b", "vae-flux1-ae")


def header(layout, name="model.safetensors", metadata=None):
    tensors = {key: computed(name, shape, pytest.fail, F16) for key, shape in layout.items()}
    return TensorFile(Path(name), tensors, metadata or {})


def assembled(denoiser, *others):
    identity = identify(denoiser)
    parts = dict(identity.parts)
    for file in others:
        parts |= identify(file).parts
    family = FAMILIES[identity.family]
    assert all(need.optional or need.accepts(parts[need.role]) for need in family.needs(parts))
    return family.build(parts, Overrides())


def unread(model, role, references=()):
    """The part's tensors that neither a graph nor the host reads in a 1024² job."""
    asked = set()

    def note(name, tensor):
        asked.add(name)
        return tensor

    model = model.patched({role: note})
    model.denoiser(model.text(("a cat",)), model.latent_shape(1024, 1024), references)
    on_the_host = ("shared.", "embed_tokens.", "relative_attention_bias.", ".embed.")
    names = model.parts[role].tensors.keys() - asked
    return {name for name in names if not any(word in name for word in on_the_host)}


@pytest.mark.parametrize(
    ("name", "parts", "variant"),
    [
        ("flux1-dev-all-in-one", (), "dev"),
        ("flux1-dev-bfl", FLUX1_PARTS, "dev"),
        ("flux1-dev-fp8-scaled", ("clip-l", "t5xxl-fp8-scaled", "vae-flux1-ae"), "dev"),
        ("flux1-schnell-bfl", ("clip-l", "t5xxl-fp8", "vae-flux1-ae"), "schnell"),
        ("flux2-klein-4b-bfl", KLEIN_PARTS, "4B"),
        ("flux2-klein-4b-fp8", ("qwen3-4b-gguf-q4_k_m", "vae-flux2-bfl"), "4B"),
        ("flux2-klein-9b-bfl", ("vae-flux2-bfl",), "9B"),
        ("z-image-comfy", Z_IMAGE_PARTS, "Turbo"),
        ("z-image-turbo-diffusers", ("qwen3-4b-gguf-q4_k_m", "vae-flux1-ae"), "Turbo"),
        ("z-image-turbo-fp8-scaled", Z_IMAGE_PARTS, "Turbo"),
    ],
)
def test_every_manifest_loads_in_full(name, parts, variant):
    files = [manifests.manifest(f"parts/{part}") for part in parts]
    if variant == "9B":
        files.append(header(qwen3_shapes(width=4096, hidden=12288)))
    denoiser = manifests.manifest(f"checkpoints/{name}")
    model = assembled(denoiser, *files)
    assert model.family == manifests.record(f"checkpoints/{name}")["family"]
    assert model.parts["denoiser"].variant == variant

    kept = sum(math.prod(t.shape) for p in model.parts.values() for t in p.tensors.values())
    stored = [(n, t) for file in (denoiser, *files) for n, t in file.tensors.items()]
    assert kept == sum(t.size for n, t in stored if n != "encoder.embed_tokens.weight")
    assert not unread(model, "denoiser")
    if model.family == "flux1":
        assert not unread(model, "t5")
    else:
        first = 27 if model.family == "flux2-klein" else 35
        spare = ("model.norm.", *(f"model.layers.{number}." for number in range(first, 36)))
        names = model.parts["qwen3"].tensors
        assert unread(model, "qwen3") == {name for name in names if name.startswith(spare)}
    latent = model.latent_shape(1024, 1024)
    assert model.decoder(latent).graph.outputs["output"].shape == (1, 1024, 1024, 3)
    assert model.encoder(1024, 1024).graph.outputs["output"].shape[1:3] == (128, 128)


@pytest.mark.parametrize(
    ("name", "variant", "ignored"),
    [
        ("krea2", "Turbo", "$^"),
        ("krea2-turbo-mxfp8", "Turbo", "$^"),
        ("anima-base", "2B", "$^"),
        ("anima-2.9b", "2.9B", r"pos_embedder\."),
        ("flux3-klein", "distilled", "$^"),
        ("flux3-klein-int8-convrot", "distilled", r"comfy_attention\.config"),
        ("flux3-klein-nvfp4-comfy", "distilled", "$^"),
        ("flux3-klein-nvfp4-modelopt", "distilled", "$^"),
    ],
)
def test_every_newer_manifest_loads_in_full(name, variant, ignored):
    denoiser = manifests.manifest(f"newer/checkpoints/{name}")
    text = manifests.manifest("newer/parts/qwen3-vl-4b")
    if "anima" in name:
        text = header(qwen3_shapes(width=1024, hidden=3072, heads=16, layers=28))
    vae = "parts/vae-flux2-bfl" if "flux3" in name else "newer/parts/vae-qwen-image"
    model = assembled(denoiser, text, manifests.manifest(vae))
    assert model.family == manifests.record(f"newer/checkpoints/{name}")["family"]
    assert model.parts["denoiser"].variant == variant
    kept = sum(math.prod(tensor.shape) for tensor in model.parts["denoiser"].tensors.values())
    assert kept == sum(t.size for n, t in denoiser.tensors.items() if not re.search(ignored, n))
    assert not unread(model, "denoiser", ((128, 8, 8),) * model.edits)

    role, first = {"krea2": ("qwen3_vl", 35), "flux3-klein": ("qwen3_vl", 32)}.get(
        model.family, ("qwen3", 36)
    )
    spare = ("visual.", *["model.norm."] * (role != "qwen3"))
    spare += tuple(f"model.layers.{number}." for number in range(first, 36))
    assert model.parts[role].tensors.keys() - unread(model, role) == {
        name for name in model.parts[role].tensors if not name.startswith(spare)
    }
    assert len(model.parts[role].tensors) == len(text.tensors)


def test_only_layers_between_frames_are_left_of_the_qwen_image_vae():
    file = manifests.manifest("newer/parts/vae-qwen-image")
    part = identify(file).parts["vae"]
    codec, weights = part.config, Weights(part.tensors)
    assert codec.decode(weights, placeholder("x", (1, 8, 6, 16))).shape == (1, 64, 48, 3)
    assert codec.encode(weights, placeholder("x", (1, 64, 48, 3))).shape == (1, 8, 6, 32)
    assert weights.used == {name for name in file.tensors if ".time_conv." not in name}


@pytest.mark.parametrize(("name", "called"), [("chroma", "Chroma"), ("ernie-image", "ERNIE-Image")])
def test_other_new_families_are_refused_by_name(name, called):
    with pytest.raises(Unsupported, match=called):
        identify(manifests.manifest(f"newer/checkpoints/{name}"))


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("checkpoints/flux1-schnell-bfl", flux1_shapes()),
        ("checkpoints/flux1-dev-bfl", flux1_shapes(guidance=True)),
        ("checkpoints/flux2-klein-4b-bfl", flux2_klein_shapes()),
        (
            "checkpoints/flux2-klein-9b-bfl",
            flux2_klein_shapes(width=4096, doubles=8, singles=24, text=12288),
        ),
        ("checkpoints/z-image-comfy", z_image_shapes()),
        ("parts/t5xxl-fp16", t5_shapes() | {"encoder.embed_tokens.weight": (32128, 4096)}),
        ("parts/qwen3-4b", qwen3_shapes()),
        ("newer/checkpoints/krea2", krea2_shapes()),
        ("newer/checkpoints/anima-base", anima_shapes()),
        ("newer/checkpoints/flux3-klein", flux3_klein_shapes()),
        ("newer/parts/vae-qwen-image", wan_vae_shapes()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_layouts_equal_the_real_files(name, layout):
    assert layout == manifests.shapes(name)


def without(layout, word):
    return {name: shape for name, shape in layout.items() if word not in name}


FLUX1, KLEIN, Z_IMAGE = flux1_shapes(), flux2_klein_shapes(), z_image_shapes()
DEV, KREA2 = flux1_shapes(guidance=True), krea2_shapes()
REFUSED = {
    "Anima 3.8B": anima_shapes(blocks=52),
    "Cosmos": without(anima_shapes(), "llm_adapter"),
    "FLUX.1 variant with 196 input": DEV | {"img_in.weight": (3072, 196)},
    "FLUX.1 Canny or Depth": FLUX1 | {"img_in.weight": (3072, 128)},
    "FLUX.1 Redux": {"redux_up.weight": (12288, 1152), "redux_down.weight": (4096, 12288)},
    "Chroma": without(FLUX1, "vector_in") | {"distilled_guidance_layer.in_proj.bias": (5120,)},
    "klein with a guidance embedder": KLEIN | {"guidance_in.in_layer.weight": (3072, 256)},
    "dev without distilled guidance": without(flux2_dev_shapes(), "guidance_in"),
    "Lumina 2": without(Z_IMAGE, "pad_token"),
    "Z-Image Omni": Z_IMAGE | {"siglip_embedder.0.weight": (1152,)},
    "UMT5": t5_shapes() | {"shared.weight": (256384, 4096)},
}


@pytest.mark.parametrize("name", REFUSED)
def test_relatives_are_refused_by_name(name):
    with pytest.raises(Unsupported, match=name):
        identify(header(REFUSED[name]))


@pytest.mark.parametrize(
    ("layout", "name", "variant"),
    [
        (KLEIN, "flux-2-klein-4b-Q4_0.gguf", "4B"),
        (KLEIN, "flux-2-klein-base-4b-fp8.safetensors", "4B base"),
        (KLEIN, "base/baseball-klein.safetensors", "4B"),
        (KLEIN, "FLUX.2-klein-base-4B/transformer/diffusion_pytorch_model.safetensors", "4B base"),
        (Z_IMAGE, "z_image_turbo-Q4_K.gguf", "Turbo"),
        (Z_IMAGE, "z_image_bf16.safetensors", "base"),
        (Z_IMAGE, "z-image-Q4_K_M.gguf", "base"),
        (Z_IMAGE, "z_image.safetensors", "base"),
        (Z_IMAGE, "z-img_fp8-e4m3fn.safetensors", "base"),
        (KLEIN, "flux-2-klein-9b-kv-fp8.safetensors", "4B KV"),
        (DEV, "flux1-kontext-dev-Q4_0.gguf", "Kontext"),
        (KREA2, "krea2_turbo_fp8_scaled.safetensors", "Turbo"),
        (KREA2, "krea2_raw_bf16.safetensors", "Raw"),
        (KREA2, "krea2_handdraw.safetensors", "Turbo"),
        (anima_shapes(), "anima-turbo-v1.1.safetensors", "2B Turbo"),
        (Z_IMAGE, "zImageBase_v1.safetensors", "base"),
        (Z_IMAGE, "someones-finetune.safetensors", "Turbo"),
        (
            Z_IMAGE,
            "models--a--Z-Image-Base/snapshots/0f/transformer/diffusion_pytorch_model.x",
            "base",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_names_tell_base_from_distilled(layout, name, variant):
    assert identify(header(layout, name)).variant == variant


@pytest.mark.parametrize("layout", [flow_models.model, flow_models.folder])
@pytest.mark.parametrize(
    ("family", "base", "steps", "cfg", "guidance", "shift"),
    [
        ("flux1", False, 4, 1, None, 1),
        ("flux1", True, 20, 1, 3.5, math.exp(1.15)),
        ("flux2-klein", False, 4, 1, None, math.exp(2.2911799)),
        ("flux2-klein", True, 20, 4, None, math.exp(2.1980221)),
        ("z-image", False, 8, 1, None, 3),
        ("z-image", True, 28, 4, None, 6),
    ],
)
def test_defaults(layout, family, base, steps, cfg, guidance, shift):
    model = open_model(layout(family, base=base))
    defaults = model.defaults
    assert (defaults.steps, defaults.cfg, defaults.guidance) == (steps, cfg, guidance)
    if family == "z-image" and layout is flow_models.model:
        shift = 3
    assert model.flow_shift(model.latent_shape(1024, 1024), steps) == pytest.approx(shift)
    assert model.size_multiple == 16


@pytest.mark.parametrize(
    ("family", "base", "steps", "cfg", "shift"),
    [
        ("krea2", False, 8, 1, math.exp(1.15)),
        ("krea2", True, 28, 5.5, math.exp(0.90625)),
        ("anima", False, 10, 1, 3),
        ("anima", True, 30, 4, 3),
        ("flux3-klein", False, 16, 1, 6.93),
        ("flux3-klein", True, 50, 3.5, 6.93),
    ],
)
def test_defaults_of_the_newer_families(family, base, steps, cfg, shift):
    model = open_model(tiny_families.model(family, base=base))
    assert (model.defaults.steps, model.defaults.cfg, model.notices) == (steps, cfg, ())
    assert model.flow_shift(model.latent_shape(1024, 1024), steps) == pytest.approx(shift)


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("flux1-schnell-bfl", ("CLIP-L", "T5-XXL", "FLUX.1 VAE")),
        ("flux2-klein-4b-bfl", ("Qwen3-4B", "FLUX.2 VAE")),
        ("flux2-klein-9b-bfl", ("Qwen3-8B", "FLUX.2 VAE")),
        ("z-image-comfy", ("Qwen3-4B", "FLUX.1 VAE")),
    ],
)
def test_missing_parts_are_named(name, wanted, tmp_path):
    with pytest.raises(MissingPart, match=".*".join(wanted)):
        open_model(manifests.sparse_file(f"checkpoints/{name}", tmp_path / "model.safetensors"))


@pytest.mark.parametrize(
    ("family", "role"),
    [*((f, "denoiser") for f in flow_models.FAMILIES), ("flux1", "t5"), ("z-image", "qwen3")],
)
def test_any_missing_or_misshapen_weight_is_a_plain_message(family, role, tmp_path):
    tensors = flow_models.networks(family, base=True)[role]
    tensors = {name: values.astype(np.float16) for name, values in tensors.items()}
    later = re.compile(r"(blocks?|layers|refiner)\.[1-9]|txt_(attn|mlp)|\.bias$|^model\.norm")
    for number, name in enumerate(name for name in tensors if not later.search(name)):
        rest = {key: values for key, values in tensors.items() if key != name}
        for kind, instead in enumerate(({}, {name: np.zeros((3, 5))}, {name: np.zeros(())})):
            broken = rest | {key: values.astype(np.float16) for key, values in instead.items()}
            file = write_safetensors(tmp_path / f"{number}-{kind}.safetensors", broken)
            files = flow_models.files(family) | {role: file}
            with pytest.raises(InputError, match=file.name):
                model = open_model(files.pop("denoiser"), list(files.values()))
                model.denoiser(model.text(("",)), model.latent_shape(64, 64))
                pytest.fail(f"{name} went unnoticed as {instead}")
            file.unlink()


def test_a_prediction_override_is_refused():
    with pytest.raises(InputError, match="flow model"):
        open_model(flow_models.model("z-image"), prediction="v")
