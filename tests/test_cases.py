"""Faults that users of other generators met, at the sizes where they met them."""

import numpy as np
import pytest
from PIL import Image

from calotype import Engine, NoticeEvent, Request
from tests.support import models
from tests.support.pictures import picture


@pytest.fixture
def engine():
    with Engine() as engine:
        yield engine


def job(**changes):
    usual = {"prompt": "a cat", "model": models.checkpoint("sd1"), "device": "cpu"}
    return usual | {"steps": 1, "cfg": 1, "seed": 1} | changes


def test_sd1_runs_off_multiples_of_64(engine):
    events = list(engine.generate(Request(**job(size=(504, 520)))))
    assert not any(isinstance(event, NoticeEvent) for event in events)
    assert events[-1].pixels.shape == (520, 504, 3)
    assert events[-1].pixels.std() > 5


def test_a_gradient_through_a_tiled_64x65_latent_has_no_grid(engine, tmp_path):
    rows, columns = np.mgrid[:520, :512]
    gradient = np.stack([rows / 520, columns / 512, (rows + columns) / 1032], axis=-1)
    Image.fromarray((gradient * 255).astype(np.uint8)).save(path := tmp_path / "gradient.png")
    pictures = []
    for tiling in ("off", "on"):
        fields = job(image=path, size=(512, 520), strength=0, vae_tiling=tiling)
        tiled = {stage.name: stage.tiled for stage in engine.forecast(Request(**fields)).stages}
        assert tiled["encode"] == tiled["decode"] == (tiling == "on")
        pictures.append(picture(engine, **fields).astype(int))
    whole, in_tiles = pictures
    assert whole.shape == (520, 512, 3)
    assert whole.std() > 5
    assert np.abs(in_tiles - whole).max() <= 1
