"""The dispatches that rotate rows, and round them to 8-bit codes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise

from calotype.compiler.steps import Assemble, DType, Norm, TwoNorms, View, round_up
from calotype.gpu.shaders import Dispatch, kernel

_THREADS = 256
_TEAM, _NUMBERS_A_TEAM = 8, 256
_BYTES_A_THREAD = 18  # of workgroup memory
_MOST_SUBGROUPS = 64  # of a workgroup whose lanes are pinned, on Intel's GPUs


def widest_row(most_threads: int, workgroup_bytes: int) -> int:
    """That a device can round."""
    threads = min(most_threads, workgroup_bytes // _BYTES_A_THREAD)
    return threads // 32 * 32 // _TEAM * _NUMBERS_A_TEAM


def for_device(dispatch: Dispatch, *, shuffles: bool, fewest_lanes: int = 0) -> Dispatch:
    """With `shuffles`, threads trade numbers within subgroups, which matrix units imply.

    A thread holds so many numbers that Intel's GPUs need few lanes for it.
    """
    if dispatch.kernel.template != "rotate":
        return dispatch
    threads = dict(dispatch.kernel.options)["threads"]
    assert isinstance(threads, int)
    lanes = fewest_lanes if threads <= fewest_lanes * _MOST_SUBGROUPS else 0
    return dispatch.with_options(shuffles=shuffles or fewest_lanes > 0, pinned=lanes)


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
    gain, shift = step.epilogue.gate, step.epilogue.residual
    plain = rotate(step.output.whole(), step.x, step.rotation)
    return _normed(plain, {"gate": gain, "residual": shift}, step.eps, centre=step.centre)


def two_norms(step: TwoNorms) -> Dispatch:
    plain = rotate(step.output.whole(), step.x, step.rotation)
    operands = {"gate": step.second_gain, "first_gain": step.first_gain, "x": step.residual}
    normed = _normed(plain, operands | {"stream": step.stream.whole()}, step.eps, centre=False)
    return replace(normed.with_options(twice=True), changes_last=True)


def _normed(
    plain: Dispatch, operands: Mapping[str, View | None], eps: float, *, centre: bool
) -> Dispatch:
    return replace(
        plain.with_options(normed=True),
        operands={**plain.operands, **operands},
        numbers={**plain.numbers, "eps": float(eps), "centre": float(centre)},
    )


def rotate(
    out: View,
    part: View,
    rotation: int,
    rest: View | None = None,
    *,
    added: View | None = None,
) -> Dispatch:
    """R is its own inverse: what is stored rotated is either wanted so, or turned back."""
    encoding, rounds = part.value.encoding, out.value.dtype is DType.I8
    turn = 0 if rotation == encoding.rotation else rotation or encoding.rotation
    a_row = -(-out.columns // _NUMBERS_A_TEAM) * _TEAM
    threads, groups = _THREADS, -(-out.rows * a_row // _THREADS)
    if rounds:  # a row has one scale, and so one workgroup
        threads, groups = round_up(a_row, 32), out.rows
    numbers = {"rows": out.rows, "rotation": turn}
    operands: dict[str, View | None] = {"w": part}
    if rest or added:
        operands["x"] = rest or added
    variant = kernel(
        "rotate",
        encoding=encoding.for_kernels,
        threads=threads,
        rounded=rounds,
        keeps_codes=rounds and not turn,
        joined=rest is not None,
        added=added is not None,
    )
    return Dispatch(variant, groups, out, operands, numbers, codes=("out",) * rounds)
