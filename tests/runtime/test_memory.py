"""Whole jobs under limits and faults give the same picture, in the memory that was forecast."""

import itertools
import time
from concurrent.futures import wait
from dataclasses import replace

import numpy as np
import pytest

from calotype import Engine, ImageEvent, MemoryEvent, NoticeEvent, Request, StageEvent
from calotype.compiler.executor import DeviceLost
from calotype.cpu import executor as cpu_executor
from calotype.errors import Cancelled, DeviceError, InputError
from calotype.gpu.buffers import Buffers
from calotype.gpu.stream import Stream
from calotype.models import identify
from calotype.runtime import runtime
from calotype.runtime.devices import open_device
from tests.conftest import on_a_gpu
from tests.support import flow_models, models
from tests.support.pictures import psnr

MODELS = {
    "sd1": lambda: models.checkpoint("sd1"),
    "sd2": lambda: models.checkpoint("sd2"),
    "sdxl": lambda: models.checkpoint("sdxl"),
    **{family: lambda family=family: flow_models.model(family) for family in flow_models.FAMILIES},
}


@pytest.fixture
def engine():
    with Engine() as engine:
        yield engine


def job(model, options, **changes):
    fields = {"prompt": "a cat", "seed": 1, "steps": 2, "size": (64, 48), "sampler": "euler-a"}
    return Request(model=model, **(fields | options | changes))


def run(engine, request):
    """The picture, and the last word on memory."""
    events = list(engine.generate(request))
    (image,) = (event for event in events if isinstance(event, ImageEvent))
    return image.pixels.astype(int), [e for e in events if isinstance(e, MemoryEvent)][-1]


def assert_as_forecast(memory):
    assert memory.peak_bytes == memory.forecast.peak_bytes <= memory.forecast.budget
    assert memory.stage_peaks == {stage.name: stage.peak for stage in memory.forecast.stages}


@pytest.mark.parametrize("family", MODELS)
def test_limits_change_neither_the_picture_nor_the_forecast(engine, path_options, family):
    request = job(MODELS[family](), path_options)
    expected, memory = run(engine, request)
    assert_as_forecast(memory)
    tiled, memory = run(engine, replace(request, vae_tiling="on"))
    assert memory.forecast.stages[-1].tiled
    assert memory.peak_bytes == memory.forecast.peak_bytes
    assert np.abs(tiled - expected).max() <= 1


