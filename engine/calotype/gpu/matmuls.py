"""The dispatches of linear layers and convolutions."""

from collections.abc import Iterator
from dataclasses import replace

from calotype.compiler.steps import (
    NO_EPILOGUE,
    DType,
    Epilogue,
    Map,
    Matmul,
    RoundedSum,
    Value,
    round_up,
)
from calotype.gpu.maps import (
    activations_of,
    groups_for,
    map_dispatch,
    operands_of,
)
from calotype.gpu.matmul_tiles import Grids, MatmulTile
from calotype.gpu.rotation import rotate
from calotype.gpu.shaders import Dispatch, kernel
from calotype.gpu.tails import rows_before_tail
from calotype.gpu.tiles import TileChoice, Tuning, choose_matmul
from calotype.graph.tensor import OCTET

_LARGEST_CHANGE = 24 << 20  # bytes of a weight's change at a time, so that it stays in the cache


def matmul_dispatches(step: Matmul, scratch: Value | None, tuning: Tuning) -> Iterator[Dispatch]:
    """The scratch is for the parts of the last rows' sums."""
    parts, start = _by_waves(step, tuning), 0
    for part in parts:
        tile, rows = _choice(part, tuning).tile, part.output.rows
        if scratch and part is parts[-1]:
            sums = replace(part, output=scratch, epilogue=NO_EPILOGUE)
            yield tiled_matmul(sums, tile, scratch.rows // rows)
            last = map_dispatch(Map(part.output, scratch.whole(), part.epilogue))
        else:
            last = tiled_matmul(part, tile)
        out = step.output.whole().take_rows(start, start + rows)
        yield last if part is step else replace(last, output=out)
        start += rows


def matmul_scratch(step: Matmul, tuning: Tuning, limit: int) -> Value | None:
    """Room for the parts of a sum, if splitting it pays."""
    if step.few_rows or step.depthwise:
        return None
    out, tail = step.output, _by_waves(step, tuning)[-1]
    rows = tail.output.rows
    parts = min(_choice(tail, tuning).parts, limit // (rows * DType.F32.row_bytes(out.columns)))
    return Value(parts * rows, out.columns) if parts > 1 else None


def tiled_matmul(step: Matmul, tile: MatmulTile, parts: int = 1) -> Dispatch:
    """The `parts` of a split sum are stacked in the output."""
    window, (rows, columns, depth) = step.window, step.sizes
    rows, folded = rows // parts, bool(window and window.folded)
    numbers = {"rows": rows, "depth": round_up(-(-depth // parts), tile.depth)}
    groups = tile.count(rows, columns)
    if window:
        numbers |= vars(window)
        numbers["tap_step"], numbers["channel_step"] = divmod(
            tile.depth, depth // (4 if folded else window.side**2)
        )
    if window and folded:
        numbers["squares"] = round_up(rows, 2 * window.output_width) // 4
        groups = 4 * tile.count(numbers["squares"], columns)
    if tile.patch and (grids := _grids(step)):
        numbers["patches_down"], numbers["patches_across"] = tile.patches(grids)
        numbers["parts"], groups = parts, tile.count(rows, columns, grids)
    template = "matmul_matrix" if tile.shape else "matmul_portable"
    options = {"convolution": bool(window), "wraps": bool(window and window.wraps)}
    options |= {"any_side": bool(window and window.side != 3), "folded": folded}
    return Dispatch(
        kernel(template, tile=tile, gated=step.gated, **options),
        groups * parts,
        step.output.whole(),
        {"x": step.x, "w": step.weight.take_columns(0, depth), **operands_of(step.epilogue)},
        numbers,
        activations_of(step.epilogue),
        step.operations / parts,
        codes=("x", "w") * tile.eight_bit,
    )


def few_rows(step: Matmul) -> Dispatch:
    out, w, activations = step.output.whole(), step.weight, activations_of(step.epilogue)
    operands = {"x": step.x, "w": w, **operands_of(step.epilogue)}
    variant = kernel("few_rows", encoding=w.value.encoding.for_kernels)
    groups = out.rows * -(-w.rows // OCTET)
    return Dispatch(
        variant, groups, out, operands, {"rows": out.rows}, activations, step.operations
    )


def depthwise(step: Matmul) -> Dispatch:
    assert step.window
    out, activations = step.output.whole(), activations_of(step.epilogue)
    operands = {"x": step.x, "w": step.weight, **operands_of(step.epilogue)}
    numbers = {"rows": out.rows, **vars(step.window)}
    return Dispatch(kernel("depthwise"), groups_for(out), out, operands, numbers, activations)


def rounded_sum(step: RoundedSum, scratch: Value, tuning: Tuning) -> Iterator[Dispatch]:
    """The LoRAs' change passes through the scratch, some rows at a time."""
    for start in range(0, step.output.rows, scratch.rows):
        rows = start, min(start + scratch.rows, step.output.rows)
        up, epilogue = step.up.take_rows(*rows), Epilogue(gate=step.strength)
        lora = Matmul(scratch.resized(up.rows), up, step.turned, epilogue=epilogue)
        change = scratch.whole().take_rows(0, up.rows)
        yield replace(tiled_matmul(lora, _choice(lora, tuning).tile), output=change)
        out, weight = step.output.whole().take_rows(*rows), step.weight.take_rows(*rows)
        yield rotate(out, weight, step.rotation, added=change)


def rounded_sum_scratch(step: RoundedSum, limit: int) -> Value:
    out = step.output
    most = max(min(_LARGEST_CHANGE, limit) // DType.F16.row_bytes(out.columns), 1)
    return Value(-(-out.rows // -(-out.rows // most)), out.columns, DType.F16)


def _manner(step: Matmul) -> dict[str, bool]:
    return {"eight_bit": step.eight_bit, "gated": step.gated, "half": step.half_sums}


def _choice(step: Matmul, tuning: Tuning) -> TileChoice:
    return choose_matmul(tuning, *step.sizes, **_manner(step), grids=_grids(step))


def _by_waves(step: Matmul, tuning: Tuning) -> list[Matmul]:
    """The step, or its rows that fill whole waves and then its tail."""
    rows = step.output.rows
    if step.window or any(view.rows not in (1, rows) for view in step.epilogue.operands):
        return [step]
    edge = rows_before_tail(tuning, *step.sizes, **_manner(step))

    def part(start: int, stop: int) -> Matmul:
        epilogue = step.epilogue.with_operands(
            lambda view: view if view.rows == 1 else view.take_rows(start, stop)
        )
        output, x = step.output.resized(stop - start), step.x.take_rows(start, stop)
        return replace(step, output=output, x=x, epilogue=epilogue)

    return [step] if edge == rows else [part(0, edge), part(edge, rows)]


def _grids(step: Matmul) -> Grids | None:
    """If it is a convolution that can be computed in patches."""
    window = step.window
    if not window or (window.side, window.stride) != (3, 1):
        return None
    apart, images = 1 + window.folded, step.x.rows // (window.stored_lines * window.stored_width)
    lines, width = -(-window.output_lines // apart), window.output_width // apart
    return Grids(images * apart**2, lines, width, step.x.columns)
