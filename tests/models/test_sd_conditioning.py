"""What a model predicts, and what the text encoders make of a prompt."""

import numpy as np
import pytest

from calotype.errors import InputError
from calotype.formats.writers import write_safetensors
from calotype.models import open_model
from calotype.models.text import clip_tokenizer
from calotype.models.text.clip_encoders import pooled_stage
from calotype.prompts import Embedding
from calotype.runtime import Runtime
from tests.support import models
from tests.support import sd_cases as cases


def encoded(family, *prompts, **options):
    return open_model(models.checkpoint(family)).text(prompts, **options).encode(Runtime("cpu").run)


@pytest.mark.parametrize("number", range(len(cases.TEXTS)))
def test_tokens_are_transformers(number):
    expected = cases.reference()[f"tokens/{number}"].tolist()
    assert clip_tokenizer.built_in()(cases.TEXTS[number]) == expected


def test_the_vocabulary_is_clips():
    tokenizer = clip_tokenizer.built_in()
    assert tokenizer("A photo of a CAT,") == [320, 1125, 539, 320, 2368, 267]
    assert (tokenizer.start, tokenizer.end) == (49406, 49407)
    assert tokenizer.end not in tokenizer("<|endoftext|>")


@pytest.mark.parametrize(
    ("file", "overrides", "expected"),
    [
        ({}, {}, ("epsilon", False)),
        ({"markers": ["v_pred"]}, {}, ("v", False)),
        ({"markers": ["v_pred", "ztsnr"]}, {}, ("v", True)),
        ({"notes": {"modelspec.prediction_type": "v"}}, {}, ("v", False)),
        (
            {"notes": {"ss_v_parameterization": "True", "ss_zero_terminal_snr": "True"}},
            {},
            ("v", True),
        ),
        ({"notes": {"ss_v_parameterization": "False"}}, {}, ("epsilon", False)),
        ({"markers": ["v_pred", "ztsnr"]}, {"prediction": "epsilon"}, ("epsilon", False)),
        ({"markers": ["v_pred", "ztsnr"]}, {"zero_terminal_snr": False}, ("v", False)),
        ({}, {"prediction": "v", "zero_terminal_snr": True}, ("v", True)),
    ],
)
def test_prediction_is_detected_and_can_be_overridden(file, overrides, expected, tmp_path):
    model = open_model(
        models.write_checkpoint(tmp_path / "m.safetensors", "sdxl", **file), **overrides
    )
    assert (model.prediction, model.zero_terminal_snr) == expected
    assert model.training_sigmas[0] == pytest.approx(0.029167, rel=1e-4)
    assert model.training_sigmas[-1] == pytest.approx(4518.76 if expected[1] else 14.6146, rel=1e-4)


def test_a1111s_yaml_beside_the_file_says_v(tmp_path):
    path = models.write_checkpoint(tmp_path / "m.safetensors", "sd1")
    path.with_suffix(".yaml").write_bytes(b'model:\r\n  params:\r\n    parameterization: "v"\r\n')
    assert open_model(path).prediction == "v"


@pytest.mark.parametrize(
    ("spread", "prediction", "size"), [(0.05, "epsilon", 512), (0.1, "v", 768)]
)
def test_an_unmarked_sd2_is_judged_by_its_weights(spread, prediction, size, tmp_path):
    name = "model.diffusion_model.output_blocks.11.1.transformer_blocks.0.norm1.bias"
    tensors = models.checkpoint_tensors("sd2") | {name: np.array([spread, -spread], np.float32)}
    tensors[name.replace("bias", "weight")] = np.ones(2, np.float32)
    model = open_model(write_safetensors(tmp_path / "m.safetensors", tensors))
    assert (model.prediction, model.defaults.size) == (prediction, size)


@pytest.mark.parametrize("family", ["sd2", "sdxl"])
def test_clip_skip_1_keeps_the_next_to_last_layer(family):
    contexts = [encoded(family, "a cat", clip_skip=skip)["context"] for skip in (None, 1, 2, 3)]
    assert np.array_equal(contexts[0], contexts[1]) and np.array_equal(contexts[0], contexts[2])
    assert not np.allclose(contexts[0], contexts[3])


def test_clip_skip_past_the_first_layer():
    with pytest.raises(InputError, match="Clip skip 4 is more than the 3 layers"):
        encoded("sd1", "a cat", clip_skip=4)


@pytest.mark.parametrize(("tokens", "length"), [(0, 77), (75, 77), (76, 154), (151, 231)])
def test_long_prompts_are_chunked_and_counted(tokens, length):
    text = open_model(models.checkpoint("sdxl")).text(("cat " * tokens, ""))
    assert (text.token_counts, text.lengths) == ((tokens, 0), (length, length))
    assert text.encode(Runtime("cpu").run)["context"].shape == (2, length, 32)


def test_a_weight_scales_its_own_token_in_both_encoders():
    ratio = (
        encoded("sdxl", "a (cat:1.5) sat")["context"][0]
        / encoded("sdxl", "a cat sat")["context"][0]
    )
    assert ratio[2] / ratio[1] == pytest.approx(1.5, rel=1e-4)
    assert ratio[3] / ratio[1] == pytest.approx(1.0, rel=1e-4)


def test_an_embedding_of_a_words_vectors_acts_as_that_word():
    (cat,) = clip_tokenizer.built_in()("cat")
    tables = {
        role: part.tensors for role, part in open_model(models.checkpoint("sdxl")).parts.items()
    }
    name = "text_model.embeddings.token_embedding.weight"
    vectors = {role: tables[role][name].array()[[cat]] for role in ("clip_l", "clip_g")}
    spliced = encoded("sdxl", "my tabby sat", embeddings=(Embedding("tabby", 1, vectors),))
    for key, values in encoded("sdxl", "my cat sat").items():
        np.testing.assert_array_equal(spliced[key], values)


def test_the_pooled_stage_reads_the_end_token_of_the_first_chunk():
    part = open_model(models.checkpoint("sd1")).parts["clip_l"]
    pooled = pooled_stage(part, None, ("a cat", "cat " * 90)).encode(Runtime("cpu").run)["pooled"]
    np.testing.assert_allclose(pooled[0], encoded("sd1", "a cat")["context"][0, 3], atol=1e-5)
    np.testing.assert_allclose(pooled[1], encoded("sd1", "cat " * 75)["context"][0, 76], atol=1e-5)


def test_stages_are_traced_once_and_keyed_by_what_decides_them():
    model = open_model(models.checkpoint("sd1"))
    text = model.text(("a cat", ""))
    assert model.text(("a dog", "")).graphs == text.graphs
    assert model.denoiser(text, (4, 8, 8)).graphs == model.denoiser(text, (4, 8, 8)).graphs
    assert open_model(models.checkpoint("sd1")).text(("a  CAT", "")).key == text.key

    patched = model.patched({"clip_l": lambda name, tensor: tensor})
    others = [model.text(("a dog", "")), model.text(("a cat", ""), 2), patched.text(("a cat", ""))]
    others.append(open_model(models.checkpoint("sd1", seed=1)).text(("a cat", "")))
    assert text.key not in [other.key for other in others]
    assert model.patches == {}
