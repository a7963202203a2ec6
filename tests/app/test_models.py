"""The first run, the model folders and downloads."""

import shutil
from types import SimpleNamespace

import pytest
from PySide6.QtWidgets import QLabel, QPlainTextEdit

from calotype import demo, library
from calotype.events import DeviceInfo
from calotype.library import catalogue
from calotype_app.models import downloads
from calotype_app.models.page import device_sentence
from tests.app.driver import pixels, wait_until
from tests.support import flow_models, models
from tests.support.hub import mock_hub


@pytest.fixture
def newcomer(launch):
    app = launch()
    wait_until(lambda: app.session.memory.device.value)
    app.session.draft.edit(device="cpu")
    return app


@pytest.fixture
def hub(monkeypatch):
    monkeypatch.setattr(downloads, "REPORT_SECONDS", 0)
    with mock_hub(monkeypatch) as hub:
        yield hub


@pytest.fixture
def sd15(hub):
    (offer,) = (each for each in catalogue.starter_sets() if each.name == "sd15")
    hub.publish(offer.files[0], models.checkpoint("sd1").read_bytes())
    return offer


def copy(file, folder):
    folder.mkdir(parents=True, exist_ok=True)
    return shutil.copy(file, folder)


def quick_picture(app):
    app.fill(app.controls.sampling.steps, 1)
    for box in (app.controls.sizes.width_box, app.controls.sizes.height_box):
        app.fill(box, 64)
    return app.generate()


def test_the_first_run_leads_to_a_picture_in_two_clicks(newcomer, launch):
    app, page = newcomer, newcomer.window.models
    assert page.isVisible() and page.title.text() == "Welcome to Calotype"
    assert "GiB" in page.device.text()
    assert list(page.starters) == [offer.name for offer in catalogue.starter_sets()]
    for offer in catalogue.starter_sets():
        shown = {label.text() for label in page.starters[offer.name].findChildren(QLabel)}
        assert shown >= set(offer.restrictions)
    assert all("GB" in row.button.text() and row.fit.text() for row in page.starters.values())

    app.click(page.demo.start)
    app.settle()
    assert app.request.prompt in demo.EXAMPLE_PROMPTS
    assert app.controls.notes.demo.isVisible()
    app.fill(app.controls.sampling.steps, 1)
    assert pixels(app.generate()).shape == (256, 256, 3)
    assert launch().window.stage.isVisible()


def test_an_example_prompt_is_one_click(newcomer):
    app = newcomer
    app.click(app.window.models.demo.start)
    app.settle()
    app.press("Ctrl+P")
    app.click(app.window.stage.blank.examples[2])
    app.click(app.window.composer.example)
    assert app.request.prompt == demo.EXAMPLE_PROMPTS[3]
    assert app.queued() == [demo.EXAMPLE_PROMPTS[2]]


def test_the_gpu_is_named_with_its_memory():
    card = DeviceInfo(0, "Radeon RX 7600", "discrete", "Vulkan", "", 8 << 30, 7 << 30)
    assert (
        device_sentence(card) == "Pictures are made on your Radeon RX 7600, with 8.0 GiB of memory."
    )


def test_a_comfyui_folder_is_used_in_place_and_its_parts_are_paired(newcomer, launch, tmp_path):
    root, files = tmp_path / "ComfyUI" / "models", flow_models.files("z-image")
    for role, folder in (("denoiser", "unet"), ("vae", "vae"), ("qwen3", "text_encoders")):
        copy(files[role], root / folder)
    copy(demo.lora_paths()[0], root / "loras")
    (root / "old.ckpt").write_bytes(b"\x80\x02 a pickle")

    app, card = newcomer, newcomer.window.models.folders
    app.answer(root.parent)
    app.click(card.add)
    app.settle()
    assert card.found.text() == "1 model, 1 LoRA"
    app.click(card.left_out)
    (explanation,) = [each for each in card.findChildren(QPlainTextEdit) if each.isReadOnly()]
    assert "old.ckpt" in explanation.toPlainText()
    explanation.window().close()

    app.click(card.start)
    app.settle()
    assert app.request.model.startswith(str(root / "unet"))
    quick_picture(app)

    app = launch()
    assert app.controls.model.chooser.currentText().endswith("Z-Image")


def test_a_dropped_folder_joins_the_library(app, tmp_path):
    for name in ("a", "b"):
        copy(models.checkpoint("sdxl"), tmp_path / "mine" / name)
    app.drop(tmp_path / "mine")
    assert library.folders() == (tmp_path / "mine",)
    app.choose(app.controls.model.chooser, "b/")
    assert app.request.model.startswith(str(tmp_path / "mine" / "b"))


