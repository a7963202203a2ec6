"""Runs layouts in numpy, reading weights straight from their files."""

import sys
from collections.abc import Collection, Mapping
from functools import partial

import numpy as np

from calotype.compiler.executor import Arrays, Ledger, OutOfMemory, Prologue, Stop, check, fed
from calotype.compiler.layout import MemoryLayout, Target
from calotype.compiler.placement import Place
from calotype.compiler.planner import StagePlan
from calotype.compiler.schedule import Load, Store
from calotype.compiler.shards import Shard
from calotype.compiler.steps import Assemble, Matmul, Step, Value, View
from calotype.cpu import workers
from calotype.cpu.kernels import KERNELS, assemble_from
from calotype.cpu.matmul import few_rows
from calotype.system.arrays import Floats

_CACHE_LINE = 64


def aligned(nbytes: int) -> Floats:
    raw = np.empty(nbytes + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + nbytes].view(np.float32)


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

    def run(self, inputs: Arrays, results: Arrays, stop: Stop, spread: workers.Spread) -> None:
        start = self.layout.schedule.body if self.prologue.is_current(inputs) else 0
        self.prologue.forget()
        parked: dict[Value, Floats] = {}
        last_use = {live.value: live.last for live in self.layout.schedule.ranges}
        for position, (instruction, where) in enumerate(self.layout.walk()):
            if position < start:
                continue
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
                for view in instruction.operands:
                    if last_use.get(view.value) == position:
                        parked.pop(view.value, None)
        self.prologue.remember(inputs)

    def _compute(self, step: Step, where: Mapping[Value, Place], spread: workers.Spread) -> None:
        out = self._matrix(step.output, where)
        if isinstance(step, Matmul) and step.few_rows and step.weight.value.stored:
            others = step.x, *step.epilogue.operands
            operands = {view: self._read(view, where, spread) for view in others}
            spread(few_rows(step, operands, out, partial(_rows, step.weight)))
        elif isinstance(step, Assemble) and all(view.value.stored for view in step.operands):
            spread(assemble_from(step, _rows, out))
        else:
            operands = {view: self._read(view, where, spread) for view in step.operands}
            spread(KERNELS[type(step)](step, operands, out) or ())

    def _matrix(self, value: Value, where: Mapping[Value, Place]) -> Floats:
        buffer, offset = where[value]
        flat = self.buffers[buffer][offset // 4 :][: value.rows * value.columns]
        return flat.reshape(value.rows, value.columns)

    def _read(self, view: View, where: Mapping[Value, Place], spread: workers.Spread) -> Floats:
        if view.value.stored:
            return _decoded(view, spread)
        rows = self._matrix(view.value, where)[view.row : view.row + view.rows]
        return rows[:, view.column : view.column + view.columns]


def _rows(view: View, rows: slice) -> Floats:
    """Of a stored weight."""
    stored, columns = view.value.stored, view.value.columns
    assert stored is not None
    first, last = ((view.row + row) * columns for row in (rows.start, rows.stop))
    return stored.values(first, last).reshape(-1, columns)[:, view.column :][:, : view.columns]


def _decoded(view: View, spread: workers.Spread) -> Floats:
    if view.rows * view.value.columns <= workers.BLOCK:
        return _rows(view, slice(0, view.rows))
    values = np.empty((view.rows, view.columns), np.float32)
    spread(workers.by_rows(lambda rows: np.copyto(values[rows], _rows(view, rows)), *values.shape))
    return values
