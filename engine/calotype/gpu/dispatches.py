"""Which kernels compute a step, with which parameters and how many workgroups."""

from collections.abc import Iterator
from dataclasses import replace

from calotype.compiler.steps import (
    NO_EPILOGUE,
    Affine,
    Assemble,
    Attention,
    ByProduct,
    CachedAttention,
    DType,
    Epilogue,
    Kron,
    Map,
    Matmul,
    Matvec,
    Merge,
    Moments,
    Norm,
    Pool,
    Rope,
    RoundedSum,
    Sample,
    Softmax,
    StackedRopes,
    Step,
    TwoNorms,
    Value,
    View,
    round_up,
)
from calotype.gpu.attention import attention_dispatches, attention_scratch, merge, softmax
from calotype.gpu.matmul_tiles import Grids, MatmulTile
from calotype.gpu.one_row import cached_attention, matvec
from calotype.gpu.rotation import for_device, rotate, rounded, rounded_norm, two_norms
from calotype.gpu.shaders import Dispatch, kernel
from calotype.gpu.tails import rows_before_tail
from calotype.gpu.tiles import TileChoice, Tuning, choose_matmul
from calotype.graph.activations import MISH, Activation
from calotype.graph.tensor import OCTET

_THREADS = 256
_ROWS_A_THREAD = 4
_POOLED_A_THREAD, _MOST_POOLS = 64, 512
_LARGEST_CHANGE = 24 << 20  # bytes of a weight's change at a time, so that it stays in the cache


def dispatches(step: Step, tuning: Tuning, scratch: Value | None) -> list[Dispatch]:
    found = [
        replace(each, kernel=each.kernel.with_options(mish=True))
        if MISH in each.activations.values()
        else each
        for each in _dispatches(step, tuning, scratch)
    ]
    shuffles, lanes = tuning.uses_matrices, tuning.fewest_lanes
    found = [for_device(each, shuffles=shuffles, fewest_lanes=lanes) for each in found]
    if tuning.specialises:
        found = [each.specialised() for each in found]
    if tuning.truncates:
        return [replace(each, kernel=each.kernel.with_options(truncates=True)) for each in found]
    return found


def _dispatches(step: Step, tuning: Tuning, scratch: Value | None) -> list[Dispatch]:
    match step:
        case Assemble():
            return list(assemble(step))
        case Matmul(few_rows=True):
            return [_few_rows(step)]
        case Matmul(depthwise=True):
            return [_depthwise(step)]
        case Matmul():
            return list(_matmul(step, scratch, tuning))
        case Matvec():
            return [matvec(step)]
        case CachedAttention():
            return [cached_attention(step)]
        case Map():
            return [_map(step)]
        case Norm():
            return [rounded_norm(step) if step.rotation else _norm(step)]
        case TwoNorms():
            return [two_norms(step)]
        case ByProduct():
            return []
        case RoundedSum() if scratch:
            return list(_rounded_sum(step, scratch, tuning))
        case Attention():
            return attention_dispatches(step, tuning, scratch)
        case Softmax():
            return [softmax(step)]
        case Moments():
            return [_moments(step)]
        case Affine():
            return [_affine(step)]
        case Merge():
            return [merge(step.output.whole(), step.width, step.first, step.second)]
        case Rope():
            return list(_ropes([step], step.output))
        case StackedRopes():
            return list(_ropes(step.ropes, step.output))
        case Kron():
            return [_kron(step)]
        case Sample():
            return [_sample(step)]
        case Pool() if scratch:
            summed = Map(step.output, scratch.whole(), Epilogue(residual=step.carry))
            return [_pool(step, scratch), _map(summed)]
    raise NotImplementedError(f"no kernel computes {type(step).__name__}")


