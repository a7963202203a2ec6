"""The commands on a finished picture."""

import shutil
from dataclasses import replace

import numpy as np

from calotype import Lora, Request, demo, library, provenance
from calotype_app.gallery import follow_ups
from tests.app.driver import photo, pixels
from tests.support import flow_models
from tests.support.pictures import YUNET
from tests.tools import cases


def distance(first, second):
    return np.abs(pixels(first).astype(int) - pixels(second)).mean()


def test_variations_come_from_the_pictures_own_settings_and_show_against_it(app):
    app.session.draft.edit(seed=3, sampler="euler")
    original = app.generate()
    unchanged = original.read_bytes()
    app.write("something else")
    results = []
    for keys in ("Ctrl+N", "Ctrl+Shift+N"):
        app.pick(app.listed().index(original.name))
        app.command(keys)
        view = app.session.viewer.view.value
        assert view.slider and view.before.path == original and view.settings.prompt == "a cat"
        results.append(view.path)
    assert 0 < distance(original, results[0]) < distance(original, results[1])
    assert original.read_bytes() == unchanged and app.request.prompt == "something else"


def test_several_variations_keep_the_seed_that_they_vary(app):
    app.session.draft.edit(seed=3, steps=1)
    app.generate()
    app.session.draft.edit(count=2)
    app.command("Ctrl+N")
    first, second = (provenance.restore(path).request for path in app.pictures()[1:])
    assert first.seed == second.seed == 3 and first.variation[0] + 1 == second.variation[0]


def test_upscaling_works_without_an_upscaler_and_offers_one(app):
    app.session.draft.edit(size=(32, 32), steps=4)
    original = app.generate()
    app.drop(flow_models.model("z-image"))
    app.command("Ctrl+Shift+B")
    plain = app.session.viewer.path
    assert pixels(plain).shape == (64, 64, 3)
    assert "No upscaler" in app.notice and "Download 67 MB" in app.window.notice.remedy.text()
    assert app.window.stage.picture_tools.caption.text() == "32 × 32 | 64 × 64"
    app.click(app.window.stage.picture_tools.done)
    app.command("Ctrl+K")
    assert app.session.viewer.view.value.before.path == original

    app.command("Ctrl+Shift+D")
    detailed = app.session.viewer.view.value
    assert app.error == "" and detailed.image.width() == 128
    assert detailed.settings.model.name == provenance.read_settings(original).model.name


def test_a_photograph_is_varied_by_the_chosen_model_and_the_user_is_told(app, tmp_path):
    app.drop(photo(tmp_path / "holiday.png"))
    app.session.draft.edit(steps=4)
    app.window.canvas.setFocus()
    app.command("Ctrl+N")
    assert "holds no settings" in app.notice
    assert provenance.read_settings(app.pictures()[0]).strength == 0.35


def test_fixing_faces_waits_for_the_detector_that_it_offers(app, monkeypatch):
    def download(offer, *_):
        offer.files[0].destination.parent.mkdir(parents=True)
        shutil.copy(detector, offer.files[0].destination)

    detector = cases.trained(YUNET)
    original = app.generate()
    app.command("Ctrl+Shift+F")
    assert "detector" in app.notice and app.pictures() == [original]

    monkeypatch.setattr(library, "download", download, raising=False)
    app.click(app.window.notice.remedy)
    app.settle()
    assert "No face" in app.notice and app.error == ""
    assert distance(original, app.pictures()[1]) == 0


def test_fixing_faces_takes_a_dropped_detector_and_its_picture_can_get_detail(app):
    app.generate()
    app.drop(cases.trained(YUNET))
    app.command("Ctrl+Shift+F")
    assert "No face" in app.notice and len(app.pictures()) == 2
    app.command("Ctrl+Shift+D")
    assert app.error == "" and len(app.pictures()) == 3


def test_a_follow_up_leaves_out_what_made_only_that_picture(app):
    lora = Lora(demo.lora_paths()[0], 0.5)
    made_with = Request(prompt="hills", loras=[lora], size=(32, 32), steps=2, hires=2, device="cpu")
    app.session.queue.add([replace(made_with, seed=1)])
    app.settle()
    request = follow_ups.upscale_with_detail(app.pictures()[0], Request(memory=2**30)).request
    assert (request.prompt, request.loras, request.memory) == ("hills", (lora,), 2**30)
    assert (request.hires, request.size, request.redraw) == (None, None, 0.3)
