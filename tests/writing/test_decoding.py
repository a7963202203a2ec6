"""The language model's loop, against transformers and against itself without a cache."""

from contextlib import closing
from itertools import islice

import numpy as np
import pytest

from calotype.benchmark.part_shapes import qwen3_shapes, qwen25_shapes
from calotype.benchmark.subjects import random_tensors
from calotype.compiler.executor import OutOfMemory
from calotype.compiler.steps import Step
from calotype.gpu import one_row
from calotype.graph import ops
from calotype.graph.tensor import Graph, placeholder
from calotype.graph.weights import Weights
from calotype.jobs.tokens import answer, chat_stages
from calotype.models.text.language_model import Chat
from calotype.models.text.qwen3_parts import PLAIN, VL
from calotype.models.text.qwen_vl_encoder import counting, sequence_inputs
from calotype.models.text.token_sampler import TokenSampler
from calotype.networks import qwen3
from calotype.networks.positions import Rotary
from calotype.runtime import Runtime
from tests.conftest import only_portable
from tests.support import flow_models
from tests.support.language_models import GREEDY, OUTPUTS, RUNS, begun, model_of, pictures, seeded

SHORT = (RUNS[PLAIN][0][:5],)


def expected(name):
    with np.load(OUTPUTS) as outputs:
        return outputs[name]


def uncached(model, ids):
    """The logits after each token, from one pass over all of them, in numpy."""
    w, length = Weights(model.part.tensors), len(ids)
    x = placeholder("tokens", (1, length, model.part.width))
    rotary = Rotary.inputs(length, qwen3.head_width(w), interleaved=False)
    states = qwen3.qwen3(w, x, rotary, None, [len(w.numbered("model.layers"))])
    graph = Graph("all", {"logits": ops.linear(qwen3.final_norm(w, states), w[qwen3.EMBEDDINGS])})
    inputs = sequence_inputs(model.part, ids, counting(0, length), (), length)
    return Runtime("cpu").run(graph, inputs)["logits"][0]


def error_of_the_cache(runtime, model, tokens):
    chat, cache = begun(runtime, model, SHORT)
    cached = [chat.logits(runtime.run, cache, tokens[:n]) for n in range(len(tokens) + 1)]
    whole = uncached(model, [*SHORT[0], *tokens])[-len(cached) :]
    return np.abs(cached - whole).max() / whole.std()


@pytest.mark.parametrize("kind", [PLAIN, VL])
def test_greedy_decoding_equals_transformers(runtime, kind):
    chat, cache = begun(runtime, model_of(seeded(kind), kind), RUNS[kind], pictures(kind))
    forecast = runtime.plan(chat_stages(chat)).forecast
    tokens = list(answer(runtime, chat, cache, GREEDY, 0))
    assert tokens == expected(kind).tolist()
    assert len(set(tokens)) > 20
    last = chat.logits(runtime.run, cache, tokens[:-1])
    np.testing.assert_allclose(last, expected(f"{kind}.logits")[-1], atol=0.02)
    assert runtime.stage_peaks["write"] == forecast.stages[-1].peak


def test_another_picture_gives_other_tokens():
    with closing(Runtime("cpu")) as runtime:
        chat, cache = begun(runtime, model_of(seeded(VL), VL), RUNS[VL], [~pictures(VL)[0]])
        assert list(answer(runtime, chat, cache, GREEDY, 0)) != expected(VL).tolist()


def test_cached_and_uncached_logits_agree(runtime):
    error = error_of_the_cache(runtime, model_of(seeded(PLAIN)), list(range(20)))
    assert error < (1e-4 if runtime.path == "cpu" else 0.02)


@only_portable
def test_a_model_with_biases_and_rows_that_no_tile_fits(runtime):
    layout = qwen25_shapes(width=48, hidden=36, head=16, keys=1, layers=2)
    tensors = flow_models.seeded(layout | {qwen3.EMBEDDINGS: (515, 48)})
    assert error_of_the_cache(runtime, model_of(tensors), [3, 1, 4]) < 0.02


