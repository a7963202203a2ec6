"""Stages stay ready from job to job, and pixels come down as bytes."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from calotype import Engine, ImageEvent, MemoryEvent, Request
from calotype.gpu.buffers import Buffers
from calotype.graph.tensor import Graph, placeholder
from calotype.images.pixels import to_bytes
from calotype.runtime import Runtime
from tests.conftest import only_matrix
from tests.jobs.files import write_lora
from tests.support import models
from tests.tools.cases import file


def run(engine, request):
    """The pictures. The memory of the job's first picture must have been as forecast."""
    events = list(engine.generate(request))
    pictures = [event for event in events if isinstance(event, ImageEvent)]
    memory = [e for e in events[: events.index(pictures[0])] if isinstance(e, MemoryEvent)][-1]
    forecast = {stage.name: stage.peak for stage in memory.forecast.stages}
    assert memory.stage_peaks.items() <= forecast.items()
    assert memory.peak_bytes == memory.forecast.peak_bytes <= memory.forecast.budget
    return [picture.pixels for picture in pictures]


@only_matrix
def test_stages_keep_their_buffers_where_the_whole_job_fits(path_options, monkeypatch):
    fields = {"prompt": "a cat", "seed": 1, "steps": 1, "size": (32, 32)}
    request = Request(model=models.checkpoint("sd1"), **fields, **path_options)
    created, create = [], Buffers.create

    def noting(self, category, *arguments, **options):
        created.append(category)
        return create(self, category, *arguments, **options)

    monkeypatch.setattr(Buffers, "create", noting)
    with Engine() as engine:
        (expected,) = run(engine, request)
        roomy = engine.forecast(request).peak_bytes
        created.clear()
        assert np.array_equal(run(engine, replace(request, seed=0, count=2))[1], expected)
        assert "working" not in created

        run(engine, replace(request, size=(48, 32), prompt="a dog"))
        run(engine, request)
        assert engine.forecast(request).peak_bytes == roomy

        tight = replace(request, memory=engine.memory().weights + engine.memory().working)
        assert np.abs(run(engine, tight)[0] - expected.astype(int)).max() <= 1
        assert engine.memory().working < engine.forecast(request).stages[-1].working


@only_matrix
def test_another_lora_leaves_the_other_stages_ready(path_options, tmp_path):
    fields = {"prompt": "a cat", "seed": 1, "steps": 1, "size": (32, 32)}
    plain = Request(model=models.checkpoint("sd1"), **fields, **path_options)
    first, second = (
        replace(plain, loras=[write_lora(tmp_path / f"{n}.safetensors")]) for n in "ab"
    )
    with Engine() as engine:
        (expected,) = run(engine, first)
        programs = engine._active._executor.programs
        *_, decoder = programs.values()
        assert np.array_equal(run(engine, second)[0], expected)
        assert not np.array_equal(run(engine, plain)[0], expected)
        assert decoder in programs.values()


@only_matrix
def test_an_upscale_leaves_the_model_on_the_device(path_options, tmp_path):
    fields = {"prompt": "a cat", "seed": 1, "steps": 1, "size": (32, 32)}
    request = Request(model=models.checkpoint("sd1"), **fields, **path_options)
    with Engine() as engine:
        (expected,) = run(engine, request)
        held = engine.memory().weights
        Image.fromarray(expected).save(picture := tmp_path / "cat.png")
        upscaler = file("trained-compact")
        run(engine, Request(image=picture, upscale=True, upscaler=upscaler, **path_options))
        assert engine.memory().weights > held
        assert np.array_equal(run(engine, request)[0], expected)
        assert engine.memory().weights == held


@pytest.mark.parametrize(("colours", "signed", "memory"), [(3, True, 1 << 20), (4, False, None)])
def test_pixels_are_the_bytes_that_numpy_makes(path_options, colours, signed, memory):
    shape = (1, 97, 61, colours)
    graph = Graph("test", {"out": placeholder("x", shape) * 1.0})
    x = np.random.default_rng(0).uniform(-1.2, 1.2, shape).astype("f4")
    x.reshape(-1)[:255] = (np.arange(255) + 0.5) / 255  # ties
    runtime = Runtime(**path_options, memory=memory)
    pixels = runtime.run_to_bytes(graph, {"x": x}, signed=signed)
    assert np.array_equal(pixels, to_bytes((x + 1) / 2 if signed else x))
    for flaw in (np.nan, -np.inf):
        x[0, -1, -1, -1] = flaw
        assert runtime.run_to_bytes(graph, {"x": x}, signed=signed) is None
    runtime.close()