@on_a_gpu
def test_weights_stream_when_they_do_not_fit(engine, path_options):
    request = job(flow_models.model("flux1", wide=True), path_options, steps=3)
    expected, roomy = run(engine, request)
    denoiser = roomy.forecast.stages[1]
    pixels, memory = run(engine, replace(request, memory=denoiser.weights // 2))
    assert memory.forecast.verdict == "streams"
    assert 0 < memory.forecast.stages[1].streamed < denoiser.weights
    assert_as_forecast(memory)
    assert np.abs(pixels - expected).max() <= 1


@on_a_gpu
def test_stages_stay_resident_if_they_fit_and_take_turns_if_not(engine, path_options):
    request = job(models.checkpoint("sdxl"), path_options)
    expected, memory = run(engine, request)
    text, denoise, decode = (stage.weights for stage in memory.forecast.stages)
    assert text < denoise < decode == engine.memory().weights
    assert [stage.weights for stage in engine.forecast(request).stages] == [decode] * 3

    pixels, memory = run(
        engine, replace(request, memory=denoise + memory.forecast.stages[1].working - text // 2)
    )
    assert memory.forecast.stages[1].weights < denoise
    assert_as_forecast(memory)
    assert np.abs(pixels - expected).max() <= 1
    engine.unload()
    assert engine.memory().device == 0


@pytest.mark.parametrize("family", ["sdxl", "flux1"])
def test_buffers_smaller_than_the_largest_weight(engine, path_options, family, monkeypatch):
    model = flow_models.model(family, wide=True) if family == "flux1" else MODELS[family]()
    limit = 128 << 10 if family == "flux1" else 24 << 10
    sizes, create = [], Buffers.create

    def noting(self, category, nbytes, *arguments, **options):
        sizes.extend([nbytes] * (category != "staging"))
        return create(self, category, nbytes, *arguments, **options)

    request = job(model, path_options, steps=1)
    assert max(t.nbytes for t in identify(model).parts["denoiser"].tensors.values()) > limit
    expected, _ = run(engine, request)
    monkeypatch.setattr(Buffers, "create", noting)
    pixels, memory = run(engine, replace(request, max_buffer=limit))
    assert_as_forecast(memory)
    assert max(sizes, default=0) <= limit
    assert np.abs(pixels - expected).max() <= 1


def test_a_job_that_cannot_run_is_refused_at_once_with_advice(engine, path_options):
    request = job(models.checkpoint("sd1"), path_options, memory=20_000)
    engine.device(request)
    start = time.process_time()
    forecast = engine.forecast(request)
    assert time.process_time() - start < 3
    assert forecast.verdict == "cannot-run"
    with pytest.raises(InputError, match=r"needs at least .* raise `memory`"):
        run(engine, request)
    assert engine.memory().device == 0


@on_a_gpu
def test_parts_placed_on_the_cpu_take_nothing_on_the_device(engine, path_options):
    request = job(models.checkpoint("sd1"), path_options)
    expected, whole = run(engine, request)
    pixels, memory = run(engine, replace(request, text_on_cpu=True, vae_on_cpu=True))
    text, denoise, _ = (stage.weights for stage in whole.forecast.stages)
    assert engine.memory().weights == denoise - text
    assert memory.peak_bytes == memory.forecast.peak_bytes
    assert psnr(pixels, expected) > 50


def with_fault(engine, request, stage, arm):
    """Runs a job, calling `arm` when the stage before `stage` has ended."""
    order = ["plan", "text", "denoise", "decode"]
    armed, last = False, None
    for event in engine.generate(request):
        if isinstance(event, StageEvent):
            if not armed and last == order[order.index(stage) - 1]:
                armed = arm() is None
            last = event.name
        if isinstance(event, ImageEvent):
            return event.pixels.astype(int)
    raise AssertionError("no picture")


@on_a_gpu
@pytest.mark.parametrize("stage", ["text", "denoise", "decode"])
@pytest.mark.parametrize("spared", [0, 3, 5])
def test_a_job_outlives_a_failed_allocation(engine, path_options, monkeypatch, stage, spared):
    request = job(models.checkpoint("sd1"), path_options)
    expected, _ = run(engine, request)
    engine.unload()
    calls, create = itertools.count(), Buffers.create

    def failing(self, *arguments, **options):
        if next(calls) == spared:
            raise self._device.api.GPUOutOfMemoryError("injected")
        return create(self, *arguments, **options)

    pixels = with_fault(
        engine, request, stage, lambda: monkeypatch.setattr(Buffers, "create", failing)
    )
    assert next(calls) > spared
    assert np.abs(pixels - expected).max() <= 1
    engine.unload()
    assert engine.memory().device == 0


@on_a_gpu
def test_a_device_that_holds_less_than_it_claims_is_fitted(engine, path_options, monkeypatch):
    request = job(flow_models.model("flux1", wide=True), path_options)
    expected, roomy = run(engine, request)
    engine.unload()
    keep, capacity = Buffers._keep, roomy.peak_bytes // 2

    def limited(self, buffer, category, nbytes):
        if category and self._ledger.total + nbytes > capacity:
            raise self._device.api.GPUValidationError("Not enough memory left")
        keep(self, buffer, category, nbytes)

    monkeypatch.setattr(Buffers, "_keep", limited)
    pixels, memory = run(engine, request)
    assert memory.peak_bytes <= capacity
    assert np.abs(pixels - expected).max() <= 1


@on_a_gpu
def test_a_lost_device_is_reopened_in_every_stage(engine, path_options, monkeypatch):
    request = job(models.checkpoint("sd1"), path_options)
    expected, _ = run(engine, request)
    engine.unload()
    losses, due, notices, submit = [], [], [], Stream.submit

    def losing(self):
        if due and self._dispatches:
            losses.append(due.pop())
            if self.device.adapter.library == "wgpu":  # where a real loss aborts the process
                raise self.device.api.GPUValidationError("Parent device is lost")
            wait(self.device._pipelines.values())  # destroying, unlike a loss, would crash them
            self.device.handle.destroy()
        submit(self)

    monkeypatch.setattr(Stream, "submit", losing)
    for event in engine.generate(request):
        if isinstance(event, StageEvent) and event.name in ("text", "denoise", "decode"):
            due.append(event.name)
        if isinstance(event, NoticeEvent):
            notices.append(event.text)
    assert losses == ["text", "denoise", "decode"]
    assert sum("It was started again" in notice for notice in notices) == 3
    assert np.array_equal(event.pixels, expected)


@on_a_gpu
def test_the_user_is_told_when_a_lost_gpu_leaves_only_the_cpu(engine, path_options, monkeypatch):
    request = job(models.checkpoint("sd1"), path_options)
    expected, _ = run(engine, request)

    def lost(self):
        monkeypatch.setattr(runtime, "open_device", lambda *_: open_device("cpu", "auto", None))
        raise DeviceLost

    monkeypatch.setattr(Stream, "submit", lost)
    events = list(engine.generate(request))
    (notice,) = (event.text for event in events if isinstance(event, NoticeEvent))
    assert "stopped responding. The job goes on with the cpu path" in notice
    assert psnr(events[-1].pixels, expected) > 50


@on_a_gpu
def test_a_stopped_job_leaves_the_device_fit_for_the_next(engine, path_options, monkeypatch):
    request = job(models.checkpoint("sd1"), path_options)
    expected, _ = run(engine, request)
    submit = Stream.submit
    for allowed in (0, 2, 5, 9):
        engine.unload()
        calls = itertools.count()

        def stopping(self, calls=calls, allowed=allowed):
            if next(calls) == allowed:
                engine.stop()
            submit(self)

        monkeypatch.setattr(Stream, "submit", stopping)
        with pytest.raises(Cancelled):
            run(engine, request)
        assert np.array_equal(run(engine, request)[0], expected)


@on_a_gpu
def test_a_device_that_never_has_memory_ends_in_an_error(engine, path_options, monkeypatch):
    def failing(self, *arguments, **options):
        raise self._device.api.GPUOutOfMemoryError("injected")

    monkeypatch.setattr(Buffers, "create", failing)
    with pytest.raises(DeviceError, match="ran out of memory"):
        run(engine, job(models.checkpoint("sd1"), path_options))


@on_a_gpu
def test_the_job_after_a_driver_error_gets_a_fresh_device(engine, path_options, monkeypatch):
    request = job(models.checkpoint("sd1"), path_options, steps=1)
    expected, _ = run(engine, request)
    faulty, submit = [], Stream.submit

    def failing_once(self):
        if not faulty:
            faulty.append(self.device)
            raise self.device.api.GPUValidationError("Invalid\n - in a pass\n    at F (A.cpp:1)")
        assert self.device is not faulty[0]  # where a submission could abort the process
        submit(self)

    monkeypatch.setattr(Stream, "submit", failing_once)
    with pytest.raises(DeviceError, match=r"reported an error: Invalid - in a pass$"):
        run(engine, request)
    assert np.array_equal(run(engine, request)[0], expected)


@on_a_gpu
def test_a_shortage_of_ram_leaves_the_gpus_budget_alone(engine, path_options, monkeypatch):
    request = job(models.checkpoint("sd1"), path_options, steps=1, vae_on_cpu=True, memory=1 << 28)
    calls, aligned = itertools.count(), cpu_executor.aligned

    def failing_once(nbytes):
        if next(calls) == 0:
            raise MemoryError
        return aligned(nbytes)

    monkeypatch.setattr(cpu_executor, "aligned", failing_once)
    run(engine, request)
    assert next(calls) > 1
    assert engine.forecast(request).budget == request.memory
