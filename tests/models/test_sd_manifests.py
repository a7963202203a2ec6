"""The loaders against the names and shapes of real files."""

import re

import numpy as np
import pytest

from benchmarks.shapes import sd2_shapes
from calotype.benchmark.shapes import (
    clip_shapes,
    flux1_vae_shapes,
    flux2_vae_shapes,
    sd1_shapes,
    sdxl_shapes,
    vae_shapes,
)
from calotype.formats.tensors import StoredTensor
from calotype.models import FAMILIES, Unsupported, identify, names, open_model
from calotype.models.autoencoders import FLUX1_LATENTS, FLUX2_LATENTS, SD_LATENTS, Autoencoder
from calotype.models.family import Overrides
from calotype.models.text.clip_encoders import pooled_stage
from tests.support import manifests

IGNORED = re.compile(
    r"position_ids$|logit_scale$|num_batches_tracked$"  # left over from training
    r"|^(sqrt_|log_one_|posterior_|alphas_|betas$)"  # the noise table, which Calotype computes
    r"|^(v_pred|ztsnr|edm_vpred)"  # markers, which hold nothing
)
# Layers after the one that a family reads.
UNREAD = {
    "sd1": "^$",
    "sd2": r"resblocks\.23\.|text_projection",
    "sdxl": r"embedders\.0\..*(layers\.11\.|final_layer_norm)",
}
READ_ON_THE_HOST = re.compile(r"token_embedding|position(al)?_embedding|^bn\.running_")


def unused(file, graphs):
    """The tensors of which the graphs do not read every byte."""
    weights = manifests.weights_of(graphs)
    spans = {(weight.source.identity, weight.offset): weight.nbytes for weight in weights}
    made = {weight.source.identity for weight in weights}

    def is_read(tensor: StoredTensor):
        offset = tensor.offset
        if ("transposed", tensor.source.identity, offset) in made:
            return True
        while offset < tensor.offset + tensor.nbytes and (tensor.source.identity, offset) in spans:
            offset += spans[tensor.source.identity, offset]
        return offset == tensor.offset + tensor.nbytes

    return [
        name
        for name, tensor in file.tensors.items()
        if not (is_read(tensor) or IGNORED.search(name) or READ_ON_THE_HOST.search(name))
    ]


@pytest.mark.parametrize(
    ("name", "kind", "family", "variant"),
    [
        ("sd15-single-file", "checkpoint", "sd1", ""),
        ("sd15-novelai-clip-names", "checkpoint", "sd1", ""),
        ("sd15-inpainting", "checkpoint", "sd1", "inpainting"),
        ("sd2-single-file", "checkpoint", "sd2", ""),
        ("sdxl-single-file", "checkpoint", "sdxl", ""),
        ("sdxl-all-known-keys", "checkpoint", "sdxl", "v-prediction"),
        ("sdxl-unet-diffusers", "denoiser", "sdxl", ""),
        ("sdxl-unet-gguf-q8_0", "denoiser", "sdxl", ""),
    ],
)
def test_every_tensor_of_a_model_is_used_or_knowingly_ignored(name, kind, family, variant):
    file = manifests.manifest(f"checkpoints/{name}")
    identity = identify(file)
    assert (identity.kind, identity.family, identity.variant) == (kind, family, variant)
    parts = identity.parts
    if kind == "denoiser":
        parts = identify(manifests.manifest("checkpoints/sdxl-single-file")).parts | parts
    model = FAMILIES[family].build(parts, Overrides())
    text, latent = model.text(("a cat", "")), model.latent_shape(504, 520)
    graphs = (*text.graphs, *model.denoiser(text, latent).graphs)
    graphs += (model.decoder(latent).graph, model.encoder(504, 520).graph)
    assert graphs[-3].outputs["prediction"].shape == (2, 65, 63, 4)
    assert [name for name in unused(file, graphs) if not re.search(UNREAD[family], name)] == []


