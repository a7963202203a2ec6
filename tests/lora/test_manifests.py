"""The names and shapes of published LoRAs, against those of published models."""

import re
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest

from calotype.adapters.lora import open_lora
from calotype.benchmark.subjects import random_tensors
from calotype.formats import TensorFile
from calotype.models import identify
from tests.support import manifests

BASES = {
    "sd15": ("sd15-single-file", "sd15-inpainting", "sd15-novelai-clip-names"),
    "sd2": ("sd2-single-file",),
    "sdxl": ("sdxl-single-file", "sdxl-unet-diffusers", "sdxl-unet-gguf-q8_0"),
    "flux1": ("flux1-dev-all-in-one", "flux1-dev-bfl", "flux1-dev-fp8-scaled"),
    "flux2-klein-4b": ("flux2-klein-4b-bfl", "flux2-klein-4b-fp8"),
    "flux2-klein-9b": ("flux2-klein-9b-bfl",),
    "z-image": ("z-image-comfy", "z-image-turbo-diffusers", "z-image-turbo-fp8-scaled"),
}
MADE_FOR = {
    "sd15": ("sd1", "SD1"),
    "sdxl": ("sdxl", "SDXL"),
    "flux1": ("flux1", "FLUX.1"),
    "flux2-klein-4b": ("flux2-klein", "FLUX.2 klein 4B"),
    "flux2-klein-9b": ("flux2-klein", "FLUX.2 klein 9B"),
    "z-image": ("z-image", "Z-Image"),
}
CONTROL = "loras/flux1-bfl-control"
LORAS = [name for name in manifests.names("loras") if name != CONTROL]


@cache
def identity(name):
    return identify(manifests.manifest(f"checkpoints/{name}"))


def base(group, variant=0):
    """A denoiser file with the text encoders of its family's all-in-one file."""
    whole, own = identity(BASES[group][0]), identity(BASES[group][variant])
    return SimpleNamespace(family=own.family, parts={**whole.parts, **own.parts})


@cache
def lora(name):
    return open_lora(manifests.manifest(name))


def group_of(name):
    return next(group for group in MADE_FOR if name.startswith(f"loras/{group}"))


@pytest.mark.parametrize("name", LORAS)
def test_every_layer_matches_every_layout_of_its_base(name):
    group = group_of(name)
    stems = {
        re.split(r"\.(?:lora_|alpha|hada_|lokr_|dora_)", key)[0] for key in manifests.shapes(name)
    }
    for variant in range(len(BASES[group])):
        report = lora(name).report(base(group, variant))
        assert (report.refusal, report.warning) == (None, None)
        assert report.layers_matched == report.layers == len(stems)


@pytest.mark.parametrize("name", LORAS)
def test_its_layers_alone_say_what_it_is_for(name):
    report = open_lora(replace(manifests.manifest(name), metadata={})).report()
    assert (report.family, report.made_for) == MADE_FOR[group_of(name)]
    assert lora(name).report().family == report.family  # whatever its metadata claims


@pytest.mark.parametrize("name", LORAS)
def test_any_other_family_or_size_refuses_it_by_name(name):
    group = group_of(name)
    for other in BASES.keys() - {group}:
        report = lora(name).report(base(other))
        assert f"is a LoRA for {MADE_FOR[group][1]}" in report.refusal
        assert report.layers_matched == 0


def test_the_control_lora_is_refused_by_name():
    assert "FLUX.1 control LoRA" in lora(CONTROL).report().refusal
    assert "FLUX.1 control LoRA" in lora(CONTROL).report(base("flux1")).refusal


@pytest.mark.parametrize(
    ("name", "summary"),
    [
        ("sdxl-lycoris-loha", "SDXL LoHa, rank 32, 1052 layers"),
        ("flux1-onetrainer-dora", "FLUX.1 DoRA, rank 4, 506 layers"),
        ("flux1-simpletuner-lokr", "FLUX.1 LoKr, 342 layers"),
        ("flux1-kohya-rank2", "FLUX.1 LoRA, rank 2, 304 layers"),
    ],
)
def test_summaries(name, summary):
    assert lora(f"loras/{name}").report().summary == summary


def test_layers_that_schnell_lacks_are_shown():
    report = lora("loras/flux1-diffusers-hyper-sd").report(identity("flux1-schnell-bfl"))
    assert report.refusal is None and "502 of 504 layers" in report.warning
    assert ["guidance_embedder" in name for name in report.unmatched] == [True, True]


def test_attention_layers_that_fit_two_families_follow_the_metadata():
    whole = manifests.manifest("loras/flux2-klein-4b-kohya")
    attention = replace(whole, tensors={k: v for k, v in whole.tensors.items() if "_attn_" in k})
    assert "for FLUX.2 klein" in open_lora(attention).report(base("flux1")).refusal
    assert open_lora(attention).report(base("flux2-klein-4b")).refusal is None


@pytest.mark.parametrize("name", ["flux3-klein", "flux3-klein-int8-convrot"])
def test_a_flux3_lora_fits_split_and_fused_files_and_no_other_flux(name):
    file = lora("newer/loras/flux3-ai-toolkit")
    report = file.report(identify(manifests.manifest(f"newer/checkpoints/{name}")))
    assert (report.family, report.layers_matched, report.layers) == ("flux3-klein", 258, 258)
    assert "is a LoRA for FLUX.3 klein" in file.report(base("flux1")).refusal


@pytest.mark.parametrize(
    ("model", "theirs", "ours"),
    [
        ("anima-base", [1, 2, 27], [1, 2, 27]),
        ("anima-2.9b", [1, 2, 27], [1, 3, 39]),
        ("anima-2.9b", [1, 2, 39], [1, 2, 39]),
        ("anima-base", [1, 2, 39], [1, 27]),
    ],
)
def test_an_anima_lora_follows_its_blocks_to_the_other_size(model, theirs, ours):
    layout = {}
    for block in theirs:
        layer = f"lora_unet_blocks_{block}_mlp_layer1"
        layout |= {f"{layer}.lora_down.weight": (4, 2048), f"{layer}.lora_up.weight": (8192, 4)}
    file = open_lora(TensorFile(Path("a.safetensors"), random_tensors("lora", layout)))
    match, report = file.match(identify(manifests.manifest(f"newer/checkpoints/{model}")))
    changed = {edit.target.pieces[0].tensor for edit in match.edits["denoiser"]}
    assert changed == {f"blocks.{block}.mlp.layer1.weight" for block in ours}
    assert (report.made_for, len(report.unmatched)) == ("Anima", len(theirs) - len(ours))
