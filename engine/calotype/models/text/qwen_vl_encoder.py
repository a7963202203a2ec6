"""Feeds prompts, and the pictures that they speak of, to Qwen3-VL or Qwen2.5-VL."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from calotype.errors import InputError, Remedy
from calotype.graph.tensor import Graph, placeholder
from calotype.graph.weights import Patch, Weights
from calotype.images.pixels import Size
from calotype.models.base import Conditioning, Part, ReferencePicture, Role, Run, TextStage
from calotype.models.text import qwen3_parts, qwen_tower
from calotype.models.text.flow_text import extended, look_up, padded_length, text_key
from calotype.models.text.qwen_tokenizer import PICTURE, Runs, chat_runs, tokenize
from calotype.networks import qwen3
from calotype.networks.positions import Rotary, grid
from calotype.prompts import plain_text
from calotype.request.conventions import OWN, Conventions
from calotype.system.arrays import Floats

_LENGTH_STEP = 128
_KEPT_GRAPHS = 8


@dataclass(frozen=True, kw_only=True)
class QwenVlEncoderConfig:
    """What a family shows the encoder, and takes from its last layer."""

    system: str
    dropped: int  # tokens at the start
    label: Callable[[int], str]  # what stands before the picture of that number
    normed: bool  # by the final norm
    keeps_pictures: bool  # their tokens are part of the encoding
    empty: str = ""  # in place of an empty prompt

    def runs(self, prompt: str, pictures: int) -> Runs:
        labels = map(self.label, range(1, pictures + 1))
        return chat_runs(self.system, [*labels, prompt or self.empty])


def counting(start: int, count: int) -> Floats:
    """The positions of text: the same on all three axes."""
    return np.repeat(grid(range(start, start + count)), 3, axis=1)


class QwenVlEncoder:
    """An encoding is as long as its prompt, within the stage's length."""

    def __init__(
        self,
        kind: str,
        parts: Mapping[Role, Part],
        patches: Mapping[Role, Patch],
        config: QwenVlEncoderConfig,
    ) -> None:
        self._part, self._config = parts[kind], config
        self._weights = Weights(self._part.tensors, patches.get(kind))
        self._holder = parts.get(qwen_tower.role(kind), self._part)
        self._holders_patch = patches.get(self._holder.role)
        self._rope_base = self._part.config_as(qwen3_parts.Qwen3Config).rope_base
        self._graph = functools.lru_cache(_KEPT_GRAPHS)(self._trace)

    def stage(
        self,
        prompts: tuple[str, ...],
        shown: Sequence[tuple[ReferencePicture, Size]],
        like: Conventions = OWN,
    ) -> TextStage:
        """Each picture comes with the size to look at it in."""
        config, texts = self._config, [plain_text(prompt, like) for prompt in prompts]
        tokens = tuple(config.runs(text, len(shown)) for text in texts)
        grids = tuple(self._tower.tokens(size) for _, size in shown)
        longest = max(sum(map(len, runs)) for runs in tokens)
        of_text = padded_length(longest, _LENGTH_STEP, _LENGTH_STEP)
        length = of_text + sum(rows * columns for rows, columns in grids)
        towers = dict.fromkeys(self._tower.graph(size) for _, size in shown)
        graph = self._graph(length, self._tower.early_outputs if shown else 0)

        def encode(run: Run) -> Conditioning:
            seen = [self._tower.encode(run, each.on_white(size)) for each, size in shown]
            encoded = {}
            for index, runs in enumerate(tokens):
                ids, positions = interleaved(runs, grids)
                inputs = sequence_inputs(self._part, ids, positions, seen, length)
                states = run(graph, inputs)["text"]
                kept = np.flatnonzero(config.keeps_pictures | (np.array(ids) != PICTURE))
                encoded[text_key(index)] = states[:, kept[config.dropped :]]
            return encoded

        counts = tuple(len(tokenize(text)) for text in texts)
        lengths = (length if config.keeps_pictures else of_text,) * len(prompts)
        files = self._part.identity, self._holder.identity, self._weights.patch, self._rope_base
        key = files, config, tokens, tuple(size for _, size in shown)
        return TextStage((*towers, graph), counts, lengths, key, encode)

    @functools.cached_property
    def _tower(self) -> qwen_tower.Tower:
        part = self._part
        if not qwen_tower.holds_tower(self._holder):
            raise InputError(
                f"To edit pictures, {part.path.name} also needs "
                f"{qwen_tower.need(part.kind, part.width).description}. ",
                Remedy.GIVE_PART,
                file=part.path,
            )
        return qwen_tower.Tower(part.kind, self._holder, self._holders_patch)

    def _trace(self, length: int, early_outputs: int) -> Graph:
        w, shape = self._weights, (1, length, self._part.width)
        with self._part.reporting_file_errors():
            rotary = Rotary.inputs(length, qwen3.head_width(w), interleaved=False)
            added = [placeholder(f"added.{number}", shape) for number in range(early_outputs)]
            depths = [qwen3_parts.layer_count(self._part)]
            states = qwen3.qwen3(w, placeholder("tokens", shape), rotary, None, depths, added)
            states = qwen3.final_norm(w, states) if self._config.normed else states
            return Graph(self._part.role, {"text": states})


def sequence_inputs(
    part: Part, ids: Sequence[int], positions: Floats, seen: Sequence[Floats], length: int
) -> dict[str, Floats]:
    """`seen` is what the tower made of each picture. Padding comes last, so it has no effect."""
    inputs = angle_tables(part, extended(positions, length))
    inputs["tokens"] = look_up(part.tensors[qwen3.EMBEDDINGS], ids, length, ids[-1])
    if seen:
        places = np.flatnonzero(np.array(ids) == PICTURE)
        inputs["tokens"][0, places], *early = np.concatenate(seen, axis=1)
        for number, tokens in enumerate(early):
            inputs[f"added.{number}"] = np.zeros_like(inputs["tokens"])
            inputs[f"added.{number}"][0, places] = tokens
    return inputs


def angle_tables(part: Part, positions: Floats) -> dict[str, Floats]:
    """Each frequency follows one axis. Of 64, Qwen3-VL deals the first 60 out in turn, and
    Qwen2.5-VL gives them 16, 24 and 24 in a row."""
    count = qwen3_parts.head_width(part) // 2
    numbers = np.arange(count)
    if part.kind == qwen3_parts.VL:
        axes = numbers % 3 * (numbers < 3 * (count * 20 // 64))
    else:
        axes = np.digitize(numbers, (count * 16 // 64, count * 40 // 64))
    base = part.config_as(qwen3_parts.Qwen3Config).rope_base
    angles = np.tile(positions[:, axes] * base ** (-numbers / count), 2)
    return {"cos": np.cos(angles).astype("f4"), "sin": np.sin(angles).astype("f4")}


def interleaved(runs: Runs, grids: Sequence[tuple[int, int]]) -> tuple[list[int], Floats]:
    """All tokens, with the pictures' places, and the three-axis position of each."""
    ids, positions = list(runs[0]), [counting(0, len(runs[0]))]
    for run, (rows, columns) in zip(runs[1:], grids, strict=True):
        start = int(positions[-1].max()) + 1
        ids += [*[PICTURE] * (rows * columns), *run]
        positions.append(grid(0, range(rows), range(columns)) + np.float32(start))
        positions.append(counting(start + max(rows, columns), len(run)))
    return ids, np.concatenate(positions)
