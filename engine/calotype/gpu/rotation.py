"""The dispatches that rotate rows, and round them to 8-bit codes."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from calotype.compiler.steps import Assemble, DType, Norm, View, round_up
from calotype.gpu.shaders import Dispatch, kernel

_THREADS = 256
_NUMBERS_A_THREAD, _BYTES_A_THREAD = 64, 64  # the bytes are of workgroup memory
_ROUNDING_THREADS = (96, 128, 160, 192, 256)


def widest_row(most_threads: int, workgroup_bytes: int) -> int:
    """That a device can round."""
    threads = min(most_threads, workgroup_bytes // _BYTES_A_THREAD)
    return threads // 32 * 32 * _NUMBERS_A_THREAD


def pinned(dispatch: Dispatch, lanes: int) -> Dispatch:
    """A thread holds so many numbers that Intel's GPUs need their fewest lanes for it."""
    if dispatch.kernel.template != "rotate":
        return dispatch
    return replace(dispatch, kernel=dispatch.kernel.with_options(pinned=lanes))


def rounded(step: Assemble) -> Iterator[Dispatch]:
    """A row has one scale, so parts that stand side by side are taken together."""
    edges = sorted({step.output.rows, *(part.row for part in step.parts)})
    for start, stop in pairwise(edges):
        across = [
            view.take_rows(start - row, stop - row)
            for view, row, _ in step.parts
            if row <= start < row + view.rows
        ]
        out = step.output.whole().take_rows(start, stop)
        yield rotate(out, across[0], step.rotation, *across[1:])


def rounded_norm(step: Norm) -> Dispatch:
    return rotate(step.output.whole(), step.x, step.rotation, norm=step)


def rotate(
    out: View,
    part: View,
    rotation: int,
    rest: View | None = None,
    *,
    added: View | None = None,
    norm: Norm | None = None,
) -> Dispatch:
    """R is its own inverse: what is stored rotated is either wanted so, or turned back."""
    encoding, rounds = part.value.encoding, out.value.dtype is DType.I8
    turn = 0 if rotation == encoding.rotation else rotation or encoding.rotation
    lanes = -(-out.columns // _NUMBERS_A_THREAD)
    threads, groups = _THREADS, -(-out.rows * lanes // _THREADS)
    if rounds:  # whole rows, in the workgroup that leaves the fewest threads idle
        enough = [n for n in _ROUNDING_THREADS if n >= lanes] or [round_up(lanes, 32)]
        threads = min(enough, key=lambda n: n % lanes / n)
        groups = -(-out.rows // (threads // lanes))
    numbers: dict[str, int | float] = {"rows": out.rows, "rotation": turn}
    operands: dict[str, View | None] = {"w": part}
    if rest or added:
        operands["x"] = rest or added
    if norm:
        operands |= {"gate": norm.epilogue.gate, "residual": norm.epilogue.residual}
        numbers |= {"eps": float(norm.eps), "centre": float(norm.centre)}
    variant = kernel(
        "rotate",
        encoding=encoding.for_kernels,
        threads=threads,
        rounded=rounds,
        keeps_codes=rounds and not turn,
        joined=rest is not None,
        added=added is not None,
        normed=norm is not None,
    )
    return Dispatch(variant, groups, out, operands, numbers, codes=("out",) * rounds)
