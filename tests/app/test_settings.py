"""The draft's rules, what it remembers, the prompt's tools and the browser."""

import json
import shutil
from dataclasses import replace

import pytest
from PIL import Image
from PySide6.QtCore import QLocale, Qt
from PySide6.QtGui import QTextCursor
from PySide6.QtTest import QTest
from PySide6.QtWidgets import (
    QAbstractButton,
    QApplication,
    QComboBox,
    QDoubleSpinBox,
    QLineEdit,
    QWidget,
)

from calotype import Control, Region, demo, provenance
from calotype.library import Contents, Entry, catalogue
from calotype.request import OPTIONS
from calotype_app.core.widgets.basics import Label
from calotype_app.editor.drop_overlay import Zone
from calotype_app.editor.prompt_text import reweighted
from calotype_app.editor.section import in_effect
from calotype_app.models.file_tile import preview_of
from calotype_app.models.library import make_listing
from tests.app.driver import photo, wait_until
from tests.support import models
from tests.support.hub import mock_hub
from tests.tools import cases

#: Marks stand for the selection's ends, or for the cursor.
WEIGHED = [
    ("a c‸at here", 1, "a (‸cat‸:1.1) here"),
    ("a ‸red fox ‸at dusk", -1, "a (‸red fox‸:0.9) at dusk"),
    ("a (‸cat‸:1.1)", -1, "a ‸cat‸"),
    ("a (red f‸ox)", 1, "a (‸red fox‸:1.2)"),
    ("(a ‸red‸ fox:1.3)", 1, "(a (‸red‸:1.1) fox:1.3)"),
    ("((a:0.1), b‸:1.2)", 1, "(‸(a:0.1), b‸:1.3)"),
    ("(‸x‸:0.1)", -1, "(‸x‸:0)"),
    (r"saber \(fa‸te\)", 1, r"saber (‸\(fate\)‸:1.1)"),
    ("<lora:in‸k>", -1, "<‸‸lora:ink:0.9>"),
    ("<lora:ink:0.8:0‸.5>", 1, "<‸‸lora:ink:0.9:0.5>"),
    ("a, ‸ b", 1, "a, ‸‸ b"),
]


@pytest.mark.parametrize(("before", "steps", "after"), WEIGHED)
def test_weights(before, steps, after):
    start, *selected = map(len, before.split("‸")[:-1])
    text, start, end = reweighted(before.replace("‸", ""), start, start + sum(selected), steps)
    assert f"{text[:start]}‸{text[start:end]}‸{text[end:]}" == after


def dialog():
    return QApplication.activeModalWidget()


def shown(app):
    """All that the left pane and the composer say."""
    app.settle()
    said = []
    for widget in (*app.controls.findChildren(QWidget), *app.window.composer.findChildren(QWidget)):
        if widget.isVisible():
            if isinstance(widget, Label | QLineEdit | QDoubleSpinBox):
                said.append(widget.text())
            elif isinstance(widget, QComboBox):
                said.append(widget.currentText())
            elif isinstance(widget, QAbstractButton):
                said.append((widget.text(), widget.isChecked(), getattr(widget, "summary", "")))
    return said


