"""From a prompt to a picture, and the controls on the way."""

import numpy as np
import psutil
import pytest
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QLabel

from calotype import DeviceError, Engine, provenance
from calotype.request.items import MAX_PROMPT_CHARACTERS
from calotype_app.editor.sampling_section import SHAPES, preset_size
from calotype_app.queue.memory_gauge import MemoryDetails
from tests.app.driver import pixels, wait_until
from tests.conftest import unavailable
from tests.support import flow_models, models
from tests.support.pictures import picture


def test_the_window_makes_the_picture_that_the_engine_makes(app):
    app.write("a red fox")
    app.fill(app.window.composer.negative, "blurry")
    app.fill(app.controls.sampling.steps, 3)
    app.fill(app.controls.sampling.cfg, 4.5)
    app.fill(app.controls.sampling.seed, 2**64 - 1)
    app.fill(app.controls.sizes.width_box, 80)
    advanced = app.open_advanced()
    app.choose(app.controls.sampling.sampler, "Heun")
    app.choose(app.controls.sampling.schedule, "Beta")
    app.choose(advanced.noise, "As A1111")
    made = app.generate()

    with Engine() as engine:
        expected = picture(
            engine,
            prompt="a red fox",
            negative="blurry",
            model=models.checkpoint("sd1"),
            steps=3,
            cfg=4.5,
            seed=2**64 - 1,
            size=(80, 64),
            sampler="heun",
            schedule="beta",
            rng="cuda",
            device="cpu",
        )
    assert np.array_equal(pixels(made), expected)
    assert app.window.canvas.image.pixelColor(7, 9).getRgb()[:3] == tuple(expected[9, 7])
    assert app.listed() == [made.name]
    assert app.window.status.text.text().startswith("Finished in")


def test_a_running_job_shows_its_progress_leaves_the_controls_free_and_stops_on_escape(app):
    stages = []
    app.session.runner.progress.watch(lambda now: now and stages.append(now.stage))
    app.fill(app.controls.sampling.steps, 1000)
    app.window.composer.prompt.setFocus()
    app.press("Ctrl+Return")
    app.wait_for_a_step()
    wait_until(app.window.canvas.isVisible)
    assert app.window.stage.picture_tools.caption.text() == "Preview"
    assert "of 1000" in app.window.status.text.text()
    assert app.window.status.text.text().endswith("left")
    assert {"Loading", "Encoding text", "Denoising"} <= set(stages)

    app.write("the next idea")
    assert app.queued() == ["a cat"]
    app.press("Esc")
    app.settle()
    assert (app.pictures(), app.session.queue.jobs.value, app.error) == ([], (), "")
    assert app.window.stage.blank.isVisible()


def test_several_pictures_take_consecutive_seeds(app):
    app.fill(app.controls.sampling.seed, 41)
    app.fill(app.controls.sampling.count, 3)
    app.click(app.window.composer.generate)
    app.settle()
    assert [provenance.read_settings(path).seed for path in app.pictures()] == [41, 42, 43]


def test_seeds_are_random_until_the_last_one_is_locked(app):
    first, second = app.generate(), app.generate()
    app.click(app.controls.sampling.lock)
    third = app.generate()
    assert not np.array_equal(pixels(first), pixels(second))
    assert np.array_equal(pixels(second), pixels(third))
    app.fill(app.controls.sampling.seed, -1)
    assert app.request.seed is None


def test_a_number_still_being_typed_counts(app):
    box = app.controls.sampling.steps.box
    box.setFocus()
    box.selectAll()
    QTest.keyClicks(box, "3")
    assert provenance.read_settings(app.generate()).steps == 3


def test_controls_follow_the_model(app):
    sampling, composer, advanced = app.controls.sampling, app.window.composer, app.open_advanced()
    app.unfold(sampling.steps)
    app.unfold(composer.negative)
    assert composer.negative.isVisible() and advanced.clip_skip.isVisible()
    assert not sampling.guidance.isVisible() and not app.controls.references.isVisible()

    app.drop(flow_models.model("flux1", base=True))
    defaults = app.session.editor.forecaster.facts.value.description.defaults
    assert sampling.steps.box.value() == defaults.steps != 2
    assert sampling.guidance.isVisible() and sampling.guidance.box.value() == 3.5
    assert not composer.negative.isVisible() and not advanced.clip_skip.isVisible()
    assert not advanced.prediction.isVisible()

    app.fill(sampling.cfg, 2)
    app.settle()
    assert composer.negative.isVisible()

    app.drop(flow_models.model("flux2-klein"))
    assert app.controls.references.isVisible() and not sampling.guidance.isVisible()
    assert (sampling.steps.box.value(), sampling.cfg.box.value()) == (4, 1)


def test_the_schedule_shown_is_the_one_used(app):
    app.choose(app.controls.sampling.sampler, "LCM")
    assert app.controls.sampling.schedule.control.currentText() == "Simple"
    assert provenance.read_settings(app.generate()).request["schedule"] == "simple"


def test_settings_survive_a_change_between_models_of_one_kind(app, tmp_path):
    app.drop(models.write_checkpoint(tmp_path / "other.safetensors", "sd1"))
    assert app.request.model.endswith("other.safetensors")
    assert app.request.steps == 2


@pytest.mark.parametrize("words", [76, 151])
def test_tokens_are_counted(app, words):
    app.write("cat " * words)
    app.settle()
    assert app.window.composer.tokens.text() == f"{words} tokens"