@only_portable
@pytest.mark.parametrize("tall_from", [8, 8192])
def test_packed_weights_of_several_kinds_take_five_steps_a_layer(runtime, tall_from, monkeypatch):
    monkeypatch.setattr(one_row, "_MANY_ROWS", tall_from)
    layout = qwen3_shapes(width=256, hidden=768, head=128, heads=2, key_heads=1, layers=1)
    layout[qwen3.EMBEDDINGS] = 512, 256
    tensors = random_tensors("mixed", layout, "Q4_K")
    for encoding, names in {"Q6_K": ("v_proj", "down_proj"), "Q8_0": ("k_proj",)}.items():
        some = {name: shape for name, shape in layout.items() if any(n in name for n in names)}
        tensors |= random_tensors("mixed", some, encoding)
    model = model_of(tensors)
    assert error_of_the_cache(runtime, model, [3, 1, 4]) < 0.01
    (layout,) = runtime.plan(chat_stages(begun(runtime, model, SHORT)[0])).plans[-1].layouts
    assert sum(isinstance(each, Step) for each in layout.schedule.instructions) == 5 + 1


@only_portable
def test_small_buffers_and_streamed_weights_write_the_same(path_options):
    tensors = seeded(PLAIN) | {qwen3.EMBEDDINGS: np.tile(seeded(PLAIN)[qwen3.EMBEDDINGS], (8, 1))}
    with closing(Runtime(**path_options, max_buffer=256 << 10, memory=1500 << 10)) as runtime:
        model = model_of(tensors)
        assert runtime.plan(chat_stages(begun(runtime, model, SHORT)[0])).plans[-1].streamed
        assert error_of_the_cache(runtime, model, [3, 1, 4]) < 0.02


@only_portable
def test_a_failure_in_mid_answer_changes_no_token(runtime, monkeypatch):
    tokens = answer(runtime, *begun(runtime, model_of(seeded(PLAIN)), RUNS[PLAIN]), GREEDY, 0)
    first = list(islice(tokens, 8))

    def failing(*_):
        monkeypatch.undo()
        raise OutOfMemory

    monkeypatch.setattr(runtime._executor, "run", failing)
    assert first + list(islice(tokens, 8)) == expected(PLAIN)[:16].tolist()


def test_the_sampler_keeps_what_its_rules_say():
    logits = np.full(20_000, -9, np.float32)
    logits[[7, 19_999, 300, 301, 5]] = np.log([50, 30, 15, 4, 1])

    def chances(said=(), **rules):
        off = {"temperature": 1, "top_k": 5, "top_p": 1, "min_p": 0, "repetition_penalty": 1}
        tokens, shares = TokenSampler(**off | rules).chances(logits.copy(), said)
        return pytest.approx(dict(zip(tokens.tolist(), shares.tolist(), strict=True)), abs=1e-5)

    assert chances(top_k=2) == {7: 50 / 80, 19_999: 30 / 80}
    assert chances(top_p=0.9) == {7: 50 / 95, 19_999: 30 / 95, 300: 15 / 95}
    assert chances(min_p=0.1) == {7: 50 / 95, 19_999: 30 / 95, 300: 15 / 95}
    assert chances(top_k=2, temperature=0.5) == {7: 25 / 34, 19_999: 9 / 34}
    assert chances({7}, top_k=2, repetition_penalty=2) == {19_999: 30 / 45, 300: 15 / 45}
    sampler, rng = TokenSampler(temperature=1, top_k=2), np.random.default_rng(0)
    draws = [sampler.draw(logits, (), rng) for _ in range(1000)]
    assert draws.count(7) / 1000 == pytest.approx(50 / 80, abs=0.04)


@only_portable
def test_a_visit_leaves_other_weights_on_the_device_and_counts_them(runtime):
    other = model_of({name: values * 2 for name, values in seeded(PLAIN).items()})
    begun(runtime, other, SHORT)
    before = set(runtime._executor.resident)
    chat = Chat(model_of(seeded(PLAIN)), SHORT, (), 2)
    runtime.begin(plan := runtime.plan(chat_stages(chat), visiting=True))
    list(answer(runtime, chat, chat.read(runtime.run), GREEDY, 0))
    assert before and before < set(runtime._executor.resident)
    assert runtime.stage_peaks == {stage.name: stage.peak for stage in plan.forecast.stages}
