"""A program written against release 0.1, with every public name, argument, flag and JSON key.

It uses nothing else, so it also passes on commit 264dd61. Add to it; never change what it asks.
"""

import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import calotype
from tests.release import commands

FILES = Path(__file__).with_name("files")
QUICK = calotype.Request(prompt="hills", size=(32, 32), steps=2, seed=1, device="cpu")
NAMES = (
    "CalotypeError Cancelled DeviceError Engine Event ImageEvent InputError Lora MemoryEvent "
    "NoticeEvent PreviewEvent Request StageEvent StepEvent"
)
DEFAULTS = {
    **dict.fromkeys(("model", "size", "steps", "cfg", "guidance", "sampler", "schedule", "seed")),
    **dict.fromkeys(("clip_skip", "prediction", "zero_terminal_snr", "image", "strength", "mask")),
    **dict.fromkeys(("hires", "hires_steps", "memory", "max_buffer")),
    **dict.fromkeys(("parts", "loras", "references"), ()),
    **dict.fromkeys(("vae_tiling", "device", "kernels"), "auto"),
    **dict.fromkeys(("fast_decode", "text_on_cpu", "vae_on_cpu", "previews"), False),
    **{"prompt": "", "negative": "", "rng": "cpu", "count": 1, "hires_strength": 0.5},
}
CHOICES = {
    "sampler": "euler euler-a heun ddim dpmpp-2m dpmpp-2m-sde dpmpp-sde unipc lcm",
    "schedule": "normal simple karras exponential sgm-uniform beta ays",
    "rng": "cpu cuda",
    "prediction": "epsilon v",
    "vae_tiling": "auto on off",
    "device": "auto cpu gpu",
    "kernels": "auto matrix portable",
}


@pytest.fixture(scope="module")
def engine():
    with calotype.Engine() as engine:
        yield engine


def lacks(value, names):
    return [name for name in names.split() if not hasattr(value, name)]


def test_names_and_errors():
    assert set(NAMES.split()) <= set(calotype.__all__)
    assert not lacks(calotype, NAMES)
    for kind in (calotype.InputError, calotype.DeviceError, calotype.Cancelled):
        assert issubclass(kind, calotype.CalotypeError)
        assert str(kind("It failed.")) == "It failed."


def test_importing_loads_no_numpy():
    check = "import sys, calotype; calotype.Request(prompt=''); sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_requests():
    request = calotype.Request(prompt="")
    assert {name: getattr(request, name) for name in DEFAULTS} == DEFAULTS
    assert hash(calotype.Request(**DEFAULTS)) == hash(request)
    with pytest.raises(dataclasses.FrozenInstanceError):
        request.steps = 1
    with pytest.raises(calotype.InputError):
        dataclasses.replace(request, steps=0)
    for name, choices in CHOICES.items():
        for choice in choices.split():
            assert getattr(dataclasses.replace(request, **{name: choice}), name) == choice
    lora = calotype.Lora(file=Path("ink"), strength=0.5)
    assert (lora.file, lora.strength, calotype.Lora("ink").strength) == ("ink", 0.5, 1)
    request = calotype.Request(prompt="", model=Path("m"), loras=[lora], parts=[Path("p")])
    assert calotype.Request.from_dict(data=json.loads(json.dumps(request.to_dict()))) == request


def test_a_stored_request_opens_whole():
    stored = json.loads((FILES / "request.json").read_bytes())
    request = calotype.Request.from_dict(stored)
    found = {name: getattr(request, name) for name in DEFAULTS}
    found["loras"] = [[lora.file, lora.strength] for lora in request.loras]
    assert {"version": 1, **json.loads(json.dumps(found))} == stored