def test_no_option_of_a_picture_is_active_unseen(app, tmp_path):
    picture = photo(tmp_path / "start.png")
    start, control = {"image": picture}, Control(cases.file("controlnet-sd1", "controls"), picture)
    masked, hires, upscale = start | {"mask": picture}, {"hires": 2}, start | {"upscale": True}
    settings = [
        ({}, {"precision": "exact", "sigmas": (3, 0), "cfg_norm": True, "cfg_rescale": 0.7}),
        ({}, {"step_cache": 0.2, "variation": (1, 0.1), "rng": "cuda", "clip_skip": 2}),
        ({}, {"seamless": True, "fix_faces": True, "hires": 2}),
        ({}, {"prediction": "v", "zero_terminal_snr": True, "parts": [models.vae()]}),
        ({}, {"controls": [control], "image": picture, "fast_decode": True}),
        ({}, {"fast_encode": True, "write_prompt": True, "regions": [Region(picture, "night")]}),
        (start, {"strength": 0.3, "mask": picture, "extend": (8, 0, 0, 0), "upscale": True}),
        (masked, {"only_masked": True, "mask_blur": 3, "decode_all": True}),
        (hires, {"hires_strength": 0.2, "hires_steps": 7, "upscaler": tmp_path / "4x.pth"}),
        (hires, {"hires_latent": True, "hires_filter": "area", "hires_seed": 2**64 - 1}),
        (hires, {"hires_sampler": "heun", "hires_schedule": "beta", "hires_cfg": 3}),
        ({}, {"like": "comfyui", "shift": 3, "weight_norm": False, "zero_negative": True}),
        ({"sampler": "dpmpp-sde"}, {"step_rng": "cuda", "seed_delta": 31337, "brownian": True}),
        (upscale, {"scale": 3, "redraw": 0.3, "upscaler": tmp_path / "4x.pth"}),
        ({"fix_faces": True}, {"face_strength": 0.9}),
    ]
    elsewhere = {"prompt", "negative", "model", "loras", "size", "steps", "cfg", "guidance"}
    elsewhere |= {"sampler", "schedule", "seed", "references", "styles", "idea", "writer"}
    tried = {name for _, values in settings for name in values}
    assert tried | elsewhere == {name for name, each in OPTIONS.items() if each.of_picture}

    draft, plain = app.session.draft, app.request
    app.controls.model.hide()  # its forecast would tell any two apart
    for needed, values in settings:
        draft.restore(replace(plain, **needed))
        without = shown(app)
        for name, value in values.items():
            draft.restore(replace(plain, **needed | {name: value}))
            assert shown(app) != without, name


def test_the_switch_for_the_masked_part_shows_what_the_job_will_do(app, tmp_path):
    switch = app.controls.start_image.only_masked.control
    for side, is_on in ((900, True), (256, False)):
        picture, mask = tmp_path / f"{side}.png", tmp_path / f"{side}-mask.png"
        Image.new("RGB", (side, side), "teal").save(picture)
        Image.linear_gradient("L").save(mask)
        app.session.draft.edit(model=None, image=picture, mask=mask, size=None)
        app.settle()
        assert (app.request.only_masked, switch.isChecked()) == (None, is_on)


def test_the_last_choice_wins_over_what_contradicts_it(app, tmp_path):
    draft, picture = app.session.draft, str(photo(tmp_path / "start.png"))
    draft.edit(hires=2, upscaler="lanczos", seamless=True, sigmas=(3, 0), image=picture)
    draft.edit(mask=picture, only_masked=True)
    assert (app.request.hires, app.request.upscaler, app.request.seamless) == (None, None, False)
    draft.edit(mask_blur=4)
    app.settle()
    app.click(app.controls.start_image.unmask)
    assert (app.request.only_masked, app.request.mask_blur) == (None, None)
    app.fill(app.controls.sampling.steps, 3)
    assert app.request.sigmas is None

    draft.edit(upscale=True, scale=2)
    app.click(app.controls.notes.removers["upscale"])
    assert (app.request.upscale, app.request.scale, app.error) == (False, None, "")


def test_a_preset_neither_holds_regions_nor_takes_them_away(app, tmp_path):
    presets, mask = app.session.editor.presets, photo(tmp_path / "sky.png")
    app.session.draft.edit(regions=[Region(mask, "night")])
    presets.save("Mine")
    app.session.draft.edit(regions=[Region(mask, "noon")])
    presets.apply("Mine")
    assert [region.prompt for region in app.request.regions] == ["noon"]


def test_settings_by_model_presets_and_history_outlast_a_restart(app, launch):
    first = app.request.model
    app.fill(app.controls.sampling.cfg, 3)
    app.press("Ctrl+P")
    app.enqueue("a red fox", "a blue whale", "a red fox")
    app.click(app.controls.model.presets)
    menu = app.controls.model.preset_menu
    menu.close()
    menu.actions()[-1].trigger()
    QTest.keyClicks(dialog().findChild(QLineEdit), "Soft & low\r")
    app.drop(models.checkpoint("sdxl"))
    assert app.request.cfg is None
    app.fill(app.controls.sampling.steps, 9)

    app = launch()
    app.drop(first)
    assert (app.request.steps, app.request.cfg) == (2, 3)
    app.drop(models.checkpoint("sdxl"))
    assert (app.request.steps, app.request.cfg) == (9, None)
    app.click(app.controls.model.presets)
    menu = app.controls.model.preset_menu
    assert menu.actions()[0].text() == "Soft && low"
    QTest.keyClick(menu, Qt.Key.Key_Down)
    QTest.keyClick(menu, Qt.Key.Key_Return)
    assert (app.request.model, app.request.cfg, app.request.prompt) == (first, 3, "a red fox")
    app.click(app.window.notice.remedy)
    assert app.request.steps == 9

    app.press("Ctrl+Shift+T")
    assert dialog().prompts.count() == 2
    QTest.keyClicks(dialog().search, "WHA\r")
    assert app.request.prompt == "a blue whale"


