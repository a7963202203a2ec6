"""Pictures, models and LoRAs dropped on the window."""

import json

import numpy as np
import pytest
from PIL import PngImagePlugin
from PySide6.QtCore import QMimeData, QPoint
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QApplication, QPushButton

from calotype import demo
from calotype_app.editor.drop_overlay import Zone
from tests.app.driver import photo, pixels, send_drop
from tests.support import flow_models, models

PROMPTS = {
    "three lines": "a cat\n\n  on a mat \n",
    "Japanese and emoji": "夕焼けの富士山 🌄 é\u00a0nbsp",
    "looks like settings": 'x\nNegative prompt: y\nSteps: 99, Seed: 3, Size: 8x8, "a": \\',
    "markup and brackets": "<b>&amp;</b> (cat:1.3) [dog] \\(x\\) BREAK\ttab",
}


def with_text(path, **fields):
    info = PngImagePlugin.PngInfo()
    for key, value in fields.items():
        info.add_text(key, value)
    return photo(path, pnginfo=info)


@pytest.mark.parametrize("prompt", PROMPTS.values(), ids=PROMPTS)
def test_a_dropped_picture_is_made_again_exactly(app, prompt):
    app.session.draft.edit(prompt=prompt)  # pasted, one of them would be taken for settings
    app.fill(app.window.composer.negative, "fog")
    app.fill(app.controls.sampling.cfg, 3.37)
    app.click(app.controls.sizes.shapes[3, 2])
    original = app.generate()

    app.drop(flow_models.model("z-image"))
    app.write("something else")
    app.drop(original, zone=Zone.SETTINGS)
    assert app.request.prompt == prompt
    assert np.array_equal(pixels(app.generate()), pixels(original))


def test_values_that_no_control_can_spell_come_back_exactly(app):
    prompt = "old\r\nline\rbreaks\u2028and\u2029more\0"
    app.session.draft.edit(prompt=prompt, cfg=3.14159)
    original = app.generate()
    app.write("something else")
    app.fill(app.controls.sampling.cfg, 1)
    app.drop(original)
    app.controls.sampling.cfg.box.setFocus()
    again = app.generate()
    assert (app.request.prompt, app.request.cfg) == (prompt, 3.14159)
    assert np.array_equal(pixels(again), pixels(original))


@pytest.mark.parametrize("zone", [Zone.SETTINGS, Zone.START])
def test_of_several_pictures_the_one_that_is_used_is_named(app, tmp_path, zone):
    app.drop(photo(tmp_path / "a.png"), photo(tmp_path / "b.png"), zone=zone)
    assert app.request.image == str(tmp_path / "a.png")
    assert app.notice == "Of the 2 pictures, only a.png is used."


def test_a_setting_that_is_left_out_is_named_as_its_control(app, tmp_path):
    parameters = "a castle\nSteps: 5000, Sampler: Euler, CFG scale: 500, Seed: 1, Size: 64x64"
    app.drop(with_text(tmp_path / "forge.png", parameters=parameters))
    assert "steps must be" in app.notice and "CFG must be" in app.notice
    assert "--" not in app.notice


def test_settings_from_a1111_are_restored_and_can_be_undone(app, tmp_path):
    before = app.request
    parameters = (
        "a castle,\nat dusk\nNegative prompt: people\nSteps: 3, Sampler: DPM++ 2M, "
        "Schedule type: Karras, CFG scale: 5.5, Seed: 1234, Size: 96x64, Model: elsewhere_v9"
    )
    app.drop(with_text(tmp_path / "forge.png", parameters=parameters))
    sampling = app.controls.sampling
    assert app.window.composer.prompt.toPlainText() == "a castle,\nat dusk"
    assert app.window.composer.negative.toPlainText() == "people"
    assert (sampling.steps.box.value(), sampling.cfg.box.value()) == (3, 5.5)
    assert (sampling.seed.text(), app.controls.sizes.width_box.value()) == ("1234", 96)
    assert "elsewhere_v9" in app.notice
    assert (app.request.model, app.request.device) == (before.model, "cpu")

    app.click(app.window.notice.remedy)
    assert app.request == before