def scratch_for(step: Step, tuning: Tuning, limit: int) -> Value | None:
    """Room for the parts of a sum, if splitting it pays."""
    out = step.output
    if isinstance(step, Pool):
        parts = min(step.x.rows // _POOLED_A_THREAD, _MOST_POOLS, limit // out.nbytes)
        return out.resized(max(parts, 1) * out.rows)
    if isinstance(step, RoundedSum):
        most = max(min(_LARGEST_CHANGE, limit) // DType.F16.row_bytes(out.columns), 1)
        return Value(-(-out.rows // -(-out.rows // most)), out.columns, DType.F16)
    if isinstance(step, Attention):
        return attention_scratch(step, tuning, limit)
    if not isinstance(step, Matmul) or step.few_rows or step.depthwise:
        return None
    tail = _by_waves(step, tuning)[-1]
    rows = tail.output.rows
    parts = min(_choice(tail, tuning).parts, limit // (rows * DType.F32.row_bytes(out.columns)))
    return Value(parts * rows, out.columns) if parts > 1 else None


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


def _matmul(step: Matmul, scratch: Value | None, tuning: Tuning) -> Iterator[Dispatch]:
    """The scratch is for the parts of the last rows' sums."""
    parts, start = _by_waves(step, tuning), 0
    for part in parts:
        tile, rows = _choice(part, tuning).tile, part.output.rows
        if scratch and part is parts[-1]:
            sums = replace(part, output=scratch, epilogue=NO_EPILOGUE)
            yield product(sums, tile, scratch.rows // rows)
            last = _map(Map(part.output, scratch.whole(), part.epilogue))
        else:
            last = product(part, tile)
        out = step.output.whole().take_rows(start, start + rows)
        yield last if part is step else replace(last, output=out)
        start += rows


def _grids(step: Matmul) -> Grids | None:
    """If it is a convolution that can be computed in patches."""
    window = step.window
    if not window or (window.side, window.stride) != (3, 1):
        return None
    apart, images = 1 + window.folded, step.x.rows // (window.stored_lines * window.stored_width)
    lines, width = -(-window.output_lines // apart), window.output_width // apart
    return Grids(images * apart**2, lines, width, step.x.columns)


def _groups(view: View, rows_a_thread: int = 1) -> int:
    return -(-(-(-view.rows // rows_a_thread) * -(-view.columns // OCTET)) // _THREADS)


def _operands(epilogue: Epilogue) -> dict[str, View | None]:
    return {"bias": epilogue.bias, "gate": epilogue.gate, "residual": epilogue.residual}


def _activations(epilogue: Epilogue) -> dict[str, Activation | None]:
    return {
        "first_activation": epilogue.first_activation,
        "last_activation": epilogue.last_activation,
    }


def assemble(step: Assemble) -> Iterator[Dispatch]:
    if step.output.dtype is DType.I8:
        yield from rounded(step)
        return
    for part, row, column in step.parts:
        columns = step.output.columns if step.taps > 1 else part.columns
        out = View(step.output, row, part.rows, column, columns)
        stored = part.value.encoding.rotation
        whole_runs = stored and step.taps == 1 and part.column % stored == columns % stored == 0
        if step.rotation or whole_runs:
            yield rotate(out, part, step.rotation)
        else:
            yield _copy(out, part, step.taps, step.folded)


def _copy(out: View, part: View, taps: int, folded: bool) -> Dispatch:
    transposed = folded or (taps, part.columns) == (9, out.columns)
    ragged = part.value.pitch % OCTET != 0 or (taps > 1 and not transposed)
    transposed &= not ragged
    groups = _groups(out, 1 if ragged else _ROWS_A_THREAD)
    if transposed:
        groups = _groups(part.take_columns(0, part.columns // taps))
    options = {"ragged": ragged, "transposed": transposed, "folded": folded}
    variant = kernel("assemble", encoding=part.value.encoding.for_kernels, **options)
    return Dispatch(variant, groups, out, {"w": part}, {"rows": part.rows, "taps": taps})


def _rounded_sum(step: RoundedSum, scratch: Value, tuning: Tuning) -> Iterator[Dispatch]:
    """The LoRAs' change passes through the scratch, some rows at a time."""
    for start in range(0, step.output.rows, scratch.rows):
        rows = start, min(start + scratch.rows, step.output.rows)
        up, epilogue = step.up.take_rows(*rows), Epilogue(gate=step.strength)
        lora = Matmul(scratch.resized(up.rows), up, step.turned, epilogue=epilogue)
        change = scratch.whole().take_rows(0, up.rows)
        yield replace(product(lora, _choice(lora, tuning).tile), output=change)
        out, weight = step.output.whole().take_rows(*rows), step.weight.take_rows(*rows)
        yield rotate(out, weight, step.rotation, added=change)


def _map(step: Map) -> Dispatch:
    out = step.output.whole()
    numbers = {"rows": out.rows, "parts": step.x.rows // out.rows}
    operands = {"x": step.x, **_operands(step.epilogue)}
    groups = _groups(out, _ROWS_A_THREAD)
    return Dispatch(kernel("map"), groups, out, operands, numbers, _activations(step.epilogue))


def _few_rows(step: Matmul) -> Dispatch:
    out, w, activations = step.output.whole(), step.weight, _activations(step.epilogue)
    operands = {"x": step.x, "w": w, **_operands(step.epilogue)}
    variant = kernel("few_rows", encoding=w.value.encoding.for_kernels)
    groups = out.rows * -(-w.rows // OCTET)
    return Dispatch(
        variant, groups, out, operands, {"rows": out.rows}, activations, step.operations
    )


def _depthwise(step: Matmul) -> Dispatch:
    assert step.window
    out, activations = step.output.whole(), _activations(step.epilogue)
    operands = {"x": step.x, "w": step.weight, **_operands(step.epilogue)}
    numbers = {"rows": out.rows, **vars(step.window)}
    return Dispatch(kernel("depthwise"), _groups(out), out, operands, numbers, activations)


def _pool(step: Pool, parts: Value) -> Dispatch:
    operands = {"x": step.x, "w": step.weights} if step.weights else {"x": step.x}
    numbers = {"rows": parts.rows, "pixels": step.x.rows, "scale": step.scale}
    numbers["parts"] = parts.rows // step.output.rows
    groups = _groups(parts.whole(), OCTET if step.weights else 1)
    variant = kernel("pool", weighted=bool(step.weights))
    return Dispatch(variant, groups, parts.whole(), operands, numbers)


def product(step: Matmul, tile: MatmulTile, parts: int = 1) -> Dispatch:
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
        {"x": step.x, "w": step.weight.take_columns(0, depth), **_operands(step.epilogue)},
        numbers,
        _activations(step.epilogue),
        step.operations / parts,
        codes=("x", "w") * tile.eight_bit,
    )


def _norm(step: Norm) -> Dispatch:
    out, width = step.output.whole(), step.width
    runs = out.rows * out.columns // width
    octets_each = 4 if width < 512 else 1  # few long rows need many threads to hide the loads
    lanes = 1 << min(max(width // (octets_each * OCTET), 1), _THREADS).bit_length() - 1
    numbers = {"rows": out.rows, "width": width, "lanes": lanes, **_statistics(step)}
    operands = {"x": step.x, **_operands(step.epilogue)}
    groups = -(-runs * lanes // _THREADS)
    return Dispatch(kernel("norm"), groups, out, operands, numbers, _activations(step.epilogue))


def _ropes(steps: list[Rope], output: Value) -> Iterator[Dispatch]:
    top = 0
    for step in steps:
        yield _rope(step, output.whole().take_rows(top, top + step.output.rows))
        top += step.output.rows


def _rope(step: Rope, out: View) -> Dispatch:
    width = step.cos.columns
    operands = {"x": step.x, "w": step.cos, "v": step.sin, "gain": step.gain}
    numbers = {"rows": out.rows, "tokens": step.cos.rows, "eps": float(step.eps)}
    fours = out.rows * -(-out.columns // (4 * width))
    groups = -(-fours // (_THREADS // (width // OCTET)))
    return Dispatch(kernel("rope", interleaved=step.interleaved), groups, out, operands, numbers)


def _kron(step: Kron) -> Dispatch:
    out = step.output.whole()
    numbers = {"rows": out.rows, "height": step.right.rows, "first_row": step.first_row}
    return Dispatch(kernel("kron"), _groups(out), out, {"x": step.left, "w": step.right}, numbers)


def _sample(step: Sample) -> Dispatch:
    out = step.output.whole()
    operands = {"x": step.x, "w": step.places, "v": step.offsets}
    numbers = {
        "rows": out.rows,
        "height": step.height,
        "width": step.width,
        "side": step.side,
        "border": step.border,
        "first_row": step.first_row,
        "source_rows": step.x.rows,
    }
    variant = kernel("sample", whole=step.whole)
    return Dispatch(
        variant, _groups(out), out, {**operands, "gains": step.gains, "carry": step.carry}, numbers
    )


def _statistics(step: Norm | Affine) -> dict[str, float]:
    return {"eps": float(step.eps), "centre": float(step.centre)}


def _moments(step: Moments) -> Dispatch:
    out, x = step.output.whole(), step.x
    numbers = {"rows": out.rows, "pixels": x.rows // step.items, "chunks": out.rows // step.items}
    operands = {"x": x, "carry": step.carry}
    return Dispatch(kernel("moments"), out.rows * -(-x.columns // 64), out, operands, numbers)


def _affine(step: Affine) -> Dispatch:
    out = step.output.whole()
    numbers = {
        "rows": out.rows,
        "pixels": step.pixels,
        "chunks": step.moments.rows // out.rows,
        "group_size": step.weight.columns // step.groups,
        **_statistics(step),
    }
    operands = {"x": step.moments, "w": step.weight, "v": step.bias}
    groups = out.rows * out.columns // (2 * OCTET)
    return Dispatch(kernel("affine"), groups, out, operands, numbers)
