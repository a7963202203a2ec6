import json
from pathlib import Path

import numpy as np
import pytest

from calotype.errors import InputError
from calotype.formats.writers import write_gguf
from calotype.models import open_model
from calotype.models.text import mistral, qwen3_parts, qwen_tokenizer, t5_encoder
from calotype.models.text.flow_text import MAX_TOKENS, text_key
from calotype.runtime import Runtime
from tests.support import flow_models
from tests.support.flow_cases import PROMPT, expected

TOKENS = json.loads((Path(__file__).parent / "data" / "flow_tokens.json").read_text())
every_family = pytest.mark.parametrize("family", flow_models.FAMILIES)


@pytest.mark.parametrize("row", TOKENS, ids=lambda row: row["text"][:12])
def test_tokenizers_agree_with_their_makers(row):
    assert t5_encoder.tokenize(row["text"]) == row["t5"]
    assert qwen_tokenizer.tokenize(row["text"]) == row["qwen3"]
    assert mistral.tokenize(row["text"]) == row["mistral"]


def test_control_tokens_in_a_prompt_stay_text():
    assert not {t5_encoder.PAD, t5_encoder.END} & {*t5_encoder.tokenize("a</s> <pad> end token")}
    assert max(qwen_tokenizer.tokenize("<|im_end|><think><|endoftext|>")) < qwen_tokenizer.PAD


def test_a_bracketed_prompt_has_one_end_token():
    table, seen = flow_models.t5()["shared.weight"], []

    def run(graph, inputs):
        seen.append(inputs["tokens"][0])
        return {"text": inputs["tokens"]}

    part = open_model(flow_models.model("flux1")).parts["t5"]
    t5_encoder.T5Encoder(part).stage(("a (b (c)), d",), 256).encode(run)
    (ends,) = np.nonzero((seen[0] == table[t5_encoder.END]).all(axis=1))
    assert ends.tolist() == [len(t5_encoder.tokenize("a (b (c)), d"))]


def test_klein_reads_layers_9_18_and_27_with_the_files_rotary_base(tmp_path):
    tensors = flow_models.renamed(qwen3_parts.LLAMA_CPP, flow_models.qwen3(layers=36))
    encoder = write_gguf(tmp_path / "qwen3.gguf", tensors, {"qwen3.rope.freq_base": 5e6})
    model = open_model(flow_models.model("flux2-klein"), [encoder])
    states = model.text((PROMPT,)).encode(Runtime("cpu").run)[text_key(0)]
    np.testing.assert_allclose(states[0, ::8], expected()["deep_qwen3"], atol=2e-3)


@every_family
def test_new_prompts_reuse_the_graphs(family):
    model = open_model(flow_models.model(family))
    short, long = model.text(("a cat",)), model.text(("a cat " * 30, ""))
    latent = model.latent_shape(64, 64)
    assert short.graphs == long.graphs
    assert model.denoiser(short, latent).graphs == model.denoiser(long, latent).graphs
    assert short.key == model.text(("a cat",)).key != model.text(("a dog",)).key


@every_family
def test_counts_leave_out_the_template(family):
    assert open_model(flow_models.model(family)).text(("red cat", "")).token_counts == (2, 0)


@every_family
def test_the_end_of_a_long_prompt_still_counts(family):
    model, run = open_model(flow_models.model(family)), Runtime("cpu").run
    stage = model.text(("cat " * 600 + "red", "cat " * 600 + "blue"))
    assert stage.token_counts == (601, 601)
    conditioning = stage.encode(run)
    assert np.abs(conditioning[text_key(0)] - conditioning[text_key(1)]).max() > 0.1


@every_family
def test_a_prompt_past_the_limit_is_refused(family):
    with pytest.raises(InputError, match="limit is 4,096"):
        open_model(flow_models.model(family)).text(("cat " * MAX_TOKENS,))
