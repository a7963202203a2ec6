import numpy as np
import pytest

from calotype import Engine, InputError, StageEvent
from tests.jobs import files
from tests.support import flow_models, models
from tests.support.pictures import images


@pytest.fixture
def model(tmp_path):
    """In ComfyUI's layout, outside the library."""
    return files.copy(models.checkpoint("sd1"), tmp_path / "checkpoints" / "model.safetensors")


@pytest.fixture
def lora(tmp_path):
    return files.write_lora(tmp_path / "loras" / "styles" / "ink.safetensors")


def pixels(engine, request):
    return images(engine, request)[0].pixels


def test_a_lora_leaves_no_trace(engine, job, lora):
    before, during, after = (pixels(engine, job(loras=loras)) for loras in ([], [lora], []))
    assert not np.array_equal(before, during)
    assert np.array_equal(before, after)


def test_a_new_strength_runs_the_same_graphs_with_new_text(engine, job, lora, runs):
    images(engine, job(loras=[(lora, 1)]))
    graphs = set(runs)
    runs.clear()
    changed = pixels(engine, job(loras=[(lora, -0.5)]))
    assert set(runs) == graphs
    with Engine() as fresh:
        assert np.array_equal(changed, pixels(fresh, job(loras=[(lora, -0.5)])))


def test_a_denoiser_lora_keeps_the_text_encoding(engine, job, tmp_path):
    lora = files.write_lora(tmp_path / "unet.safetensors", [files.DENOISER_LAYER])
    images(engine, job())
    assert StageEvent("text") not in list(engine.generate(job(loras=[lora])))


def test_a_tag_in_the_prompt_equals_the_option(engine, job, model, lora):
    tagged = pixels(engine, job(model=model, prompt="a cat <lora:ink:0.8>"))
    assert np.array_equal(tagged, pixels(engine, job(model=model, loras=[(lora, 0.8)])))


def test_a_tag_is_a_name_and_never_a_path(engine, job, lora):
    with pytest.raises(InputError, match="`loras`"):
        engine.describe(job(prompt=f"<lora:{lora.with_suffix('')}:1>"))


def test_a_partial_match_is_shown_and_a_misfit_refused(engine, job, tmp_path):
    layers = [files.DENOISER_LAYER, files.TEXT_LAYER, files.DENOISER_LAYER.replace("_0_", "_7_")]
    lora = files.write_lora(tmp_path / "partial.safetensors", layers)
    assert "2 of 3 layers" in engine.describe(job(loras=[lora])).notices[0]
    assert engine.lora_report(job(), lora).layers_matched == 2
    with pytest.raises(InputError, match="partial"):
        engine.describe(job(model=flow_models.model("z-image"), loras=[lora]))


def test_an_embedding_near_the_model_is_used_by_name(engine, job, model, tmp_path):
    plain = pixels(engine, job(model=model, prompt="a mystyle cat"))
    files.write_embedding(tmp_path / "embeddings" / "mystyle.safetensors")
    files.write_embedding(tmp_path / "embeddings" / "cat.safetensors", width=1024)
    engine.unload()
    request = job(model=model, prompt="a mystyle cat")
    assert not np.array_equal(pixels(engine, request), plain)
    assert "cat.safetensors is an embedding for" in engine.describe(request).notices[0]