def test_a_prompt_past_the_limit_is_refused_and_the_old_one_stays(app):
    app.write("x" * (MAX_PROMPT_CHARACTERS + 1))
    assert "Shorten it" in app.error
    assert app.window.composer.prompt.toPlainText() == app.request.prompt == "a cat"


def test_a_size_is_never_rounded_in_silence(app):
    sizes = app.controls.sizes
    app.fill(sizes.width_box, 990)
    app.fill(sizes.height_box, 316)
    app.settle()
    assert "992 × 320" in sizes.note.text() and sizes.note.isVisible()

    app.click(sizes.shapes[16, 9])
    app.settle()
    assert not sizes.note.isVisible()
    assert [shape for shape, button in sizes.shapes.items() if button.isChecked()] == [(16, 9)]


@pytest.mark.parametrize(("side", "multiple"), [(256, 8), (512, 8), (768, 8), (1024, 16)])
def test_presets_keep_the_models_area(side, multiple):
    sizes = [preset_size(shape, side, multiple) for shape in SHAPES]
    assert len(set(sizes)) == len(SHAPES) and (side, side) in sizes
    for (across, down), (width, height) in zip(SHAPES, sizes, strict=True):
        assert width % multiple == height % multiple == 0
        assert width * height == pytest.approx(side**2, rel=0.07)
        assert width / height == pytest.approx(across / down, rel=0.07)


def test_the_high_resolution_pass(app):
    app.click(app.controls.hires.switch)
    app.fill(app.controls.hires.scale, 2)
    app.settle()
    assert app.controls.hires.final_size.text() == "128 × 128"
    assert pixels(app.generate()).shape == (128, 128, 3)


def test_the_forecast_follows_the_settings(app):
    forecast, badge = app.session.editor.forecaster.forecast, app.controls.model.badge
    small = forecast.value.peak_bytes
    app.fill(app.controls.sizes.width_box, 1024)
    app.fill(app.controls.sizes.height_box, 1024)
    app.settle()
    assert forecast.value.peak_bytes > small and "Fits" in badge.text()

    app.choose(app.controls.model.memory.tiling, "Never")
    app.fill(app.controls.model.memory.cap, 0.01)
    app.settle()
    assert "Too large" in badge.text()
    assert "memory cap" in app.controls.model.note.text()
    assert "--" not in app.controls.model.note.text()
    app.click(badge)
    cells = [label.text() for label in app.window.findChild(MemoryDetails).findChildren(QLabel)]
    assert app.controls.model.note.text() in cells


def test_the_forecast_follows_other_programs(app, monkeypatch):
    crowded = psutil.virtual_memory()._replace(available=2**30)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: crowded)
    wait_until(lambda: app.session.editor.forecaster.forecast.value.budget <= 2**30)


def test_the_device_is_chosen_and_remembered(app, launch):
    wait_until(lambda: app.session.memory.devices.value)
    gpus = [device for device in app.session.memory.devices.value if device.kind != "cpu"]
    if not gpus:
        unavailable("there is no GPU")
    app.choose(app.open_advanced().device, gpus[0].name)
    app = launch()
    wait_until(lambda: app.session.memory.device.value)
    assert gpus[0].name.startswith(app.window.status.memory.device.text())
    app.unfold(switch := app.controls.model.memory.text_on_cpu)
    assert switch.isVisible()
    app.generate()
    wait_until(lambda: app.session.memory.use.value.weights > 0)


def test_the_memory_bar_shows_stage_peaks_and_unloads(app):
    app.generate()
    gauge, use = app.window.status.memory, app.session.memory.use
    wait_until(gauge.unload.isEnabled)
    assert use.value.device > 0 and use.value.ram > 0

    app.click(gauge.bar)
    details = app.window.findChild(MemoryDetails)
    cells = [label.text() for label in details.findChildren(QLabel)]
    assert {"Weights", "Working memory", "Other programs", "Denoising", "Decoding"} <= set(cells)
    assert "–" not in cells
    QTest.keyClick(details, Qt.Key.Key_Escape)

    app.click(gauge.unload)
    wait_until(lambda: use.value.device == 0)
    assert not gauge.unload.isEnabled()
    app.generate()


def test_a_job_that_fails_on_the_gpu_is_offered_to_the_cpu(app, monkeypatch):
    generate = Engine.generate

    def failing(engine, request):
        if request.device != "cpu":
            raise DeviceError("The GPU stopped answering.")
        return generate(engine, request)

    monkeypatch.setattr(Engine, "generate", failing)
    app.choose(app.open_advanced().device, "Automatic")
    app.enqueue("a cat")
    app.settle()
    assert app.window.error.remedy.text() == "Try on the CPU"
    app.click(app.window.error.remedy)
    app.settle()
    assert app.prompts() == ["a cat"]


def test_a_failed_job_is_explained_inline_and_can_be_edited(app, tmp_path):
    model = models.write_checkpoint(tmp_path / "fleeting.safetensors", "sd1")
    app.drop(model)
    app.press("Ctrl+P")
    app.enqueue("my private words")
    app.write("something else")
    model.unlink()
    app.press("Ctrl+P")
    app.settle()
    assert "fleeting.safetensors" in app.error
    assert "Waits for a file" in app.window.queue.jobs.item(0).text()

    QApplication.clipboard().clear()
    app.click(app.window.error.copy)
    wait_until(QApplication.clipboard().text)
    report = QApplication.clipboard().text()
    assert "InputError" in report and ".py, line" in report
    assert "fleeting" not in report and "something else" not in report

    app.click(app.window.error.remedy)
    assert (app.request.prompt, app.session.queue.jobs.value) == ("my private words", ())
