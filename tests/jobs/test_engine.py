import gc
import threading
import time

import numpy as np
import pytest

from calotype import (
    Cancelled,
    DeviceError,
    Engine,
    InputError,
    MemoryEvent,
    NoticeEvent,
    PreviewEvent,
    StageEvent,
    StepEvent,
    demo,
)
from calotype.graph.tensor import Graph
from calotype.request.request import MAX_SEED
from calotype.request.sampler_names import SAMPLERS
from tests.jobs import files
from tests.support import flow_models, models
from tests.support.pictures import images, psnr
from tests.support.system import count_open_files


def of(kind, events):
    return [event for event in events if isinstance(event, kind)]


def stages(events):
    return [event.name for event in of(StageEvent, events) if event.name != "load"]


def pixels(engine, request):
    return images(engine, request)[0].pixels


def test_a_job_reports_its_stages_steps_and_pictures(engine, job):
    events = list(engine.generate(job(count=2, hires=2, steps=4)))
    picture = ["denoise", "decode", "hires-encode", "hires-denoise", "hires-decode"]
    assert stages(events) == ["plan", "text", *picture, *picture]
    steps = of(StepEvent, events)
    assert [(e.step, e.steps) for e in steps[:6]] == [
        (1, 4),
        (2, 4),
        (3, 4),
        (4, 4),
        (1, 2),
        (2, 2),
    ]
    assert [step.fraction * 24 for step in steps[:6]] == pytest.approx([1, 2, 3, 4, 8, 12])
    assert (steps[-1].fraction, steps[-1].seconds_left) == (1, 0)
    assert not of(PreviewEvent, events)
    last = events[-1]
    assert (last.index, last.seed, last.pixels.shape) == (1, 2, (64, 64, 3))
    assert {"plan", "load", "text", *picture} <= set(last.seconds)


@pytest.mark.parametrize("seed", [None, MAX_SEED])
def test_each_picture_of_a_count_can_be_made_alone(engine, job, seed):
    first, second = images(engine, job(count=2, seed=seed, sampler="lcm"))
    assert second.seed == (first.seed + 1) % 2**64
    assert (second.request.cfg, second.request.schedule, second.request.count) == (7, "simple", 1)
    assert not np.array_equal(first.pixels, second.pixels)
    assert np.array_equal(pixels(engine, second.request), second.pixels)


def test_every_setting_changes_the_picture(engine, job):
    changes = [{"sampler": name} for name in SAMPLERS if name != "unipc-bh2"]
    changes += [{"schedule": "beta"}, {"rng": "cuda"}]
    changes += [{"cfg": 2}, {"negative": "a dog"}, {"clip_skip": 2}, {"prediction": "v"}]
    changes += [{"prediction": "v", "zero_terminal_snr": True}, {"parts": [models.vae()]}]
    changes += [{"cfg_norm": True}, {"cfg_rescale": 0.7}, {"sigmas": (9, 4, 2, 1)}]
    changes += [{"variation": (5, 0.2)}]
    pictures = {pixels(engine, job(steps=4, **change)).tobytes() for change in changes}
    assert len(pictures) == len(changes)
    # Calotype's own UniPC is that variant.
    assert np.array_equal(
        *(pixels(engine, job(steps=4, sampler=s)) for s in ("unipc", "unipc-bh2"))
    )


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_every_sampler_runs_a_flow_model(engine, job, sampler):
    request = job(model=flow_models.model("flux2-klein"), prompt="", sampler=sampler, steps=3)
    assert pixels(engine, request).std() > 5


def test_the_forecast_is_the_peak(engine, job, path_options):
    request = job(hires=1.5, previews=True, parts=[models.tiny_vae()], **path_options)
    forecast = engine.forecast(request)
    assert engine.memory().device == 0
    memory = of(MemoryEvent, engine.generate(request))[-1]
    assert memory.peak_bytes == pytest.approx(forecast.peak_bytes, rel=0.02)
    assert list(memory.stage_peaks) == [stage.name for stage in forecast.stages]
    engine.unload()
    assert engine.memory().device == 0


def test_stages_that_share_a_graph_each_keep_their_peak(engine, job):
    memory = of(MemoryEvent, engine.generate(job(hires=1)))[-1]
    assert list(memory.stage_peaks) == [stage.name for stage in memory.forecast.stages]