def test_a_missing_part_is_named_and_fetched(app, hub, tmp_path):
    files, lonely = flow_models.files("flux1"), tmp_path / "a" / "b" / "c" / "d"
    for role in ("t5", "clip_l"):
        copy(files[role], lonely)
    app.drop(copy(files["denoiser"], lonely))
    section = app.controls.model
    assert "also needs" in section.note.text() and "VAE" in section.note.text()
    app.click(app.window.composer.generate)
    assert "--part" not in app.error and "VAE" in app.error
    assert app.session.queue.jobs.value == ()

    (vae,) = catalogue.offer_named("flux1-vae").files
    hub.publish(vae, files["vae"].read_bytes())
    app.click(section.download.button)
    app.settle()
    assert not section.download.button.isVisible() and section.badge.isVisible()
    quick_picture(app)


def test_a_starter_set_is_downloaded_cancelled_resumed_and_used(newcomer, hub, sd15):
    app, row = newcomer, newcomer.window.models.starters["sd15"]
    hub.pause = 0.02
    app.click(row.button)
    wait_until(lambda: row.bar.value() > 0)
    assert row.button.text() == "Cancel" and app.window.status.text.text().startswith("Downloading")
    app.click(row.button)
    app.settle()
    assert row.button.text().startswith("Resume") and app.error == ""

    hub.pause = 0
    app.click(row.button)
    app.settle()
    assert hub.starts[-1] > 0 and row.button.text() == "Use this model"
    app.click(row.button)
    app.settle()
    assert app.request.model == str(sd15.files[0].destination)
    quick_picture(app)


def test_a_refused_download_is_explained_and_can_be_tried_again(newcomer, hub, sd15):
    app, row = newcomer, newcomer.window.models.starters["sd15"]
    hub.status = 401
    app.click(row.button)
    app.settle()
    assert "refused access" in app.error

    hub.status, hub.drops = None, [20_000]
    app.click(app.window.error.remedy)
    app.settle()
    assert row.button.text() == "Use this model" and app.error == ""


def test_a_download_that_would_not_fit_on_the_disk_does_not_begin(newcomer, hub, sd15, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    newcomer.click(newcomer.window.models.starters["sd15"].button)
    newcomer.settle()
    assert "Free some space" in newcomer.error and hub.starts == []


def test_a_download_still_says_that_it_waits_once_its_notice_is_gone(newcomer, hub, sd15):
    app, row = newcomer, newcomer.window.models.starters["sd15"]
    hub.busy["GET"] = ["60"]
    app.click(row.button)
    wait_until(lambda: "60 s of rest" in app.notice)
    app.session.messages.clear()
    assert row.status.text().endswith("waiting")
    assert app.window.status.text.text().startswith("Waiting to download")
    app.click(row.button)
    app.settle()


def test_a_downloads_wait_pushes_no_other_notice_away(newcomer, hub, sd15, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
    monkeypatch.setenv("HF_TOKEN", "hf_stale")
    app, row = newcomer, newcomer.window.models.starters["sd15"]
    hub.refuses_tokens, hub.busy["GET"] = True, ["60"]
    app.click(row.button)
    wait_until(lambda: row.status.text().endswith("waiting"))
    assert "token is not valid" in app.notice
    app.session.messages.clear()
    wait_until(lambda: "60 s of rest" in app.notice)
    app.click(row.button)
    app.settle()


def test_the_next_start_offers_the_download_that_was_under_way(newcomer, launch, hub, sd15):
    hub.pause, row = 0.02, newcomer.window.models.starters["sd15"]
    newcomer.click(row.button)
    wait_until(lambda: row.bar.value() > 0)
    app, hub.pause = launch(), 0
    wait_until(lambda: "not been downloaded in full" in app.notice)
    app.session.page.set("studio")
    app.session.messages.notice.value.action.run()
    app.settle()
    assert app.session.messages.notice.value.action.label == "Use this model"
    assert hub.starts[-1] > 0 and sd15.files[0].destination.exists()


def test_a_model_that_arrives_during_other_work_is_one_click_away(newcomer, hub, sd15, monkeypatch):
    monkeypatch.setattr(downloads, "STEADY_SECONDS", 0)
    app, hub.pause = newcomer, 0.05
    app.click(app.window.models.starters["sd15"].button)
    app.session.page.set("studio")
    wait_until(lambda: app.window.status.text.text().endswith(" s left"))
    hub.pause = 0
    app.settle()
    news = app.session.messages.notice.value
    assert not news.fleeting and app.request.model is None
    news.action.run()
    app.settle()
    assert app.request.model == str(sd15.files[0].destination)


def test_a_downloads_time_left_counts_neither_waits_nor_earlier_attempts():
    pace = downloads.Pace()
    reports = [(0, 500, ""), (1, 510, ""), (10, 600, ""), (11, 600, "lost"), (99, 600, "")]
    left = [
        pace.seconds_left(library.Progress("", done, 1000, waiting), now)
        for now, done, waiting in (*reports, (109, 800, ""), (119, 1000, ""))
    ]
    assert left == [None, None, 40, None, None, 10, None]
