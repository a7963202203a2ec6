"""Runs layouts in numpy, reading weights straight from their files."""

import sys
from collections.abc import Collection, Mapping
from itertools import islice

import numpy as np

from calotype.compiler.executor import Arrays, Ledger, OutOfMemory, Prologue, Stop, check, fed
from calotype.compiler.layout import MemoryLayout, Target
from calotype.compiler.placement import Place
from calotype.compiler.planner import StagePlan
from calotype.compiler.schedule import Load, Store
from calotype.compiler.shards import Shard
from calotype.compiler.steps import Step, Value, View
from calotype.cpu import workers
from calotype.cpu.kernels import KERNELS, read_by_rows, shares_scratch
from calotype.cpu.operands import Operands, copy
from calotype.cpu.workers import Piece, aligned
from calotype.system.arrays import Floats


class CpuExecutor:
    resident: Collection[Shard] = ()

    def __init__(self, max_buffer: int | None = None) -> None:
        self.target = Target(half=False, max_buffer=max_buffer or sys.maxsize, holds_weights=False)
        self.ledger = Ledger()
        self._programs: dict[MemoryLayout, _Program] = {}

    def enter(self, stage: StagePlan, evict: Collection[Shard], stop: Stop) -> None:
        self.unload(evict)
        for layout in stage.layouts:
            try:
                self._programs[layout] = program = _Program(layout)
            except MemoryError as error:
                raise OutOfMemory("There is not enough free RAM.") from error
            self.ledger.add("working", program.nbytes)

    def run(self, layout: MemoryLayout, inputs: Arrays, results: Arrays, stop: Stop) -> None:
        # The job reports results that are not finite.
        with np.errstate(all="ignore"), workers.spreading(stop) as spread:
            self._programs[layout].run(inputs, results, stop, spread)

    def start_job(self) -> None:
        for program in self._programs.values():
            program.prologue.forget()

    def unload(self, evict: Collection[Shard]) -> None:
        while self._programs:
            self.ledger.remove("working", self._programs.popitem()[1].nbytes)

    def close(self) -> None:
        self.unload(())


class _Program:
    def __init__(self, layout: MemoryLayout) -> None:
        self.layout = layout
        self.prologue = Prologue(layout)
        self.buffers = [aligned(size) for size in layout.buffers]
        self.nbytes = sum(buffer.nbytes for buffer in self.buffers)
        self._pieces: dict[Step, list[Piece]] = {}  # those that hold no memory of their own
        self._vectors: dict[View, Floats] = {}
        self._last_use = {live.value: live.last for live in layout.schedule.ranges}

    def run(self, inputs: Arrays, results: Arrays, stop: Stop, spread: workers.Spread) -> None:
        start = self.layout.schedule.body if self.prologue.is_current(inputs) else 0
        self.prologue.forget()
        parked: dict[Value, Floats] = {}
        for position, (instruction, where) in islice(enumerate(self.layout.walk()), start, None):
            check(stop)
            if isinstance(instruction, Load):
                value = instruction.value
                source = fed(value, inputs) if value.feed else parked[value]
                self._matrix(value, where)[:] = source
            elif isinstance(instruction, Store):
                matrix = self._matrix(instruction.value, where)
                if result := instruction.result:
                    results[result.name][result.first_row :][: len(matrix)] = matrix
                else:
                    parked[instruction.value] = matrix.copy()
            else:
                self._compute(instruction, where, spread)
                for view in instruction.operands if parked else ():
                    if self._last_use.get(view.value) == position:
                        parked.pop(view.value, None)
        self.prologue.remember(inputs)

    def _compute(self, step: Step, where: Mapping[Value, Place], spread: workers.Spread) -> None:
        if step in self._pieces:
            spread(self._pieces[step])
            return
        operands, is_lasting, by_rows = Operands(), not shares_scratch(step), read_by_rows(step)
        for view in step.operands:
            if not view.value.stored:
                rows = self._matrix(view.value, where)[view.row : view.row + view.rows]
                operands[view] = rows[:, view.column : view.column + view.columns]
            elif view.rows == 1:
                if view not in self._vectors:
                    self._vectors[view] = _decoded(view, spread)
                operands[view] = self._vectors[view]
            elif view not in by_rows:
                operands[view], is_lasting = _decoded(view, spread), False
        pieces = KERNELS[type(step)](step, operands, self._matrix(step.output, where))
        if is_lasting:
            pieces = self._pieces[step] = list(pieces)
        spread(pieces)

    def _matrix(self, value: Value, where: Mapping[Value, Place]) -> Floats:
        buffer, offset = where[value]
        return np.ndarray((value.rows, value.columns), np.float32, self.buffers[buffer], offset)


def _decoded(view: View, spread: workers.Spread) -> Floats:
    values = np.empty((view.rows, view.columns), np.float32)

    def decode(rows: slice) -> None:
        copy(Operands().rows(view, rows), values[rows])

    spread(workers.by_rows(decode, *values.shape))
    return values
