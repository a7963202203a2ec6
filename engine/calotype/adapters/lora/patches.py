"""What a network computes with in place of a weight that LoRAs change."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from threading import Lock

import numpy as np

from calotype.adapters.lora.adapters import Product
from calotype.adapters.lora.deltas import Block, factors, matrix_delta, vector_delta
from calotype.adapters.lora.matching import WeightEdit
from calotype.adapters.lora.targets import LoraTarget, Rows
from calotype.graph import ops
from calotype.graph.tensor import LowRank, Tensor, concat, variable, weight
from calotype.models.base import Part
from calotype.system.arrays import Floats
from calotype.system.tasks import check_cancelled


class Strength:
    """One number that graphs read at every run, so changing it re-plans nothing."""

    def __init__(self) -> None:
        self._value = 0.0
        self._arrays: list[Floats] = []
        self._rows: dict[int, Tensor] = {}
        self._lock = Lock()  # a forecast may be tracing while a job starts

    def row(self, width: int) -> Tensor:
        if width not in self._rows:
            self._rows[width] = _variable([(self, width)])
        return self._rows[width]

    def fill(self, array: Floats) -> None:
        """Now, and whenever it changes."""
        with self._lock:
            array.fill(self._value)
            self._arrays.append(array)

    def set(self, value: float) -> None:
        with self._lock:
            self._value = value
            for array in self._arrays:
                array.fill(value)


class LoraPatch:
    """A `graph.weights.Patch` for one part: the stored weight + Σ strength × delta.

    Every delta is taken against the stored weight, so the order of LoRAs does not matter.
    """

    def __init__(self, part: Part, loras: Iterable[tuple[Strength, Sequence[WeightEdit]]]) -> None:
        self._part = part
        self._edits: dict[str, list[tuple[Strength, WeightEdit]]] = defaultdict(list)
        self._by_rank: dict[tuple[tuple[Strength, int], ...], Tensor] = {}
        for strength, edits in loras:
            check_cancelled()
            for edit in edits:
                for name in {piece.tensor for piece in edit.target.pieces}:
                    self._edits[name].append((strength, edit))

    def __call__(self, name: str, stored: Tensor) -> Tensor:
        result = stored
        # f32 factors are kept apart, or they would double the memory of the others.
        products: dict[bool, list[tuple[Strength, Block]]] = defaultdict(list)
        for strength, edit in self._edits.get(name, ()):
            adapter, places = edit.adapter, tuple(edit.target.within(name))
            if isinstance(adapter.delta, Product) and not adapter.magnitude:
                block = Block(adapter.identity, adapter.delta, places)
                products[block.is_f32].append((strength, block))
                continue
            row = strength.row(stored.channels)
            if edit.target.columns is None:
                result += vector_delta(adapter, places, stored.channels) * row
            else:
                delta = matrix_delta(adapter, partial(self._gather, edit.target, name, stored))
                for first, piece in places:
                    result = _added(result, piece, delta.narrow(0, first, piece.count) * row)
        for blocks in products.values():
            result = self._plus_products(result, blocks)
        return result

    def _plus_products(self, matrix: Tensor, blocks: list[tuple[Strength, Block]]) -> Tensor:
        """Any number of LoRAs cost one matmul, and so no more steps to plan or to run."""
        up, down, turned = factors([block for _, block in blocks], matrix.shape)
        if len(strengths := {strength for strength, _ in blocks}) == 1:
            row = strengths.pop().row(matrix.channels)
            down, delta = down * row, ops.linear(up, turned) * row  # in the matmul's epilogue
        else:
            runs = tuple((strength, block.product.rank) for strength, block in blocks)
            if runs not in self._by_rank:
                self._by_rank[runs] = _variable(runs)
            up *= self._by_rank[runs]
            delta = ops.linear(up, turned)
        # FLUX's modulation layers are a quarter of its weights and see one row: they skip the sum.
        return replace(matrix + delta, low_rank=LowRank(matrix, up, down))

    def _gather(self, target: LoraTarget, name: str, stored: Tensor) -> Tensor:
        """The stored weight in the shape that the trainer saw."""

        def rows(piece: Rows) -> Tensor:
            whole = stored if piece.tensor == name else weight(self._part.tensors[piece.tensor])
            return whole.narrow(0, piece.start, piece.count)

        return concat([rows(piece) for piece in target.pieces], axis=0)


def _variable(runs: Sequence[tuple[Strength, int]]) -> Tensor:
    """A row that repeats each strength that many times."""
    array, start = np.empty(sum(count for _, count in runs), np.float32), 0
    for strength, count in runs:
        strength.fill(array[start : start + count])
        start += count
    return variable(array)


def _added(matrix: Tensor, piece: Rows, change: Tensor) -> Tensor:
    end = piece.start + piece.count
    before = [matrix.narrow(0, 0, piece.start)] if piece.start else []
    after = [matrix.narrow(0, end, matrix.rows - end)] if end < matrix.rows else []
    parts = [*before, matrix.narrow(0, piece.start, piece.count) + change, *after]
    return concat(parts, axis=0)