def test_the_prompt_takes_weights_and_pasted_settings(app, tmp_path):
    prompt = app.window.composer.prompt
    app.write("🌄 a cat")
    prompt.moveCursor(QTextCursor.MoveOperation.Left)
    app.press("Ctrl+Up")
    app.press("Ctrl+Up")
    assert app.request.prompt == "🌄 a (cat:1.2)"

    (tmp_path / "loras").mkdir()
    lora = shutil.copy(demo.lora_paths()[0], tmp_path / "loras" / "ink.safetensors")
    app.drop(tmp_path / "loras")
    app.write(
        "a castle <lora:ink:0.6> <lora:gone:1>\nNegative prompt: fog\nSteps: 4, Sampler: Euler a, "
        "CFG scale: 5, Seed: 7, Size: 96x64, ADetailer model: face_yolov8n.pt"
    )
    app.settle()
    request = app.request
    assert (request.prompt.strip(), request.negative, request.seed) == ("a castle", "fog", 7)
    assert [(each.file, each.strength) for each in request.loras] == [(str(lora), 0.6)]
    assert "gone" in app.notice and "ADetailer" in app.notice


def test_a_distilled_model_offers_its_settings(app, tmp_path):
    app.drop(shutil.copy(models.checkpoint("sdxl"), tmp_path / "realvis_lightning.safetensors"))
    notes = app.controls.notes
    assert "Lightning" in notes.suggestion.text() and app.request.steps is None
    app.click(notes.accept)
    app.settle()
    assert (app.request.steps, app.request.cfg) == (4, 1) and not notes.accept.isVisible()


def test_an_upscaler_and_the_detector_are_offered_or_dropped(app, monkeypatch):
    hires, faces = app.controls.hires, app.controls.faces
    with mock_hub(monkeypatch) as hub:
        (file,) = catalogue.offer_named("realesrgan-x4").files
        hub.publish(file, cases.file("compact", "tools").read_bytes())
        app.click(hires.switch)
        assert file.licence in hires.download.text.text()
        app.click(hires.download.button)
        app.settle()
    assert app.request.upscaler == str(file.destination) and not hires.download.isVisible()
    app.drop(cases.file("span", "tools"))
    assert hires.upscaler.currentText().startswith("span")

    app.click(faces.switch)
    app.settle()
    app.click(app.window.composer.generate)
    assert faces.download.isVisible() and "YuNet" in app.notice and app.queued() == []
    app.drop(cases.trained("face_detection_yunet_2023mar.onnx"))
    assert not faces.download.isVisible()
    record = provenance.read_settings(app.generate()).request
    assert record["fix_faces"] and "span" in json.dumps(record["files"]["upscaler"])
    app.click(faces.switch)
    app.settle()
    assert app.controls.model.note.text() == ""  # the detector is not taken for a model's part