def test_a_job_that_cannot_fit_is_refused_before_any_work(engine, job, runs):
    request = job(memory=2**20, size=(256, 256), vae_tiling="off")
    assert engine.forecast(request).verdict == "cannot-run"
    with pytest.raises(InputError, match="`memory`"):
        images(engine, request)
    assert not runs


def test_parts_on_the_cpu_give_the_same_picture(engine, job, path_options):
    moved = job(text_on_cpu=True, vae_on_cpu=True, **path_options)
    placed = {stage.name: stage.on_cpu for stage in engine.forecast(moved).stages}
    assert placed == {"text": True, "denoise": False, "decode": True}
    assert psnr(pixels(engine, moved), pixels(engine, job())) > 40


def test_a_new_seed_does_not_run_the_text_encoder(engine, job, runs):
    images(engine, job())
    encoder = runs[0]
    runs.clear()
    assert "text" not in stages(engine.generate(job(seed=2, size=(48, 32))))
    assert encoder not in runs
    images(engine, job(prompt="a dog"))
    assert encoder in runs


def test_a_replaced_model_file_is_read_again(engine, job, tmp_path):
    path = models.write_checkpoint(tmp_path / "model.safetensors", "sd1")
    before = pixels(engine, job(model=path))
    models.write_checkpoint(path, "sd1", seed=1)
    after = pixels(engine, job(model=path))
    assert not np.array_equal(before, after)
    assert np.array_equal(after, pixels(engine, job(model=models.checkpoint("sd1", seed=1))))


def test_previews_are_linear_without_a_tiny_autoencoder(engine, job):
    events = list(engine.generate(job(previews=True)))
    assert [preview.pixels.shape for preview in of(PreviewEvent, events)] == [(4, 4, 3)] * 2
    assert np.array_equal(events[-1].pixels, pixels(engine, job()))


def test_the_tiny_autoencoder_previews_and_decodes_fast(engine, job):
    tiny = {"parts": [models.tiny_vae()], "steps": 1}
    events = list(engine.generate(job(previews=True, **tiny)))
    (preview,) = of(PreviewEvent, events)
    assert np.array_equal(events[-1].pixels, pixels(engine, job(steps=1)))
    assert np.array_equal(preview.pixels, pixels(engine, job(fast_decode=True, **tiny)))
    with pytest.raises(InputError, match="`fast_decode` needs the tiny autoencoder"):
        images(engine, job(fast_decode=True))


def test_the_tiny_autoencoder_encodes_fast(engine, job):
    start = {"image": np.full((64, 64, 3), 90, np.uint8), "strength": 0.5}
    tiny = {"parts": [models.tiny_vae()], **start}
    assert not np.array_equal(*(pixels(engine, job(fast_encode=x, **tiny)) for x in (False, True)))
    with pytest.raises(InputError, match="`fast_encode` needs the tiny autoencoder"):
        images(engine, job(fast_encode=True, **start))


@pytest.mark.parametrize(
    ("tensor", "value", "stage"),
    [
        ("cond_stage_model.transformer.text_model.final_layer_norm.bias", np.nan, "text"),
        ("model.diffusion_model.out.2.bias", np.inf, "denoise"),
        ("first_stage_model.decoder.conv_out.bias", np.inf, "decode"),
    ],
)
def test_numbers_that_are_not_finite_name_their_stage(engine, job, tmp_path, tensor, value, stage):
    model = files.write_damaged(tmp_path / "damaged.safetensors", tensor, value)
    with pytest.raises(DeviceError, match=f"The {stage} stage .* not finite"):
        images(engine, job(model=model))
    assert images(engine, job())


def test_settings_without_effect_are_pointed_out(engine, job):
    request = job(model=flow_models.model("z-image"), negative="x", guidance=2, clip_skip=2)
    description = engine.describe(request)
    assert not {"negative", "guidance", "clip_skip", "references"} & description.effective
    assert description.negative_tokens is None
    events = list(engine.generate(request))
    assert [notice.text for notice in of(NoticeEvent, events)] == list(description.notices)
    assert len(description.notices) == 3
    assert (events[-1].request.guidance, events[-1].request.clip_skip) == (None, None)


@pytest.mark.parametrize("tokens", [76, 151])
def test_the_description_counts_tokens_and_runs_nothing(engine, job, runs, tokens):
    description = engine.describe(job(prompt="cat " * tokens))
    assert (description.tokens, description.negative_tokens) == (tokens, 0)
    assert (description.family, description.is_demo) == ("sd1", False)
    assert {"negative", "clip_skip", "steps"} <= description.effective
    assert not runs


