"""Tiny language models: seeded ones to compare with transformers, and ones that say a set text."""

from contextlib import closing
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.shapes import qwen3_vision_shapes
from calotype.benchmark.part_shapes import qwen3_shapes
from calotype.formats.writers import stored, write_safetensors
from calotype.jobs.tokens import answer, chat_stages
from calotype.models.base import Part
from calotype.models.text.language_model import Chat, LanguageModel
from calotype.models.text.qwen3_parts import PLAIN, VL, Qwen3Config
from calotype.models.text.qwen_tokenizer import TURN_END, VISION_END, VISION_START, tokenize
from calotype.models.text.token_sampler import TokenSampler
from calotype.networks.qwen3 import EMBEDDINGS, HEAD
from calotype.runtime import Runtime
from tests.support import flow_models, models
from tests.support.flow_cases import picture

GREEDY = TokenSampler(top_k=1, repetition_penalty=1.0)

OUTPUTS = Path(__file__).parents[1] / "writing" / "greedy.npz"
TOKENS, VOCABULARY = 64, 512  # a software GPU is slow over the real 151,936
SIZES = {"width": 64, "hidden": 96, "head": 32, "heads": 4, "key_heads": 2, "layers": 3}
TOWER = {"width": 128, "hidden": 44, "blocks": 3, "side": 5}
ROPE_BASES = {PLAIN: 1e6, VL: 5e6}
PICTURE_SIZE = 96, 64
_IDS = tuple(np.random.RandomState(0).randint(VOCABULARY, size=230).tolist())
#: The first passes 256 keys as it writes, which attention takes at a time.
RUNS = {PLAIN: (_IDS,), VL: ((*_IDS[:9], VISION_START), (VISION_END, *_IDS[9:20]))}


@cache
def seeded(kind):
    """Qwen3 uses its embeddings as its head, and Qwen3-VL has a head of its own."""
    layout = qwen3_shapes(**SIZES)
    if kind == PLAIN:
        layout[EMBEDDINGS] = VOCABULARY, SIZES["width"]
    else:
        layout |= qwen3_vision_shapes(outputs=SIZES["width"], **TOWER)
        layout[HEAD] = VOCABULARY, SIZES["width"]
    # With larger embeddings, each token would only predict itself.
    factors = {"embed_tokens": 1 / 8, "down_proj": 4, "q_norm": 1.5}
    return flow_models.scaled(flow_models.seeded(layout), factors)


def model_of(tensors, kind=PLAIN):
    tensors = {name: stored(values) for name, values in tensors.items()}
    width, config = tensors[EMBEDDINGS].shape[1], Qwen3Config(ROPE_BASES[kind])
    part = Part(kind, Path("seeded"), tensors, config, width=width, kind=kind)
    return LanguageModel(part, part if kind == VL else None)


def pictures(kind):
    return [picture(*PICTURE_SIZE)] * (kind == VL)


def begun(runtime, model, runs, seen=(), most=TOKENS):
    """A chat that the model has read, and its cache."""
    chat = Chat(model, runs, [pixels.shape[1::-1] for pixels in seen], most)
    runtime.begin(runtime.plan(chat_stages(chat)))
    return chat, chat.read(runtime.run, seen)


def greedy(options, model, runs, seen=()):
    with closing(Runtime(**options)) as runtime:
        return list(answer(runtime, *begun(runtime, model, runs, seen), GREEDY, 0))


@cache
def saying(*texts, sees=False):
    """A Qwen3 file that answers anything with one of the texts, by the seed. Each token follows
    from the one before it, so none may stand twice."""
    sizes = {"width": 64, "hidden": 32, "head": 16, "heads": 2, "key_heads": 1, "layers": 1}
    layout = qwen3_shapes(**sizes)
    del layout[EMBEDDINGS]
    layout |= qwen3_vision_shapes(outputs=64, **TOWER) if sees else {}
    tensors = flow_models.scaled(flow_models.seeded(layout), {r"layers.*(o|down)_proj": 0})
    tensors["model.norm.weight"] = np.ones(64, np.float32)
    table, head = np.zeros((2, 151_936, 64), np.float16)
    (opening,) = tokenize("\n" if sees else "\n\n")
    chains = [[opening, *tokenize(text), TURN_END] for text in texts]
    said = [opening, *(token for chain in chains for token in chain[1:-1])]
    assert len(set(said)) == len(said)
    table[said, range(len(said))] = 1
    for chain in chains:
        head[chain[1:]] += 4 * table[chain[:-1]]
    path = models.fresh_folder() / ("qwen3-vl.safetensors" if sees else "qwen3.safetensors")
    return write_safetensors(path, tensors | {EMBEDDINGS: table, HEAD: head})