@pytest.mark.parametrize(
    ("name", "widths"),
    [("sd15", {40, 80, 160}), ("sd2", {64}), ("sdxl", {64})],
)
def test_published_sizes_need_no_configuration(name, widths, tmp_path):
    path = manifests.sparse_file(f"checkpoints/{name}-single-file", tmp_path / "m.safetensors")
    model = open_model(path)
    text = model.text(("a cat",))

    def attributes(graphs, op, key):
        return {t.attributes[key] for g in graphs for t in g.tensors() if t.op == op}

    unet = model.denoiser(text, (4, 8, 8)).graphs
    assert attributes(unet, "attention", "width") == widths
    assert attributes(unet, "group_norm", "groups") == {32}
    assert attributes(text.graphs, "attention", "width") == {64}
    assert model.defaults.size == (1024 if name == "sdxl" else 512)


@pytest.mark.parametrize(
    ("name", "space"),
    [
        ("vae-sd-ldm", SD_LATENTS),
        ("vae-flux1-ae", FLUX1_LATENTS),
        ("vae-flux2-bfl", FLUX2_LATENTS),
        ("taef2-decoder", FLUX2_LATENTS),
        ("taef2-encoder", FLUX2_LATENTS),
    ],
)
def test_every_tensor_of_an_autoencoder_is_used(name, space):
    file = manifests.manifest(f"parts/{name}")
    identity = identify(file)
    assert identity.kind == "vae"
    autoencoder, graphs = Autoencoder(identity.parts, space), []
    if identity.variant != "encoder":
        graphs.append(autoencoder.decoder(autoencoder.latent_shape(64, 48)).graph)
        assert graphs[0].outputs["output"].shape == (1, 48, 64, 3)
    if identity.variant != "decoder":
        graphs.append(autoencoder.encoder(64, 48).graph)
    assert unused(file, graphs) == []


def test_every_tensor_of_clip_l_is_used():
    file = manifests.manifest("parts/clip-l")
    assert unused(file, pooled_stage(identify(file).parts["clip_l"], None, ("",)).graphs) == []


def test_the_check_notices_an_unused_tensor():
    file = manifests.manifest("parts/vae-sd-ldm")
    decoder = Autoencoder(identify(file).parts, SD_LATENTS).decoder((4, 8, 8))
    assert "encoder.conv_in.weight" in unused(file, [decoder.graph])


@pytest.mark.parametrize(
    ("name", "called"),
    [
        ("checkpoints/sdxl-refiner", "the SDXL refiner"),
        ("checkpoints/sd3-medium-all-in-one", "Stable Diffusion 3"),
        ("parts/controlnet-flux1-xlabs", "ControlNet"),
    ],
)
def test_other_networks_are_refused_by_name(name, called):
    with pytest.raises(Unsupported, match=called):
        identify(manifests.manifest(name))


@pytest.mark.parametrize("name", manifests.names("loras"))
def test_loras_are_told_from_models(name):
    assert identify(manifests.manifest(name)).kind == "lora"


@pytest.mark.parametrize(
    ("layout", "name"),
    [
        (sd1_shapes, "checkpoints/sd15-single-file"),
        (sd2_shapes, "checkpoints/sd2-single-file"),
        (sdxl_shapes, "checkpoints/sdxl-single-file"),
        (clip_shapes, "parts/clip-l"),
        (vae_shapes, "parts/vae-sd-ldm"),
        (flux1_vae_shapes, "parts/vae-flux1-ae"),
        (flux2_vae_shapes, "parts/vae-flux2-bfl"),
    ],
)
def test_the_benchmark_has_the_real_layouts(layout, name):
    real = {key: shape for key, shape in manifests.shapes(name).items() if not IGNORED.search(key)}
    if layout is flux2_vae_shapes:  # this file has diffusers' names, and matrices for attention
        real = {new: real[old] for old, new in names.vae_from_diffusers(real).items()}
        real = {k: (*s, 1, 1) if "attn_1" in k and len(s) == 2 else s for k, s in real.items()}
    assert layout() == real


def test_unet_names_translate_both_ways():
    ldm = manifests.shapes("checkpoints/sdxl-unet-gguf-q8_0")
    diffusers = manifests.shapes("checkpoints/sdxl-unet-diffusers")
    forth, back = names.unet_to_diffusers(ldm), names.unet_from_diffusers(diffusers)
    assert {forth[name]: np.prod(shape) for name, shape in ldm.items()} == {
        name: np.prod(shape) for name, shape in diffusers.items()
    }
    assert {name: back[forth[name]] for name in ldm} == {name: name for name in ldm}
