"""Another program's conventions, and the options that came with them, in the window."""

from PySide6.QtCore import Qt
from PySide6.QtTest import QTest

from tests.app.driver import photo, pixels
from tests.support.pictures import save_as

TEXT = (
    "a lake <lora:neon:0.25:0.5>\nSteps: 2, Model: calotype-demo, Sampler: Euler a, "
    "CFG scale: 1, Seed: 7, Size: 32x32, "
    "ENSD: 31337, Denoising strength: 0.5, Hires upscale: 1.5, Hires upscaler: Latent"
)


def test_a_dropped_picture_brings_a_chip_that_takes_its_conventions_away(app, tmp_path):
    app.drop(save_as(pixels(photo(tmp_path / "a.png")), tmp_path / "b.png", {"parameters": TEXT}))
    chips, hires = app.window.composer.chips, app.controls.hires
    assert chips.texts()[0] == "Like A1111 and Forge"
    assert (app.controls.advanced.seed_delta.text(), hires.upscaler.currentText()) == (
        "31337",
        "Latent",
    )
    assert app.request.loras[0].text_strength == 0.25
    app.choose(hires.upscaler, "Plain (Lanczos)")
    app.choose(hires.choices["hires_sampler"], "Heun")
    assert (app.request.hires_latent, app.request.hires_sampler) == (False, "heun")

    QTest.keyClick(chips.buttons[0], Qt.Key.Key_Delete)
    assert (app.request.like, app.request.rng, app.request.seed_delta) == ("calotype", "cpu", 0)
    assert "Like A1111 and Forge" not in chips.texts()