def test_the_browser_finds_by_folder_and_reads_sidecars(app, tmp_path):
    for name in ("Pony/styles/ink", "Pony/knight", "mist"):
        (tmp_path / "loras" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(demo.lora_paths()[0], tmp_path / "loras" / f"{name}.safetensors")
    ink = tmp_path / "loras/Pony/styles/ink"
    notes = {"activation text": "sumi-e", "preferred weight": 0.7, "notes": "<b>low</b> CFG"}
    ink.with_suffix(".json").write_text(json.dumps(notes))
    preview = photo(ink.with_suffix(".png"))
    app.drop(tmp_path / "loras")
    made = app.generate()

    app.press("Ctrl+Shift+L")
    browser = dialog()

    def titles():
        return [card.title for card in browser.cards.list.cards]

    assert titles() == ["ink", "knight", "mist"] and "2 more" in browser.count.text()
    QTest.keyClicks(browser.search, "pony")
    assert titles() == ["ink", "knight"]
    QTest.keyClick(browser.folders, Qt.Key.Key_End)
    assert titles() == ["ink"]
    app.settle()
    assert "<b>low</b> CFG" in browser.about.toPlainText()
    assert preview_of(app.session, browser.cards.card.entry.path) == preview
    QTest.keyClick(browser.search, Qt.Key.Key_Return)
    assert [(lora.file, lora.strength) for lora in app.request.loras] == [
        (f"{ink}.safetensors", 0.7)
    ]
    QTest.keyClick(browser.folders, Qt.Key.Key_Home)
    QTest.keySequence(browser.cards, "Ctrl+A")
    for text, left in (("Add 2 LoRAs", 2), ("Remove 2 LoRAs", 0)):
        assert browser.use.text() == text
        app.click(browser.use)
        assert len(app.request.loras) == left and browser.isVisible()
    app.session.draft.add_lora(f"{ink}.safetensors")
    browser.reject()

    app.click(app.controls.model.browse)
    browser = dialog()
    assert preview_of(app.session, browser.cards.card.entry.path) == made
    QTest.keyClicks(browser.search, "demo\r")
    app.settle()
    (row,) = app.controls.loras.rows.values()
    app.session.draft.edit(steps=1, size=(64, 64))
    made = app.generate()
    (card,) = (c for c in app.session.editor.library.listing.value.cards["model"] if c.is_built_in)
    assert preview_of(app.session, card.entry.path) == made
    assert app.request.model is None and row.triggers.itemAt(0).widget().text() == "sumi-e"


def test_the_browser_reads_only_the_previews_in_sight(app, tmp_path, monkeypatch):
    asked, previews = set(), app.session.editor.previews
    monkeypatch.setattr(previews, "get", lambda file, side: asked.add(file))
    files = (tmp_path / f"{number}.safetensors" for number in range(2000))
    entries = [Entry(file, file.stem, "lora", 1, "sd1", preview=file) for file in files]
    app.click(app.controls.loras.add)
    browser = dialog()
    app.session.editor.library.listing.set(make_listing(Contents(tuple(entries)), []))
    assert browser.count.text().startswith("2,000 LoRAs")
    QTest.keyClick(browser.cards, Qt.Key.Key_End)
    wait_until(lambda: entries[-1].path in asked)
    assert len(asked) < 60
    browser.reject()


def test_tab_goes_down_the_pane_through_rows_that_were_added(app, tmp_path):
    app.choose(app.controls.model.chooser, "Built-in demo")
    app.drop(photo(tmp_path / "a.png"), zone=Zone.CONTROL)
    app.drop(demo.lora_paths()[0])
    app.activate()
    app.controls.sampling.seed.setFocus()
    visited = []
    while app.controls.isAncestorOf(focus := QApplication.focusWidget()) and len(visited) < 99:
        visited.append(focus)
        QTest.keyClick(focus, Qt.Key.Key_Tab)
    (lora,), (control,) = app.controls.loras.rows.values(), app.controls.control.rows
    wanted = [lora.strength.box, lora.triggers.itemAt(0).widget(), app.controls.start_image.add]
    wanted += [control.map, control.keep, control.end, app.controls.advanced.toggle]
    assert [each for each in visited if each in wanted] == wanted


def test_a_plain_upscale_leaves_the_models_settings_in_sight(app, tmp_path):
    app.session.draft.edit(image=photo(tmp_path / "start.png"), upscale=True, sampler=None)
    app.settle()
    facts = app.session.editor.forecaster.facts.value
    assert facts.final.family == "upscaler"
    assert in_effect(app.request, facts, "sampler") == facts.description.defaults.sampler


@pytest.mark.parametrize("locale", ["en_US", "de_DE"])
def test_a_typed_number_is_read_whole(app, locale):
    app.window.setLocale(QLocale(locale))
    sampling, cap = app.controls.sampling, app.controls.model.memory.cap
    for field, typed, option, value in [
        (sampling.cfg, "7,5", "cfg", 7.5),
        (sampling.cfg, "2.5", "cfg", 2.5),
        (sampling.cfg, "high", "cfg", 2.5),
        (sampling.cfg, "120", "cfg", 100),
        (sampling.steps, "3.2", "steps", 3),
        (sampling.steps, "1,000", "steps", 1000),
        (cap, "512 MiB", "memory", 1 << 29),
        (cap, "1,5", "memory", 3 << 29),
        (cap, "", "memory", None),
    ]:
        app.fill(field, typed)
        assert getattr(app.request, option) == value, typed