def test_what_an_engine_says_beforehand(engine):
    forecast = engine.forecast(request=QUICK)
    assert (forecast.verdict, forecast.advice) == ("fits", "")
    assert 0 <= forecast.peak_bytes <= forecast.budget
    assert [stage.name for stage in forecast.stages] == ["text", "denoise", "decode"]
    assert not lacks(forecast.stages[0], "weights working staging streamed tiled on_cpu peak")

    model = engine.describe(request=QUICK)
    assert (model.name, model.family, model.size) == ("calotype-demo", "sd1", (32, 32))
    assert (model.tokens, model.negative_tokens, model.size_multiple) == (1, 0, 8)
    assert model.parts["denoiser"] == model.path and model.is_demo and model.notices
    assert "negative" in model.effective and "guidance" not in model.effective
    assert not lacks(model.defaults, "size steps cfg guidance sampler schedule clip_skip")

    report = engine.lora_report(request=QUICK, file="neon")
    assert (report.name, report.refusal, report.warning) == ("neon", None, None)
    assert report.layers_matched == report.layers > 0
    assert not lacks(report, "family made_for kinds rank unmatched trigger_words summary")

    device = engine.device(request=QUICK)
    assert (device.index, device.kind, device.backend) == (None, "cpu", "numpy")
    assert not lacks(device, "name driver total_bytes free_bytes")
    assert not lacks(engine.memory(), "weights working staging other_programs device_total ram")


def test_events(engine, tmp_path):
    request = dataclasses.replace(QUICK, count=2, hires=1.5, previews=True)
    events = list(engine.generate(request=request))
    assert all(isinstance(event, calotype.Event) for event in events)

    def of(kind):
        return [event for event in events if isinstance(event, kind)]

    stages = "plan load text denoise decode hires-encode hires-denoise hires-decode"
    assert set(stages.split()) <= {event.name for event in of(calotype.StageEvent) if event.label}
    assert {event.index for event in of(calotype.StageEvent)} == {0, 1}
    first, *_, last = of(calotype.StepEvent)
    assert (first.step, first.steps, last.fraction) == (1, 2, 1)
    assert first.seconds >= 0 and first.seconds_left >= 0
    assert of(calotype.PreviewEvent)[0].pixels.shape[2] == 3
    assert "demo" in of(calotype.NoticeEvent)[0].text
    memory = of(calotype.MemoryEvent)[-1]
    assert memory.use.device >= 0 and memory.forecast.verdict == "fits"
    assert memory.peak_bytes >= memory.stage_peaks["denoise"]

    _, image = of(calotype.ImageEvent)
    assert (image.index, image.seed) == (1, 2)
    assert (image.pixels.shape, image.pixels.dtype) == ((48, 48, 3), np.uint8)
    assert image.seconds["denoise"] > 0 and {"parameters", "calotype"} <= image.metadata.keys()
    assert image.save(target=tmp_path / "a.png") == tmp_path / "a.png"
    assert image.save(str(tmp_path)).name.startswith("00001-2-hills")
    events = list(engine.generate(image.request))
    np.testing.assert_array_equal(of(calotype.ImageEvent)[0].pixels, image.pixels)


def test_stopping_unloading_and_closing(engine):
    events = engine.generate(QUICK)
    next(events)
    engine.stop()
    with pytest.raises(calotype.Cancelled):
        list(events)
    with pytest.raises(calotype.InputError):
        list(engine.generate(dataclasses.replace(QUICK, model="no such model")))
    engine.unload()
    assert engine.memory().weights == 0
    engine.close()


def test_the_command_line(tmp_path, monkeypatch):
    monkeypatch.setenv("CALOTYPE_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    commands.prepare(tmp_path)
    recorded = json.loads((FILES / "json-keys.json").read_bytes())
    for command, expected in commands.COMMANDS.items():
        status, out, err = commands.run(command)
        assert status == expected, (command, err)
        assert " -h`" not in err, command  # as a flag that is no longer known would have it
        if command in recorded:
            assert set(recorded[command]) - commands.keys_of(json.loads(out)) == set(), command
    assert len(list(Path("more").iterdir())) == 2
