"""A text encoder run as the language model that it is: it reads a chat, and then writes on."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from calotype.graph.tensor import OCTET, Graph, Tensor, placeholder
from calotype.graph.weights import Weights
from calotype.images.pixels import Size
from calotype.models.base import Part, Run
from calotype.models.text import qwen3_parts
from calotype.models.text.flow_text import padded_length
from calotype.models.text.qwen_tokenizer import Runs
from calotype.models.text.qwen_tower import Tower
from calotype.models.text.qwen_vl_encoder import (
    angle_tables,
    counting,
    interleaved,
    sequence_inputs,
)
from calotype.networks import qwen3
from calotype.networks.host import token_vectors
from calotype.networks.positions import Rotary
from calotype.system.arrays import Bytes, Floats

_LENGTH_STEP = 128
_KEPT_GRAPHS = 4


class LanguageModel:
    """It takes no LoRA: one made for pictures would garble its words."""

    def __init__(self, part: Part, tower: Part | None = None) -> None:
        self.part = part
        self.tower = tower and Tower(part.kind, tower, None)
        self.reader = functools.lru_cache(_KEPT_GRAPHS)(self._trace_reader)
        self.writer = functools.lru_cache(_KEPT_GRAPHS)(self._trace_writer)
        self._weights = Weights(part.tensors)
        self._layers = qwen3_parts.layer_count(part)
        self._eps = part.config_as(qwen3_parts.Qwen3Config).eps

    def _trace_reader(self, length: int, early_outputs: int) -> Graph:
        shape = 1, length, self.part.width
        cache: list[Tensor] = []
        with self.part.reporting_file_errors():
            rotary = Rotary.inputs(length, qwen3_parts.head_width(self.part), interleaved=False)
            added = [placeholder(f"added.{number}", shape) for number in range(early_outputs)]
            x, depths = placeholder("tokens", shape), [self._layers]
            qwen3.qwen3(self._weights, x, rotary, None, depths, added, eps=self._eps, cache=cache)
        return Graph("reader", {f"cache.{number}": rows for number, rows in enumerate(cache)})

    def _trace_writer(self, capacity: int) -> Graph:
        with self.part.reporting_file_errors():
            shape = capacity, 2 * self._weights.shape("model.layers.0.self_attn.k_proj.weight")[0]
            caches = [placeholder(f"cache.{n}", shape, fixed=True) for n in range(self._layers)]
            token = placeholder("token", (1, self.part.width))
            place = placeholder("place", (1, 2 * qwen3_parts.head_width(self.part) + OCTET))
            logits = qwen3.next_logits(self._weights, token, place, caches, self._eps)
        return Graph("writer", {"logits": logits})


@dataclass(frozen=True)
class KeyValueCache:
    """The host's copy, which has the chat but for its last token. The device's gains the rest."""

    layers: dict[str, Floats]
    places: Floats  # the writer's input for that last token, and for each after it


class Chat:
    """The graphs for one chat and an answer of at most `most` tokens."""

    def __init__(self, model: LanguageModel, runs: Runs, sizes: Sequence[Size], most: int) -> None:
        """`sizes` are those of the pictures between the runs of tokens."""
        self._model, tower = model, model.tower if sizes else None
        grids = list(map(tower.tokens, sizes)) if tower else []
        self.ids, self._positions = interleaved(runs, grids)
        self._length = padded_length(len(self.ids) - 1, _LENGTH_STEP, _LENGTH_STEP)
        self.most = most
        self._reader = model.reader(self._length, tower.early_outputs if tower else 0)
        self.readers = (*dict.fromkeys(map(tower.graph, sizes) if tower else ()), self._reader)
        self.writer = model.writer(self._length + most)

    def read(self, run: Run, pictures: Sequence[Bytes] = ()) -> KeyValueCache:
        part, tower, count = self._model.part, self._model.tower, len(self.ids) - 1
        seen = [tower.encode(run, pixels) for pixels in pictures] if tower else []
        inputs = sequence_inputs(part, self.ids[:-1], self._positions[:-1], seen, self._length)
        layers = {}
        for name, rows in run(self._reader, inputs).items():
            layers[name] = np.zeros((self._length + self.most, rows.shape[-1]), np.float32)
            layers[name][:count] = rows[0, :count]
        angles = angle_tables(part, counting(int(self._positions[-1, 0]), self.most))
        earlier = np.arange(count, count + self.most, dtype=np.float32)[:, None].repeat(OCTET, 1)
        return KeyValueCache(layers, np.hstack([angles["cos"], angles["sin"], earlier]))

    def logits(self, run: Run, cache: KeyValueCache, answer: Sequence[int]) -> Floats:
        """Of the token after `answer`. The device must have been through each shorter answer."""
        last = answer[-1] if answer else self.ids[-1]
        token = token_vectors(self._model.part.tensors[qwen3.EMBEDDINGS], [last])
        inputs = cache.layers | {"token": token, "place": cache.places[None, len(answer)]}
        logits: Floats = run(self.writer, inputs)["logits"][0]
        return logits
