"""What a network computes with in place of a weight that LoRAs change."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from threading import Lock

import numpy as np

from calotype.adapters.lora.adapters import Product
from calotype.adapters.lora.deltas import Block, low_rank, matrix_delta, vector_delta
from calotype.adapters.lora.matching import Edit
from calotype.adapters.lora.targets import Rows, Target
from calotype.arrays import Floats
from calotype.graph import ops
from calotype.graph.tensor import Tensor, concat, variable, weight
from calotype.models.base import Part


class Strength:
    """One number that graphs read at every run, so changing it re-plans nothing."""

    def __init__(self) -> None:
        self._value = 0.0
        self._rows: dict[int, tuple[Floats, Tensor]] = {}
        self._lock = Lock()  # a forecast may be tracing while a job starts

    def row(self, width: int) -> Tensor:
        with self._lock:
            if width not in self._rows:
                array = np.full(width, self._value, np.float32)
                self._rows[width] = array, variable(array)
            return self._rows[width][1]

    def set(self, value: float) -> None:
        with self._lock:
            self._value = value
            for array, _ in self._rows.values():
                array.fill(value)


class LoraPatch:
    """A `graph.weights.Patch` for one part: the stored weight + Σ strength × delta.

    Every delta is taken against the stored weight, so the order of LoRAs does not matter.
    """

    def __init__(self, part: Part, loras: Iterable[tuple[Strength, Sequence[Edit]]]) -> None:
        self._part = part
        self._edits: dict[str, dict[Strength, list[Edit]]] = defaultdict(lambda: defaultdict(list))
        for strength, edits in loras:
            for edit in edits:
                for name in {piece.tensor for piece in edit.target.pieces}:
                    self._edits[name][strength].append(edit)

    def __call__(self, name: str, stored: Tensor) -> Tensor:
        result = stored
        for strength, edits in self._edits.get(name, {}).items():
            row = strength.row(stored.channels)
            blocks = {}
            for edit in edits:
                adapter, places = edit.adapter, tuple(edit.target.within(name))
                if edit.target.columns is None:
                    result += vector_delta(adapter, places, stored.channels) * row
                elif isinstance(adapter.delta, Product) and not adapter.magnitude:
                    blocks[adapter.identity, places] = Block(adapter.delta, places)
                else:
                    delta = matrix_delta(adapter, partial(self._gather, edit.target, name, stored))
                    for first, piece in places:
                        result = _added(result, piece, delta.narrow(0, first, piece.count) * row)
            if blocks:
                identity = tuple(blocks), stored.shape
                result = _plus(result, low_rank(identity, list(blocks.values()), stored.shape), row)
        return result

    def _gather(self, target: Target, name: str, stored: Tensor) -> Tensor:
        """The stored weight in the shape that the trainer saw."""

        def rows(piece: Rows) -> Tensor:
            whole = stored if piece.tensor == name else weight(self._part.tensors[piece.tensor])
            return whole.narrow(0, piece.start, piece.count)

        return concat([rows(piece) for piece in target.pieces], axis=0)


def _plus(matrix: Tensor, delta: Tensor, strength: Tensor) -> Tensor:
    """FLUX's modulation layers are a quarter of its weights and see one row: they skip the sum."""
    return replace(
        matrix + delta * strength,
        shortcut=lambda x: ops.linear(x, matrix) + ops.linear(x * strength, delta),
    )


def _added(matrix: Tensor, piece: Rows, change: Tensor) -> Tensor:
    end = piece.start + piece.count
    before = [matrix.narrow(0, 0, piece.start)] if piece.start else []
    after = [matrix.narrow(0, end, matrix.rows - end)] if end < matrix.rows else []
    parts = [*before, matrix.narrow(0, piece.start, piece.count) + change, *after]
    return concat(parts, axis=0)