def test_without_a_model_the_demo_is_used_and_says_so(engine, job):
    description = engine.describe(job(model=None))
    assert description.is_demo
    assert demo.NOTICE in description.notices


def test_stop_from_another_thread_takes_effect_at_once(engine, job, path_options):
    asked = []

    def stop():
        asked.append(time.perf_counter())
        engine.stop()

    with pytest.raises(Cancelled):
        for event in engine.generate(job(steps=1000, size=(128, 128), **path_options)):
            if isinstance(event, StepEvent) and event.step == 2:
                threading.Timer(0.01, stop).start()
    assert time.perf_counter() - asked[0] < 2  # generous, for busy machines
    assert images(engine, job(**path_options))


def test_stop_does_not_wait_for_planning(engine, job, monkeypatch):
    released, overdue = threading.Event(), []

    def linger(*_):
        threading.Timer(0.1, engine.stop).start()
        overdue.append(not released.wait(20))

    monkeypatch.setattr("calotype.runtime.Runtime.plan", linger)
    with pytest.raises(Cancelled):
        images(engine, job(steps=1))
    assert not overdue
    released.set()


def test_no_picture_waits_for_the_hash_of_a_large_file(engine, job, monkeypatch, tmp_path):
    assert "Model hash" in images(engine, job(steps=1))[0].metadata["parameters"]
    released, model = threading.Event(), files.copy(models.checkpoint("sd1"), tmp_path / "m")
    monkeypatch.setattr("calotype.jobs.metadata._HASHED_AT_ONCE", 0)
    monkeypatch.setattr("calotype.library.hashes._compute", lambda *_: released.wait(60) * "0")
    (image,) = images(engine, job(model=model, steps=1))
    assert "Model hash" not in image.metadata["parameters"]
    released.set()


def test_a_job_can_be_stopped_before_it_starts(engine, job, runs):
    events = engine.generate(job())
    engine.stop()
    with pytest.raises(Cancelled):
        next(events)
    assert not runs


def test_an_abandoned_job_blocks_nothing_and_never_resumes(engine, job):
    abandoned = engine.generate(job(seed=5))
    next(event for event in abandoned if isinstance(event, StepEvent))
    with Engine() as fresh:
        assert np.array_equal(pixels(engine, job()), pixels(fresh, job()))
    with pytest.raises(Cancelled):
        next(abandoned)


def test_forecasts_during_a_job_leave_its_picture_alone(engine, job, tmp_path):
    lora = files.write_lora(tmp_path / "style.safetensors")
    request = job(loras=[lora], steps=6)
    expected, done, forecasts = pixels(engine, request), threading.Event(), []

    def forecast():
        while not done.is_set():
            other = {"size": (32 + 8 * len(forecasts), 32), "loras": [(lora, -2)]}
            forecasts.append(
                engine.forecast(job(memory=[None, 2**30][len(forecasts) % 2], **other))
            )

    thread = threading.Thread(target=forecast)
    thread.start()
    try:
        for event in engine.generate(request):
            if isinstance(event, StepEvent):
                time.sleep(0.05)
    finally:
        done.set()
        thread.join()
    assert forecasts
    assert np.array_equal(event.pixels, expected)


def test_a_hundred_jobs_with_changing_sizes_and_models_leak_nothing(engine, job):
    checkpoints = [models.checkpoint("sd1", seed=seed) for seed in range(3)]
    checkpoints += [models.checkpoint("sd2"), models.checkpoint("sdxl")]

    def run(numbers):
        for n in numbers:
            size = (16 + 8 * (n % 7), 16 + 8 * (n % 3))
            model = checkpoints[n // 5 % len(checkpoints)]
            assert images(engine, job(model=model, prompt=f"cat {n}", size=size, steps=1))
        images(engine, job())
        gc.collect()
        objects = gc.get_objects()
        return {
            "device bytes": engine.memory().device,
            "graphs": sum(type(each) is Graph for each in objects),
            "objects": len(objects),
            "open files": count_open_files(),
            "threads": threading.active_count(),
        }

    halfway, end = run(range(50)), run(range(50, 100))
    for measure in end:
        assert end[measure] <= halfway[measure] * 1.02, measure
