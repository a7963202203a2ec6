import shutil

import numpy as np
import pytest
from PIL import Image

import calotype
from calotype.system.files import models_folder
from tests.support import models
from tests.support.flow_cases import picture as waves


@pytest.fixture
def quick():
    return {"model": models.checkpoint("sd1"), "device": "cpu", "steps": 2, "seed": 1}


def test_a_file_a_pil_image_and_an_array_give_the_same_pil_image(quick, tmp_path):
    start, mask = waves(32, 32), np.eye(32, dtype=bool)
    Image.fromarray(start).save(tmp_path / "start.png")
    Image.fromarray(mask).save(tmp_path / "mask.png")
    made = calotype.generate("a", image=tmp_path / "start.png", mask=tmp_path / "mask.png", **quick)
    assert isinstance(made, Image.Image) and "Seed: 1" in made.info["parameters"]
    for given in ((Image.fromarray(start), Image.fromarray(mask)), (start / 255, mask)):
        assert np.array_equal(calotype.generate("a", image=given[0], mask=given[1], **quick), made)


def test_notices_are_warnings(quick):
    with pytest.warns(calotype.Notice, match="30x20 becomes 32x24"):
        calotype.generate("a", size=(30, 20), **quick)
    with pytest.raises(calotype.InputError, match="`count`"):
        calotype.generate("a", count=2, **quick)


def test_upscaling_listing_and_reading_settings(quick, tmp_path, monkeypatch):
    monkeypatch.setenv("CALOTYPE_HOME", str(tmp_path))
    models_folder().mkdir()
    shutil.copy(quick["model"], models_folder() / "mine.safetensors")
    assert [(entry.name, entry.family) for entry in calotype.list_models()] == [("mine", "sd1")]
    assert calotype.upscale(waves(16, 8), upscaler="lanczos", device="cpu").size == (32, 16)
    with calotype.Engine() as engine:
        *_, made = engine.generate(calotype.Request(prompt="a cat", size=(32, 32), **quick))
    assert calotype.read_settings(made.save(tmp_path)).prompt == "a cat"
    assert calotype.restore(made.save(tmp_path)).request.seed == 1


def test_another_programs_keyword_leads_to_ours():
    with pytest.raises(TypeError, match=r"^generate.*'num_inference_steps'. Did you mean 'steps'"):
        calotype.generate("hills", num_inference_steps=4)
    with pytest.raises(TypeError, match=r"^select.*'width'$"):
        calotype.select("hills.png", width=4)
