"""Every VAE and tiny autoencoder against diffusers, in both directions."""

import numpy as np
import pytest

from calotype.errors import InputError
from calotype.models import autoencoders, identify
from calotype.models.autoencoders import Autoencoder
from calotype.runtime import Runtime
from tests.support import models
from tests.support import sd_cases as cases
from tests.support.pictures import psnr

SPACES = {
    4: autoencoders.SD_LATENTS,
    16: autoencoders.FLUX1_LATENTS,
    32: autoencoders.FLUX2_LATENTS,
}


def opened(tensors):
    parts = identify(cases.write_vae(tensors)).parts
    return Autoencoder(parts, SPACES[next(iter(parts.values())).width])


def assert_matches(autoencoder, run, name, record_property):
    latent, pixels = (cases.reference()[f"{name}/{half}"] for half in ("latent", "pixels"))
    assert pixels.std() > 10, "a flat picture would match anything"
    assert autoencoder.latent_shape(48, 32) == latent.shape
    encoded = autoencoder.encoder(48, 32).apply(run, cases.picture())
    decoded = autoencoder.decoder(latent.shape).apply(run, cases.latent(latent.shape))
    scale = 255 / np.ptp(latent)
    worst = min(psnr(encoded * scale, latent * scale), psnr(decoded * 255, pixels))
    record_property("psnr", float(worst))
    assert worst >= 40


@pytest.mark.parametrize("name", [*cases.VAES, "sd/loud"])
def test_vae(name, runtime, record_property):
    tensors = cases.vae_tensors(name.removesuffix("/loud"), loud="loud" in name)
    assert_matches(opened(tensors), runtime.run, f"vae/{name}", record_property)


@pytest.mark.parametrize("name", ["4", "16", "32", "4/loud"])
def test_tiny_autoencoder(name, runtime, record_property):
    tensors = cases.tiny_vae_tensors(int(name.removesuffix("/loud")), loud="loud" in name)
    assert_matches(opened(tensors), runtime.run, f"tiny/{name}", record_property)


def old_diffusers(name):
    for new, old in (("to_q", "query"), ("to_k", "key"), ("to_v", "value")):
        name = name.replace(new, old)
    return name.replace("to_out.0", "proj_attn")


def bfl(name):
    return {"quant_conv": "encoder.", "post_quant_conv": "decoder."}.get(
        name.split(".")[0], ""
    ) + name


@pytest.mark.parametrize("rename", [str, old_diffusers, bfl])
def test_vae_dialects(rename, record_property):
    tensors = models.vae_in_diffusers_names(cases.vae_tensors("flux2"))
    autoencoder = opened({rename(name): values for name, values in tensors.items()})
    assert_matches(autoencoder, Runtime("cpu").run, "vae/flux2", record_property)


def test_tiny_autoencoder_in_comfyui_names(record_property):
    tensors = {f"taesd_{k.replace('layers.', '')}": v for k, v in models.tiny_vae_tensors().items()}
    assert_matches(opened(tensors), Runtime("cpu").run, "tiny/4", record_property)


def test_a_decoder_alone_says_that_it_cannot_encode():
    tensors = {k: v for k, v in cases.vae_tensors("sd").items() if not k.startswith("encoder")}
    with pytest.raises(InputError, match="has no encoder"):
        opened(tensors).encoder(64, 64)


def test_an_infinity_is_not_clipped_into_a_picture():
    stage = opened(cases.vae_tensors("sd")).decoder((4, 1, 1))
    output = np.full((1, 8, 8, 3), np.inf, np.float32)
    assert not np.isfinite(stage.apply(lambda *_: {"output": output}, np.zeros((4, 1, 1)))).any()


@pytest.mark.parametrize("name", ["sd", "flux1", "flux2"])
def test_linear_preview(name):
    autoencoder = opened(cases.vae_tensors(name))
    shape = autoencoder.latent_shape(48, 32)
    mid_tone = pytest.approx(0.5, abs=0.15)
    assert autoencoder.preview(np.zeros(shape, "f4")) == mid_tone
    preview = autoencoder.preview(cases.latent(shape) * 10)
    assert preview.shape == (4, 6, 3)
    assert (preview.min(), preview.max()) == (0, 1)
