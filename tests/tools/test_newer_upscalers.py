"""RealPLKSR and DAT against spandrel, in tiles, and as files of other variants or damaged."""

import numpy as np
import pytest

from calotype.errors import InputError
from calotype.formats.writers import write_safetensors
from calotype.models import Unsupported, identify
from calotype.models.tools.upscalers import open_upscaler
from tests.conftest import on_a_gpu
from tests.support.pictures import psnr
from tests.tools import cases
from tests.tools.newer_upscalers import SIZE, UPSCALERS, file, stored, tensors
from tests.tools.test_upscalers import cpu, upscaled, without  # noqa: F401

# ruff: noqa: F811

PIXELS = cases.picture(*SIZE)


@pytest.mark.parametrize("name", UPSCALERS)
def test_matches_spandrel(name, cpu, record_property):
    record_property("psnr", ratio := float(psnr(upscaled(cpu, file(name), PIXELS), stored()[name])))
    assert ratio >= 65
    assert psnr(upscaled(cpu, file(name), PIXELS[::-1]), stored()[name]) < 40


@on_a_gpu
@pytest.mark.parametrize("name", ["plksr-dysample-4", "dat-light"])
def test_matches_spandrel_on_a_gpu(name, runtime, record_property):
    ratio = float(psnr(upscaled(runtime, file(name), PIXELS), stored()[name]))
    record_property("psnr", ratio)
    assert ratio >= 50


def test_variants_have_names():
    found = [identify(file(name)).variant for name in ("plksr", "plksr-dysample-3", "dat", "dat-3")]
    assert found == ["RealPLKSR 4×", "RealPLKSR DySample 3×", "DAT 4×", "DAT 3×"]


@pytest.mark.parametrize("name", ["plksr-dysample-3", "dat-3"])
def test_a_single_pixel(name, cpu):
    assert upscaled(cpu, file(name), cases.picture(1, 1)).shape == (3, 3, 3)


def test_tiles_of_a_network_without_statistics_equal_the_whole(cpu):
    path, pixels = file("plksr-layer-norm"), cases.picture(250, 200)
    assert open_upscaler(path).stage(250, 200, memory=0).tile_count == 4
    whole, tiled = upscaled(cpu, path, pixels), upscaled(cpu, path, pixels, memory=0)
    assert np.abs(whole.astype(int) - tiled).max() <= 1


def test_tiles_that_disagree_fade_into_each_other(cpu, monkeypatch):
    name = "plksr-dysample-1"
    pixels = np.linspace(0, 255, 250).astype(np.uint8)[None, :, None].repeat(8, 0).repeat(3, 2)
    whole = upscaled(cpu, file(name), pixels).astype(float)

    def seam():
        apart = (upscaled(cpu, file(name), pixels, memory=0) - whole).mean(0)
        return np.abs(np.diff(apart.reshape(250, -1, 3).mean(1), axis=0)).max()

    faded = seam()
    monkeypatch.setattr(open_upscaler(file(name)), "fade", 0)
    assert faded < seam() / 2


def grey(found, name):
    return found | {name: found[name][:, :1].copy()}


ONE = np.ones((8, 8, 3, 3), np.float32)


@pytest.mark.parametrize(
    ("name", "change", "said"),
    [
        ("plksr", lambda t: {k.replace("channel_", "channe_"): v for k, v in t.items()}, "a PLKSR"),
        ("plksr", lambda t: t | {"to_img.0.weight": ONE}, "variant of RealPLKSR.*to_img.0"),
        ("plksr", lambda t: t | {"feats.4.weight": ONE}, "another way of enlarging"),
        ("plksr", lambda t: grey(t, "feats.0.weight"), "greyscale"),
        ("dat", lambda t: grey(t, "conv_first.weight"), "greyscale"),
        ("dat", lambda t: without(t, "upsample") | {"conv_up1.weight": ONE}, "variant of DAT"),
        ("dat", lambda t: {k.replace(".ffn.", ".mlp."): v for k, v in t.items()}, "an RGT"),
    ],
)
def test_other_variants_are_refused_as_such(name, change, said, tmp_path):
    with pytest.raises(Unsupported, match=said):
        open_upscaler(write_safetensors(tmp_path / "other.safetensors", change(tensors(name))))


@pytest.mark.parametrize(
    ("name", "lost"),
    [
        ("plksr", "feats.2.refine.bias"),
        ("plksr", "feats.2.attn"),
        ("plksr-dysample-4", "to_img.end_conv"),
        ("dat", "layers.0.blocks.1."),
        ("dat", "layers.1.blocks.0.attn.attns.1.pos.pos2.2"),
        ("dat", "layers.1.blocks.1.attn.dwconv.1.running_var"),
        ("dat", "conv_last"),
    ],
)
def test_a_damaged_file_is_named_before_any_work(name, lost, tmp_path):
    with pytest.raises(InputError, match=f"hurt.safetensors.*damaged.*lacks.*{lost}"):
        open_upscaler(
            write_safetensors(tmp_path / "hurt.safetensors", without(tensors(name), lost))
        )
