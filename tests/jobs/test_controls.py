"""Controls with the other parts of a job. tests/tools compares each kind with diffusers."""

from dataclasses import replace

import numpy as np
import pytest

from calotype import Control, InputError
from calotype.jobs.controls import MakeMap
from calotype.jobs.denoise import Denoisers
from calotype.models.tools.maps import edge_map
from calotype.provenance import restore
from tests.jobs import files
from tests.support import flow_models
from tests.support.pictures import images, psnr
from tests.tools import cases


@pytest.fixture
def controlnet():
    return cases.file("controlnet-sd1", "controls")


def pixels(engine, request):
    return images(engine, request)[0].pixels


def test_a_png_brings_back_controls_with_a_lora_and_a_second_pass(
    engine, job, controlnet, saved, tmp_path
):
    picture = saved(cases.picture(48, 32), "map.png")
    controls = [Control(controlnet, picture, "canny", strength=0.7, end=0.5)]
    controls.append(Control(cases.file("ip-sd1", "controls"), picture))
    lora, encoder = files.write_lora(tmp_path / "a.safetensors"), cases.file("encoder", "controls")
    request = job(size=None, controls=controls, parts=[encoder], loras=[lora], hires=1.5, steps=4)
    (image,) = images(engine, request)
    assert image.pixels.shape == (88, 120, 3)
    restored = restore(image.save(tmp_path), onto=request)
    assert (restored.notices, restored.request.controls) == ((), request.controls)
    assert np.array_equal(pixels(engine, restored.request), image.pixels)
    assert (
        psnr(pixels(engine, replace(request, controls=controls[1:], size=(80, 56))), image.pixels)
        < 40
    )


def test_each_tile_and_masked_part_sees_its_own_part_of_the_map(
    engine, job, controlnet, monkeypatch
):
    shown, part = [], MakeMap.part
    monkeypatch.setattr(MakeMap, "part", lambda *given: shown.append(part(*given)) or shown[-1])
    ramp = np.broadcast_to(np.arange(200, dtype=np.uint8)[:, None], (50, 200, 3))
    steered = {"image": cases.picture(200, 50), "controls": [(controlnet, ramp)], "steps": 1}
    images(engine, job(upscale=True, scale=1, redraw=0.5, **steered))
    starts = [int(each[0, 0, 0]) for each in shown]
    assert starts == sorted(set(starts)) and (starts[0], shown[-1][0, -1, 0]) == (0, 199)
    images(engine, job(mask=ramp[..., 0] > 190, only_masked=True, **steered))
    assert shown[-1].min() > 100


def test_a_repainting_control_is_not_shown_what_lies_under_the_mask(engine, job, controlnet):
    picture, mask = cases.picture(32, 32), np.broadcast_to(np.arange(32) >= 16, (32, 32))
    other = np.where(mask[..., None], 255 - picture, picture)
    given = {"image": picture, "mask": mask, "strength": 1, "steps": 1, "size": (32, 32)}
    for type, hidden in (("repaint", True), (None, False)):
        controls = (Control(controlnet, each, type=type) for each in (picture, other))
        first, second = (pixels(engine, job(controls=[each], **given)) for each in controls)
        assert np.array_equal(first, second) == hidden


def test_the_map_can_be_seen_before_the_job(engine, job, controlnet):
    picture = cases.picture(70, 42)
    controls = [Control(controlnet, picture, "canny"), Control(controlnet, picture, "depth")]
    request = job(controls=controls, parts=[cases.file("depth", "tools")])
    (*_, edges), (*_, depth) = (list(engine.control_map(request, index)) for index in (0, 1))
    assert np.array_equal(edges.pixels, edge_map(picture))
    assert psnr(depth.pixels[..., 0], cases.stored("tools")["depth"]) > 45
    assert psnr(pixels(engine, request), pixels(engine, job())) < 40


def test_a_model_that_edits_takes_the_map_as_a_reference(engine, job, controlnet):
    klein, picture = flow_models.model("flux2-klein"), cases.picture(64, 32)
    steered = job(model=klein, controls=[Control("reference", picture, "canny")])
    by_hand = job(
        model=klein,
        prompt="Match the edge map in image 1. a cat",
        size=(32, 32),
        references=[edge_map(picture)],
    )
    assert np.array_equal(pixels(engine, steered), pixels(engine, by_hand))
    with pytest.raises(InputError, match="cannot edit"):
        engine.describe(job(controls=steered.controls))
    with pytest.raises(InputError, match="is a ControlNet for"):
        engine.describe(job(model=klein, controls=[(controlnet, picture)]))


def reads(graph, name):
    return any(t.attributes.get("name") == f"{name}.strength" for t in graph.tensors())


def test_a_step_computes_only_the_controls_that_steer_it(
    engine, job, controlnet, path_options, runs, monkeypatch
):
    picture = cases.picture(32, 32)
    controls = [Control(controlnet, picture, start=0.25, end=0.75)]
    controls.append(Control(controlnet, 255 - picture, strength=0.5, start=0.5, end=0.75))
    request = job(controls=controls, steps=4, **path_options)
    forecast = engine.forecast(request)
    *_, memory, image = engine.generate(request)
    steps = [graph for graph in runs if graph.name == "UNet"]
    assert [reads(each, "control0") + reads(each, "control1") for each in steps] == [0, 1, 2, 0]
    assert memory.peak_bytes == pytest.approx(forecast.peak_bytes, rel=0.02)
    monkeypatch.setattr(Denoisers, "shortcuts", ())
    assert np.abs(pixels(engine, request).astype(int) - image.pixels).max() <= 1


def test_a_range_makes_no_job_stream_or_fail(engine, job, controlnet, path_options):
    def forecast(memory, **span):
        controls = [Control(controlnet, cases.picture(64, 64), **span)]
        return engine.forecast(job(controls=controls, size=(64, 64), memory=memory, **path_options))

    memory = forecast(None).peak_bytes
    assert forecast(None, end=0.5).peak_bytes > memory
    for share in (1, 0.8, 0.5, 0.2):
        whole, half = (forecast(int(memory * share), end=end) for end in (1, 0.5))
        assert half.verdict == whole.verdict
        assert [s.tiled for s in half.stages] == [s.tiled for s in whole.stages]
