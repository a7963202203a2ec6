"""Small pictures that are denoised together come out as they do alone."""

from dataclasses import replace

import numpy as np
import pytest

from calotype import Cancelled, Control, Engine, ImageEvent, MemoryEvent, PreviewEvent, StepEvent
from calotype.compiler.executor import OutOfMemory
from calotype.gpu.executor import GpuExecutor
from calotype.request.sampler_names import SAMPLERS
from calotype.runtime import devices, job_planner
from tests.support import models
from tests.support.gpus import scoring_in_half
from tests.support.pictures import images
from tests.tools import cases


@pytest.fixture
def batch(job, monkeypatch):
    monkeypatch.setattr(job_planner, "_BATCHING_RATE", 0)
    return lambda **fields: job(**{"device": "gpu", "count": 3} | fields)


def of(kind, events):
    return [event for event in events if isinstance(event, kind)]


def rows(runs):
    return [graph.outputs["prediction"].shape[0] for graph in runs if graph.name == "UNet"]


def assert_as_alone(engine, made):
    for image in made:
        (alone,) = images(engine, image.request)
        assert np.abs(image.pixels.astype(int) - alone.pixels).max() <= 2
        assert image.metadata == alone.metadata
    assert len({image.pixels.tobytes() for image in made}) == len(made)


def test_eleven_pictures_are_two_batches(engine, batch, runs):
    request = batch(count=11, previews=True, model=models.checkpoint("sdxl"), cfg_rescale=0.7)
    forecast, events = engine.forecast(request), list(engine.generate(request))
    assert rows(runs) == [12] * 4
    assert [e.fraction * 22 for e in of(StepEvent, events)] == pytest.approx([6, 12, 17, 22])
    assert [event.pixels.ndim for event in of(PreviewEvent, events)] == [3] * 4
    assert of(MemoryEvent, events)[-1].peak_bytes == pytest.approx(forecast.peak_bytes, rel=0.02)
    made = of(ImageEvent, events)
    assert [(image.index, image.seed) for image in made] == [(n, n + 1) for n in range(11)]
    assert_as_alone(engine, [made[0], made[5], made[6], made[10]])


def test_every_sampler_keeps_the_pictures_apart(engine, batch, runs):
    for sampler in SAMPLERS:
        runs.clear()
        made = images(engine, batch(sampler=sampler, steps=3, count=2, cfg=1, size=(16, 16)))
        assert set(rows(runs)) == {2}
        assert_as_alone(engine, made[1:])


def test_with_controls_a_start_picture_and_a_long_prompt(engine, batch, runs):
    picture = cases.picture(32, 32)
    controls = [Control(cases.file("controlnet-sd1", "controls"), picture, end=0.5)]
    controls.append(Control(cases.file("ip-sd1", "controls"), picture))
    given = {"image": picture, "strength": 1, "size": (32, 32), "variation": (5, 0.5)}
    parts = [cases.file("encoder", "controls")]
    made = images(engine, batch(controls=controls, parts=parts, prompt="a cat " * 60, **given))
    assert rows(runs) == [6, 6]
    assert_as_alone(engine, made)


def test_with_scores_in_f16(batch, runs, monkeypatch):
    def executor(device, _, max_buffer):
        return GpuExecutor(device, scoring_in_half(device), max_buffer)

    monkeypatch.setattr(devices, "GpuExecutor", executor)
    with Engine() as engine:
        made = images(engine, batch(kernels="matrix"))
        assert rows(runs) == [6, 6]
        assert made[0].request.precision == "auto"
        assert_as_alone(engine, made[2:])


def test_in_bands(engine, batch, runs):
    made = images(engine, batch(size=(64, 64), max_buffer=48 << 10))
    assert rows(runs) == [6, 6]
    assert_as_alone(engine, made[2:])


def test_only_spare_memory_is_used(engine, batch, runs):
    alone = engine.forecast(batch(count=1, size=(64, 64))).peak_bytes
    for share in (1, 0.7, 0.5, 0.2):
        tight = batch(size=(64, 64), memory=int(alone * share), steps=1)
        several, one = (engine.forecast(replace(tight, count=count)) for count in (3, 1))
        assert several.verdict == one.verdict and several.peak_bytes <= tight.memory
    assert several.stages == one.stages
    assert len(images(engine, tight)) == 3
    assert rows(runs) == [2] * 3


def test_a_failed_allocation_leaves_them_to_be_made_singly(engine, batch, monkeypatch, runs):
    run = GpuExecutor.run

    def failing(self, layout, inputs, *rest):
        if len(inputs.get("latent", ())) > 1:
            raise OutOfMemory
        run(self, layout, inputs, *rest)

    monkeypatch.setattr(GpuExecutor, "run", failing)
    made = images(engine, batch())
    assert rows(runs)[-6:] == [2] * 6
    assert_as_alone(engine, made)


def test_the_first_batch_alone_and_stop(engine, batch, job):
    events = list(engine.first_batch(batch(count=11)))
    assert (len(of(ImageEvent, events)), of(StepEvent, events)[-1].fraction) == (6, 1)
    assert len(of(ImageEvent, engine.first_batch(job(count=11)))) == 1
    with pytest.raises(Cancelled):
        for event in engine.generate(batch()):
            assert not isinstance(event, ImageEvent)
            if isinstance(event, StepEvent):
                engine.stop()
