"""Feeds prompts to Qwen3, Qwen3-VL or Mistral, in the way that a family was trained with."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from calotype.graph.tensor import Graph, placeholder
from calotype.graph.weights import Patch, Weights
from calotype.models.base import Conditioning, Part, Run, TextStage
from calotype.models.text.flow_text import hiding, look_up, padded_length, text_key
from calotype.models.text.qwen3_parts import Qwen3Config, depths_in, head_width
from calotype.models.text.qwen_tokenizer import PAD, tokenize
from calotype.networks import qwen3
from calotype.networks.positions import Rotary, grid, rotary_tables
from calotype.prompts import plain_text
from calotype.request.conventions import OWN, Conventions
from calotype.system.arrays import Floats

_LENGTH_STEP = 128
_KEPT_GRAPHS = 8


@dataclass(frozen=True)
class Padding:
    """Padding that is part of the encoding. Inside the encoder it sees only the prompt."""

    least: int
    step: int
    position: int | None = None  # of every pad, where they do not count on from the prompt
    is_spare: bool = False  # the step only saves graphs, and the model was not trained on it


@dataclass(frozen=True)
class Qwen3EncoderConfig:
    """What a family takes from the encoder."""

    depths: tuple[int, ...]  # the states after so many of the published layers, side by side
    template: Callable[[str], tuple[int, ...]]
    dropped: int = 0  # tokens at the start, which belong to the template
    normed: bool = False  # by the final norm
    padding: Padding | None = None
    # Where the encoder is not a Qwen:
    tokenize: Callable[[str], list[int]] = tokenize
    pad: int = PAD


class Qwen3Encoder:
    """Without padding an encoding is as long as its prompt, within the stage's length."""

    def __init__(self, part: Part, patch: Patch | None, config: Qwen3EncoderConfig) -> None:
        self._part = part
        self._weights = Weights(part.tensors, patch)
        self._config = config
        self._depths = depths_in(part, config.depths)
        self._rope_base = part.config_as(Qwen3Config).rope_base
        self.graph = functools.lru_cache(_KEPT_GRAPHS)(self._trace)

    def stage(self, prompts: tuple[str, ...], like: Conventions = OWN) -> TextStage:
        texts = [plain_text(prompt, like) for prompt in prompts]
        counts = tuple(len(self._config.tokenize(text)) for text in texts)
        return self.stage_of(tuple(map(self._config.template, texts)), counts, like)

    def stage_of(
        self, tokens: tuple[tuple[int, ...], ...], counts: tuple[int, ...], like: Conventions
    ) -> TextStage:
        config, padding = self._config, self._config.padding
        if like.pads_empty:
            tokens = tuple(ids or (config.pad,) for ids in tokens)
        if padding:
            step = 1 if like.exact_padding and padding.is_spare else padding.step
            lengths = tuple(padded_length(len(ids), padding.least, step) for ids in tokens)
        else:  # padding has no effect, so one graph serves every prompt
            longest = padded_length(max(map(len, tokens)), _LENGTH_STEP, _LENGTH_STEP)
            lengths = (longest,) * len(tokens)
        graphs = {length: self.graph(length) for length in lengths}

        def encode(run: Run) -> Conditioning:
            encoded = {}
            for index, (ids, length) in enumerate(zip(tokens, lengths, strict=True)):
                states = run(graphs[length], self._inputs(ids, length))["text"]
                end = length if padding else len(ids)
                encoded[text_key(index)] = states[:, config.dropped : end]
            return encoded

        key = (self._part.identity, self._weights.patch, self._rope_base, config, tokens, lengths)
        return TextStage(tuple(graphs.values()), counts, lengths, key, encode)

    def _inputs(self, ids: Sequence[int], length: int) -> dict[str, Floats]:
        padding, positions = self._config.padding, grid(range(length))
        if padding and padding.position is not None:
            positions[len(ids) :] = padding.position
        table = self._weights.stored(qwen3.EMBEDDINGS)
        inputs = rotary_tables(
            positions, [head_width(self._part)], self._rope_base, interleaved=False
        )
        inputs["tokens"] = look_up(table, ids, length, self._config.pad)
        if padding:
            inputs["key_bias"] = hiding(len(ids), length)
        return inputs

    def _trace(self, length: int) -> Graph:
        with self._part.reporting_file_errors():
            tokens = placeholder("tokens", (1, length, self._part.width))
            rotary = Rotary.inputs(length, head_width(self._part), interleaved=False)
            key_bias = placeholder("key_bias", (length,)) if self._config.padding else None
            states = qwen3.qwen3(
                self._weights,
                tokens,
                rotary,
                key_bias,
                self._depths,
                eps=self._part.config_as(Qwen3Config).eps,
            )
            if self._config.normed:
                states = qwen3.final_norm(self._weights, states)
            return Graph(self._part.role, {"text": states})
