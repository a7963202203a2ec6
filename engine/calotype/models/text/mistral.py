"""Mistral Small 3 as a text encoder: its files and its tokenizer. It runs as a Qwen3 without norms
on its queries and keys."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from calotype.formats.kernel_order import rows_in_order
from calotype.formats.tensors import Parameter, StoredTensor
from calotype.graph.weights import Weights
from calotype.models.base import Part
from calotype.models.family import ConversionMetadata, GgufRules, PartKind, PartRequirement
from calotype.models.sections import Section
from calotype.models.text import byte_pairs, qwen3_parts
from calotype.models.text.qwen3_parts import LLAMA_CPP, Qwen3Config
from calotype.networks import qwen3

KIND = "mistral"  # and its role
WIDTH, HIDDEN, HEAD, VOCABULARY_SIZE = 5120, 32768, 128, 131072
_EPS = 1e-5
START, TURN_START, TURN_END, PAD, SYSTEM_START, SYSTEM_END = 1, 3, 4, 11, 17, 18
_CONTROL_TOKENS = 1000
_ROPE_BASE = 1e9
_ROPE_KEY = "llama.rope.freq_base"
_OWN = ("model.embed_tokens.", "model.layers.", "model.norm.")
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_WORDS = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def tokenize(text: str) -> list[int]:
    """Tekken: a known word is one token. Text that looks like a control token stays text."""
    splitter, ids = _vocabulary()
    words = (word for word, _ in splitter.pre_tokenize_str(text))
    pieces = ([word] if word in ids else byte_pairs.merged(word, ids, joint="") for word in words)
    return [ids[piece] for each in pieces for piece in each]


def chat(prompt: str, system: str) -> tuple[int, ...]:
    instruction = TURN_START, *tokenize(prompt), TURN_END
    return START, SYSTEM_START, *tokenize(system), SYSTEM_END, *instruction


@functools.cache
def _vocabulary() -> tuple[Any, dict[str, int]]:
    tokens = byte_pairs.vocabulary("tekken-tokens.txt.xz").splitlines()
    ids = {token: number for number, token in enumerate(tokens, _CONTROL_TOKENS)}
    return byte_pairs.word_splitter(_WORDS), ids


def need(width: int, depth: int) -> PartRequirement:
    """`depth` is the last layer that is read. ComfyUI's files end there."""

    def objection(part: Part) -> str | None:
        if width != WIDTH:
            return None
        if Weights(part.tensors).shape("model.layers.0.mlp.up_proj.weight")[0] != HIDDEN:
            return "it is a smaller Mistral, such as NeMo or Ministral"
        layers = qwen3_parts.layer_count(part)
        return f"it has only {layers} layers, and {depth} are read" if layers < depth else None

    name = "Mistral Small 3 (24B)" if width == WIDTH else f"{width}-wide Mistral"
    return PartRequirement(
        role=KIND,
        kind=KIND,
        width=width,
        description=f"the {name} text encoder",
        usual_names="mistral(?!.*mmproj)",
        rank=lambda name: int("mistral" in name),  # Devstral and others have the same tensors
        objection=objection,
    )


def recognise(section: Section) -> Part | None:
    tables = ("embed_tokens.weight", "token_embd.weight")
    sizes = (tensor.shape[0] for name, tensor in section.tensors.items() if name.endswith(tables))
    if VOCABULARY_SIZE not in sizes:
        return None
    found = qwen3_parts.under_own_names(section)
    tensors = {name: tensor for name, tensor in found.items() if name.startswith(_OWN)}
    is_other = {qwen3.FIRST_BIAS, "model.layers.0.self_attn.q_norm.weight"} & tensors.keys()
    if is_other or "model.layers.0.mlp.up_proj.weight" not in tensors:
        return None
    if section.has("blk."):
        tensors = _with_pairs_moved(tensors, (HEAD // 2, 2))
    return Part(
        KIND,
        section.path,
        tensors,
        Qwen3Config(qwen3_parts.stated_rope_base(section, _ROPE_KEY, _ROPE_BASE), _EPS, HEAD),
        width=tensors[qwen3.EMBEDDINGS].shape[1],
        kind=KIND,
        title="Mistral text encoder",
    )


def _with_pairs_moved(
    tensors: Mapping[str, Parameter], head: tuple[int, int]
) -> dict[str, Parameter]:
    """Transposes the rows of each query's and key's head. In llama.cpp's files the two numbers
    that rope turns together are neighbours; in transformers' they are half a head apart."""
    moved = dict(tensors)
    for name, tensor in tensors.items():
        if name.endswith(("q_proj.weight", "k_proj.weight")) and isinstance(tensor, StoredTensor):
            order = np.arange(tensor.shape[0]).reshape(-1, *head).swapaxes(1, 2)
            moved[name] = rows_in_order(tensor, order.ravel().tolist())
    return moved


_GGUF = GgufRules(
    "llama",
    "$^",
    LLAMA_CPP,
    tensors=lambda part: _with_pairs_moved(part.tensors, (2, HEAD // 2)),
    metadata=lambda part: ConversionMetadata(
        metadata={_ROPE_KEY: part.config_as(Qwen3Config).rope_base}
    ),
)
PART_KINDS = (PartKind(name=KIND, recognise=recognise, gguf=_GGUF),)