def test_settings_from_comfyui_are_restored(app, tmp_path):
    sampler = {"seed": 9, "steps": 4, "cfg": 6, "sampler_name": "euler_ancestral"}
    links = {
        "model": ["5", 0],
        "positive": ["2", 0],
        "negative": ["3", 0],
        "latent_image": ["4", 0],
    }
    workflow = {
        "1": {"class_type": "KSampler", "inputs": {**sampler, **links, "scheduler": "karras"}},
        "2": {"class_type": "CLIPTextEncode", "inputs": {"text": "a glass bottle"}},
        "3": {"class_type": "CLIPTextEncode", "inputs": {"text": "watermark"}},
        "4": {"class_type": "EmptyLatentImage", "inputs": {"width": 64, "height": 96}},
        "5": {"class_type": "CheckpointLoaderSimple", "inputs": {"ckpt_name": "other.ckpt"}},
    }
    app.drop(with_text(tmp_path / "comfy.png", prompt=json.dumps(workflow)))
    request = app.request
    assert (request.prompt, request.negative) == ("a glass bottle", "watermark")
    assert (request.seed, request.sampler, request.size) == (9, "euler-a", (64, 96))


def test_a_picture_without_settings_becomes_the_start_image(app, tmp_path):
    app.drop(photo(tmp_path / "holiday.JPG", format="JPEG"))
    assert app.controls.start_image.source.name.text() == "holiday.JPG"
    assert pixels(app.generate()).shape == (48, 64, 3)


def test_a_picture_without_a_file_is_dropped_or_pasted(app):
    image = QImage(48, 32, QImage.Format.Format_RGB32)
    image.fill(0x336699)
    data = QMimeData()
    data.setImageData(image)
    send_drop(app.window, data, lambda: QPoint(60, 300))
    app.settle()
    dropped = app.request.image
    assert tuple(pixels(dropped)[0, 0]) == (0x33, 0x66, 0x99)

    QApplication.clipboard().setImage(image)
    app.press("Ctrl+Shift+V")
    app.settle()
    assert app.request.image != dropped and pixels(app.request.image).shape == (32, 48, 3)


@pytest.mark.parametrize("make", [models.checkpoint, models.folder])
def test_a_dropped_model_is_selected(app, make):
    app.drop(make("sdxl"))
    assert app.session.editor.forecaster.facts.value.description.family == "sdxl"
    assert "SDXL" in app.controls.model.chooser.currentText()


def test_a_dropped_vae_is_used(app):
    app.fill(app.controls.sampling.seed, 1)
    own = app.generate()
    app.drop(models.vae())
    assert app.open_advanced().vae.currentText().startswith(models.vae().stem)
    assert not np.array_equal(pixels(app.generate()), pixels(own))
    app.choose(app.controls.advanced.vae, "Automatic")
    assert np.array_equal(pixels(app.generate()), pixels(own))


@pytest.mark.parametrize(
    ("name", "cause"),
    [("half.safetensors", "bytes"), ("notes.md", "notes.md"), ("broken.png", "not a readable")],
)
def test_a_file_that_cannot_be_used_is_named_and_changes_nothing(app, tmp_path, name, cause):
    whole = models.checkpoint("sd1").read_bytes()
    (tmp_path / name).write_bytes(whole[: len(whole) // 2] if "half" in name else b"hello there")
    before = app.request
    app.drop(tmp_path / name)
    assert name in app.error and cause in app.error
    assert app.request == before


@pytest.fixture
def with_demo(app):
    app.choose(app.controls.model.chooser, "Built-in demo")
    for field, value in ((app.controls.sampling.steps, 2), (app.controls.sampling.seed, 1)):
        app.fill(field, value)
    app.fill(app.controls.sizes.width_box, 64)
    app.fill(app.controls.sizes.height_box, 64)
    return app


def test_dropped_loras_get_rows_that_work(with_demo):
    app = with_demo
    plain = pixels(app.generate())
    app.drop(*demo.lora_paths())
    sepia, neon = app.controls.loras.rows.values()
    assert "rank" in sepia.report.text() and "layers" in sepia.report.text()

    app.click(neon.remove)
    whole = app.generate()
    app.fill(sepia.strength, 0.4)
    weaker = app.generate()
    app.click(sepia.switch)
    assert np.array_equal(pixels(app.generate()), plain)
    assert len({each.tobytes() for each in (plain, pixels(whole), pixels(weaker))}) == 3

    (chip,) = [each for each in sepia.findChildren(QPushButton) if each.text() == "sepia"]
    app.click(chip)
    assert app.request.prompt == "a cat, sepia"

    app.drop(weaker)
    assert app.controls.model.chooser.currentText() == "Built-in demo"
    assert sepia.switch.isChecked() and sepia.strength.box.value() == 0.4
    assert np.array_equal(pixels(app.generate()), pixels(weaker))


def test_a_lora_for_another_model_says_why_it_is_not_used(app):
    app.drop(models.checkpoint("sdxl"), demo.lora_paths()[0])
    (row,) = app.controls.loras.rows.values()
    assert row.report.text().startswith("Not used.") and not row.switch.isEnabled()
    app.fill(app.controls.sampling.steps, 1)
    app.generate()
