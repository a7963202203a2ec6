"""Upscalers against spandrel, tiled against whole, at full size, and damaged."""

import numpy as np
import pytest

from calotype.errors import InputError
from calotype.formats.writers import write_safetensors
from calotype.models import Unsupported
from calotype.models.tools.upscalers import open_upscaler
from calotype.runtime import Runtime, Stage
from tests.conftest import on_a_gpu, only_matrix
from tests.support import manifests, models
from tests.support.pictures import psnr
from tests.tools import cases

GIB = 1 << 30


@pytest.fixture(scope="module")
def cpu():
    runtime = Runtime(device="cpu")
    yield runtime
    runtime.close()


def upscaled(runtime, path, pixels, **options):
    stage = open_upscaler(path).stage(pixels.shape[1], len(pixels), **options)
    work = stage.apply(runtime.run, pixels)
    for _ in range(stage.tile_count):
        next(work)
    with pytest.raises(StopIteration) as finished:
        next(work)
    return finished.value.value


def score(runtime, name, pixels):
    return psnr(upscaled(runtime, cases.file(name, "tools"), pixels), cases.stored("tools")[name])


@pytest.mark.parametrize("name", [*cases.UPSCALERS, *cases.TRAINED])
def test_matches_spandrel(name, cpu):
    pixels = cases.picture(23, 18)
    assert score(cpu, name, pixels) >= 70
    assert score(cpu, name, pixels[::-1]) < 40


@on_a_gpu
@pytest.mark.parametrize("name", ["real-esrgan-2", "old-esrgan-1", "span", *cases.TRAINED])
def test_matches_spandrel_on_a_gpu(name, runtime, record_property):
    record_property("psnr", ratio := float(score(runtime, name, cases.picture(23, 18))))
    assert ratio >= 50


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("real-esrgan-4", (110, 120)),
        ("real-esrgan-2", (223, 141)),
        ("compact", (50, 31)),
        ("span", (70, 101)),
        ("trained-rrdb", (210, 6)),
        ("trained-compact", (20, 90)),
        ("trained-span", (90, 20)),
    ],
)
def test_tiled_equals_whole(name, size, cpu):
    path, pixels = cases.file(name, "tools"), cases.picture(*size)
    upscaler = open_upscaler(path)
    assert upscaler.stage(*size).tile_count == 1 < upscaler.stage(*size, memory=0).tile_count
    whole, tiled = upscaled(cpu, path, pixels), upscaled(cpu, path, pixels, memory=0)
    assert whole.shape == (size[1] * upscaler.scale, size[0] * upscaler.scale, 3)
    assert np.abs(whole.astype(int) - tiled).max() <= 1


def test_the_strips_of_a_tall_tile_leave_no_seam(cpu):
    path, pixels = cases.file("real-esrgan-4", "tools"), cases.picture(4, 200)
    tall, short = upscaled(cpu, path, pixels), upscaled(cpu, path, pixels[30:120])
    assert np.abs(tall[240:360].astype(int) - short[120:240]).max() <= 1


@pytest.mark.parametrize("name", ["real-esrgan-1", "compact", "span"])
@pytest.mark.parametrize("size", [(1, 1), (2, 5)])
def test_the_smallest_pictures(name, size, cpu):
    scale = cases.UPSCALERS[name]
    pixels = upscaled(cpu, cases.file(name, "tools"), cases.picture(*size))
    assert pixels.shape == (size[1] * scale, size[0] * scale, 3)


@pytest.mark.parametrize("name", ["compact", "rrdb-new", "rrdb-old", "span", "span-folded"])
def test_real_headers_load_in_full(name):
    assert open_upscaler(manifests.manifest(f"control/upscaler-{name}")).scale == 4


@only_matrix
def test_the_full_rrdb_needs_no_more_than_a_gibibyte_at_any_size(path_options):
    upscaler = open_upscaler(manifests.manifest("control/upscaler-rrdb-new"))
    runtime = Runtime(**path_options, memory=GIB)
    for side in (1024, 2048):
        forecast = runtime.plan([Stage("upscale", upscaler.stage(side, side, GIB).graphs)]).forecast
        assert (forecast.verdict, forecast.stages[0].tiled) == ("fits", False)
    runtime.close()


def without(tensors, name):
    return {key: values for key, values in tensors.items() if not key.startswith(name)}


@pytest.mark.parametrize(
    ("name", "damage", "said"),
    [
        ("real-esrgan-4", lambda t: without(t, "body.1.rdb2.conv3.bias"), "lacks.*rdb2.conv3.bias"),
        ("real-esrgan-4", lambda t: without(t, "body.0.rdb3"), "lacks.*body.0.rdb3"),
        ("real-esrgan-4", lambda t: without(t, "conv_last"), "lacks.*conv_last"),
        ("real-esrgan-4", lambda t: without(t, "conv_up1"), "do not fit"),
        ("bsrgan-2", lambda t: t | {"HRconv.bias": t["HRconv.bias"] * np.nan}, "not finite"),
        ("bsrgan-2", lambda t: t | {"HRconv.weight": t["HRconv.weight"][:, :8]}, "do not fit"),
        ("compact", lambda t: without(t, "body.3."), "lacks.*body.3"),
        ("span", lambda t: without(t, "block_4.c2_r.conv.1"), "lacks.*block_4"),
        ("span", lambda t: without(t, "block_4.c2_r.sk"), "lacks.*block_4"),
    ],
)
def test_a_damaged_file_is_named_before_any_work(name, damage, said, tmp_path):
    tensors = {key: v.copy() for key, v in damage(cases.tensors(name, "tools")).items()}
    with pytest.raises(InputError, match=f"hurt.safetensors.*damaged.*{said}"):
        open_upscaler(write_safetensors(tmp_path / "hurt.safetensors", tensors))


def test_variants_are_refused(tmp_path):
    tensors = cases.tensors("bsrgan-2", "tools")
    grey = tensors | {"conv_first.weight": tensors["conv_first.weight"][:, :1].copy()}
    with pytest.raises(Unsupported, match="greyscale"):
        open_upscaler(write_safetensors(tmp_path / "grey.safetensors", grey))
    longer = tensors | {"attention.weight": np.ones(4, np.float32)}
    with pytest.raises(Unsupported, match=r"extra layer \(attention"):
        open_upscaler(write_safetensors(tmp_path / "longer.safetensors", longer))
    with pytest.raises(InputError, match="Choose an upscaler"):
        open_upscaler(models.checkpoint("sd1"))


def test_a_file_is_opened_again_only_when_it_changes(tmp_path):
    path = write_safetensors(tmp_path / "mine.safetensors", cases.tensors("compact", "tools"))
    assert open_upscaler(path).stage(9, 9).graphs == open_upscaler(path).stage(9, 9).graphs
    write_safetensors(path, cases.tensors("span", "tools"))
    assert open_upscaler(path).scale == 4
