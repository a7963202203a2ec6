"""Which kernels compute a step, with which parameters and how many workgroups."""

from collections.abc import Iterator

from calotype.compiler.steps import (
    NO_EPILOGUE,
    Affine,
    Assemble,
    Attention,
    DType,
    Epilogue,
    Kron,
    Map,
    Matmul,
    Merge,
    Moments,
    Norm,
    Rope,
    Step,
    Value,
    View,
    round_up,
)
from calotype.gpu.shaders import Dispatch, kernel
from calotype.gpu.tiles import Tuning, choose_attention, choose_matmul
from calotype.graph.activations import Activation
from calotype.graph.tensor import OCTET

_THREADS = 256
_ROWS_A_THREAD = 4


def dispatches(step: Step, tuning: Tuning, scratch: Value | None) -> list[Dispatch]:
    match step:
        case Assemble():
            return list(_assemble(step))
        case Matmul():
            return list(_matmul(step, tuning, scratch))
        case Map():
            return [_map(step)]
        case Norm():
            return [_norm(step)]
        case Attention():
            return [_attention(step, tuning)]
        case Moments():
            return [_moments(step)]
        case Affine():
            return [_affine(step)]
        case Merge():
            return [_by_octet("merge", step, {"x": step.first, "w": step.second}, width=step.width)]
        case Rope():
            operands = {"x": step.x, "w": step.cos, "v": step.sin}
            numbers = {"tokens": step.cos.rows, "interleaved": step.interleaved}
            return [_by_octet("rope", step, operands, **numbers)]
        case Kron():
            numbers = {"height": step.right.rows, "first_row": step.first_row}
            return [_by_octet("kron", step, {"x": step.left, "w": step.right}, **numbers)]
    raise NotImplementedError(f"no kernel computes {type(step).__name__}")


def scratch_for(step: Step, tuning: Tuning, limit: int) -> Value | None:
    """Room for the parts of a sum, if splitting it pays."""
    if not isinstance(step, Matmul) or step.few_rows:
        return None
    out = step.output
    _, parts = choose_matmul(tuning, out.rows, out.columns, step.weight.columns)
    parts = min(parts, limit // (out.rows * DType.F32.row_bytes(out.columns)))
    return Value(parts * out.rows, out.columns) if parts > 1 else None


def _groups(view: View, rows_a_thread: int = 1) -> int:
    return -(-(-(-view.rows // rows_a_thread) * -(-view.columns // OCTET)) // _THREADS)


def _operands(epilogue: Epilogue) -> dict[str, View | None]:
    return {"bias": epilogue.bias, "gate": epilogue.gate, "residual": epilogue.residual}


def _activations(epilogue: Epilogue) -> dict[str, Activation | None]:
    return {
        "first_activation": epilogue.first_activation,
        "last_activation": epilogue.last_activation,
    }


def _assemble(step: Assemble) -> Iterator[Dispatch]:
    taps = step.taps
    for part, row, column in step.parts:
        columns = step.output.columns if taps > 1 else part.columns
        out = View(step.output, row, part.rows, column, columns)
        ragged = part.value.pitch % OCTET != 0 or (taps > 1 and part.columns != columns)
        transposed = taps > 1 and not ragged
        groups = _groups(out, 1 if ragged else _ROWS_A_THREAD)
        if transposed:
            groups = _groups(out.take_columns(0, columns // taps))
        variant = kernel(
            "assemble", encoding=part.value.encoding, ragged=ragged, transposed=transposed
        )
        yield Dispatch(variant, groups, out, {"w": part}, {"rows": part.rows, "taps": taps})


def _map(step: Map) -> Dispatch:
    out = step.output.whole()
    numbers = {"rows": out.rows, "parts": step.x.rows // out.rows}
    operands = {"x": step.x, **_operands(step.epilogue)}
    groups = _groups(out, _ROWS_A_THREAD)
    return Dispatch(kernel("map"), groups, out, operands, numbers, _activations(step.epilogue))


def _matmul(step: Matmul, tuning: Tuning, scratch: Value | None) -> Iterator[Dispatch]:
    w, rows = step.weight, step.output.rows
    epilogue = NO_EPILOGUE if scratch else step.epilogue
    operands = {"x": step.x, "w": w, **_operands(epilogue)}
    numbers = {"rows": rows}
    if step.few_rows:
        variant = kernel("few_rows", encoding=w.value.encoding)
        groups = rows * -(-w.rows // OCTET)
    else:
        tile, _ = choose_matmul(tuning, rows, w.rows, w.columns)
        parts = scratch.rows // rows if scratch else 1
        numbers["depth"] = round_up(-(-w.columns // parts), tile.depth)
        if step.window:
            numbers |= vars(step.window)
            numbers["tap_step"], numbers["channel_step"] = divmod(tile.depth, w.columns // 9)
        template = "matmul_matrix" if tuning.units else "matmul_portable"
        variant = kernel(template, tile=tile, convolution=bool(step.window), units=tuning.units)
        groups = tile.count(rows, w.rows) * parts
    out = (scratch or step.output).whole()
    yield Dispatch(variant, groups, out, operands, numbers, _activations(epilogue), step.operations)
    if scratch:
        yield _map(Map(step.output, out, step.epilogue))


def _attention(step: Attention, tuning: Tuning) -> Dispatch:
    items, width = step.items, step.width
    rows, heads = step.queries.rows // items, step.queries.columns // width
    tile = choose_attention(tuning, width)
    numbers = {
        "rows": rows,
        "keys": step.keys.rows // items,
        "heads": heads,
        "width": width,
        "scale": float(step.scale),
        "queries": step.all_queries,
        "first_query": step.first_query,
        "first_key": step.first_key,
        "partial": step.partial,
    }
    biases = {"key_bias": step.key_bias, "offset_bias": step.offset_bias}
    operands = {"x": step.queries, "w": step.keys, "v": step.values}
    operands |= {name: bias for name, bias in biases.items() if bias}
    options = {"tile": tile, "causal": step.causal, **{name: name in operands for name in biases}}
    variant = kernel("attention_portable", **options)
    if tuning.units:
        variant = kernel("attention_matrix", units=tuning.units, width=width, **options)
    groups = -(-rows // tile.queries) * -(-width // tile.values) * heads * items
    return Dispatch(variant, groups, step.output.whole(), operands, numbers, {}, step.operations)


def _norm(step: Norm) -> Dispatch:
    out, width = step.output.whole(), step.width
    runs = out.rows * out.columns // width
    octets_each = 4 if width < 512 else 1  # few long rows need many threads to hide the loads
    lanes = 1 << min(max(width // (octets_each * OCTET), 1), 128).bit_length() - 1
    numbers = {"rows": out.rows, "width": width, "lanes": lanes, **_statistics(step)}
    operands = {"x": step.x, **_operands(step.epilogue)}
    groups = -(-runs * lanes // _THREADS)
    return Dispatch(kernel("norm"), groups, out, operands, numbers, _activations(step.epilogue))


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


def _by_octet(template: str, step: Step, operands: dict[str, View], **numbers: int) -> Dispatch:
    out = step.output.whole()
    return Dispatch(kernel(template), _groups(out), out, operands, {"rows": out.rows, **numbers})
