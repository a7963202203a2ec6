"""The matrix units of a GPU, as Dawn lists them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

Operands = Literal["f16", "f32", "i8"]

#: Real models overflow a matmul's sums in f16.
_SUMS = {"f16": "f32", "f32": "f32", "i8": "i32"}
_OPERAND_BYTES = {"f16": 2, "f32": 4, "i8": 1}
_SIDES, _DEPTHS = (8, 16), (8, 16, 32)


@dataclass(frozen=True)
class MatrixShape:
    """One subgroup multiplies [rows, depth] by [depth, columns] in one instruction."""

    operands: Operands
    rows: int
    columns: int
    depth: int
    lanes: int  # threads in the subgroup
    pinned: bool = False  # whether a kernel can ask for that many
    half_sums: bool = False  # whether it can also sum in f16

    def __str__(self) -> str:
        return f"on {self.rows}×{self.columns}×{self.depth} {self.operands}, {self.lanes} lanes"

    @property
    def sums(self) -> str:
        return _SUMS[self.operands]

    @property
    def registers(self) -> int:
        """That a thread can count on. The GPUs with matrices of eight rows have few."""
        return 256 if self.rows == 16 else 64

    @property
    def cell_bytes(self) -> int:
        """Workgroup memory is an array of cells, and every row of a matrix begins on one."""
        return min(self.depth * _OPERAND_BYTES[self.operands], 16)

    def cells(self, operands: int) -> int:
        return operands * _OPERAND_BYTES[self.operands] // self.cell_bytes

    def cells_of_sums(self, sums: int) -> int:
        return sums * 4 // self.cell_bytes


def matrix_shapes(configs: Sequence[Mapping[str, Any]], pinned: bool) -> tuple[MatrixShape, ...]:
    """The largest float shape and the largest 8-bit shape, for the fewest and the most lanes.

    Where the lanes cannot be pinned, Dawn takes the most. There are none without a float shape.
    """

    def lanes(config: Mapping[str, Any]) -> tuple[int, ...]:
        fewest, most = config["min_subgroup_size"], config["max_subgroup_size"]
        if not pinned:
            return (most,)
        # With matrices of eight rows, more lanes leave a thread too few registers.
        return (fewest, most) if config["m"] == 16 else (fewest,)

    def kind(config: Mapping[str, Any]) -> tuple[Operands, int, int, int]:
        return config["component_type"], config["m"], config["n"], config["k"]

    in_half = {kind(each) for each in configs if each["result_component_type"] == "f16"}
    usable = [
        MatrixShape(*kind(each), count, pinned, kind(each) in in_half)
        for each in configs
        for count in lanes(each)
        if _SUMS.get(each["component_type"]) == each["result_component_type"]
        and each["m"] in _SIDES
        and each["n"] in _SIDES
        and each["k"] in _DEPTHS
    ]
    usable.sort(key=lambda s: (s.operands == "f16", math.prod((s.rows, s.columns, s.depth))))
    best = {(shape.operands == "i8", shape.lanes): shape for shape in usable}
    if all(eight_bit for eight_bit, _ in best):
        return ()
    return tuple(best[key] for key in sorted(best))
