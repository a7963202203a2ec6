"""Qwen3 as FLUX.2 klein and Z-Image use it: the prompt is a user's turn in a chat."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from calotype.arrays import Floats
from calotype.graph.tensor import Graph, placeholder
from calotype.graph.weights import Patch, Weights
from calotype.models import flow_names, settings
from calotype.models.base import Conditioning, Part, Run, TextStage
from calotype.models.family import Need, Unsupported
from calotype.models.sections import Section
from calotype.models.text.flow_text import hiding, look_up, padded_length, text_key
from calotype.models.text.qwen3_tokenizer import tokenize
from calotype.networks import qwen3
from calotype.networks.positions import Rotary, grid, rotary_tables
from calotype.prompts import plain_text

PAD, TURN_START, TURN_END, THOUGHT_START, THOUGHT_END = 151643, 151644, 151645, 151667, 151668
_ROPE_BASE = 1e6
_LENGTH_STEP = 128
_SIZES = {1024: "Qwen3-0.6B", 2048: "Qwen3-1.7B", 2560: "Qwen3-4B", 4096: "Qwen3-8B"}


def recognise(section: Section) -> Part | None:
    sees = any(map(section.has, ("visual.", "model.visual.", "model.language_model.")))
    if sees or section.metadata.get("general.architecture") in ("qwen2vl", "qwen3vl"):
        advice = "FLUX.2 klein and Z-Image need the plain Qwen3."
        raise Unsupported(section.path, "a vision-language model such as Qwen3-VL", advice)
    tensors = flow_names.canonical(flow_names.QWEN3_LLAMA_CPP, section.tensors)
    if "embed_tokens.weight" in tensors:  # saved without its language-model head
        tensors = {f"model.{name}": tensor for name, tensor in tensors.items()}
    if not {qwen3.EMBEDDINGS, "model.layers.0.self_attn.q_norm.weight"} <= tensors.keys():
        return None
    tokens, width = tensors[qwen3.EMBEDDINGS].shape
    if not THOUGHT_END < tokens <= 152_064:  # Gemma 3 and others use the same names
        return None
    stated = {**section.metadata, **section.config, **(section.config.get("rope_parameters") or {})}
    key = "rope_theta" if "rope_theta" in stated else "qwen3.rope.freq_base"
    config = {"rope_base": settings.positive(section.path, stated, key, _ROPE_BASE)}
    encoder = {name: tensor for name, tensor in tensors.items() if name.startswith("model.")}
    variant = _SIZES.get(width, "Qwen3")
    return Part("qwen3", section.path, encoder, config, variant=variant, width=width)


def need(width: int) -> Need:
    name = _SIZES.get(width, f"{width}-wide Qwen3")
    # Later releases have the same shapes, but the denoisers were trained with the first.
    later = ("instruct", "thinking", "2507", "base", "embedding")
    return Need(
        "qwen3",
        f"the {name} text encoder",
        width,
        rank=lambda file: int(not any(word in file for word in later)),
    )


def chat(prompt: str, *, empty_thought: bool) -> tuple[int, ...]:
    ids = [TURN_START, *tokenize(f"user\n{prompt}"), TURN_END, *tokenize("\n")]
    ids += [TURN_START, *tokenize("assistant\n")]
    if empty_thought:
        ids += [THOUGHT_START, *tokenize("\n\n"), THOUGHT_END, *tokenize("\n\n")]
    return tuple(ids)


class Qwen3Encoder:
    """Encodes to the hidden states after `depths` layers.

    With a `padded` length the encodings include their padding, which sees only the prompt.
    """

    def __init__(
        self,
        part: Part,
        patch: Patch | None,
        depths: tuple[int, ...],
        *,
        padded: int = 0,
        empty_thought: bool = False,
    ) -> None:
        self._part = part
        self._weights = Weights(part.tensors, patch)
        self._depths = depths
        self._padded = padded
        self._empty_thought = empty_thought
        self.graph = functools.lru_cache(maxsize=8)(self._trace)

    def stage(self, prompts: tuple[str, ...]) -> TextStage:
        texts = [plain_text(prompt) for prompt in prompts]
        tokens = tuple(chat(text, empty_thought=self._empty_thought) for text in texts)
        lengths = tuple(padded_length(len(ids), self._padded, _LENGTH_STEP) for ids in tokens)
        if not self._padded:  # padding has no effect, so one graph serves every prompt
            lengths = (max(lengths),) * len(lengths)
        graphs = {length: self.graph(length) for length in lengths}

        def encode(run: Run) -> Conditioning:
            encoded = {}
            for index, (ids, length) in enumerate(zip(tokens, lengths, strict=True)):
                states = run(graphs[length], self._inputs(ids, length))["text"]
                encoded[text_key(index)] = states if self._padded else states[:, : len(ids)]
            return encoded

        counts = tuple(len(tokenize(text)) for text in texts)
        key = (self._part.identity, self._weights.patch, self._depths, tokens, lengths)
        return TextStage(tuple(graphs.values()), counts, lengths, key, encode)

    def _inputs(self, ids: Sequence[int], length: int) -> dict[str, Floats]:
        width, base = qwen3.head_width(self._weights), self._part.config["rope_base"]
        inputs = rotary_tables(grid(range(length)), [width], base, interleaved=False)
        inputs["tokens"] = look_up(self._weights.stored(qwen3.EMBEDDINGS), ids, length, PAD)
        if self._padded:
            inputs["key_bias"] = hiding(len(ids), length)
        return inputs

    def _trace(self, length: int) -> Graph:
        with self._part.blamed():
            tokens = placeholder("tokens", (1, length, self._part.width))
            rotary = Rotary.inputs(length, qwen3.head_width(self._weights), interleaved=False)
            key_bias = placeholder("key_bias", (length,)) if self._padded else None
            states = qwen3.qwen3(self._weights, tokens, rotary, key_bias, self._depths)
            return Graph("qwen3", {"text": states})


def layer_count(part: Part) -> int:
    return len(Weights(part.tensors).numbered("model.layers"))
