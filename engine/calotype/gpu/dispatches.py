"""Which kernels compute a step, with which parameters and how many workgroups."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict

from calotype.compiler.steps import Step, Value, View, round_up, row_pitch
from calotype.gpu.shaders import Dispatch, epilogue_operands, kernel
from calotype.gpu.tiles import Tuning, choose_attention, choose_matmul
from calotype.graph.activations import ACTIVATIONS, Activation
from calotype.graph.tensor import OCTET

_THREADS = 256
_ROWS_A_THREAD = 4


def dispatches(step: Step, tuning: Tuning, scratch: Value | None) -> list[Dispatch]:
    if step.kind == "matmul":
        return list(_matmul(step, tuning, scratch))
    if step.kind == "attention":
        return [_attention(step, tuning)]
    if step.kind == "assemble":
        return list(_assemble(step))
    return [_SIMPLE[step.kind](step)]


def scratch_for(step: Step, tuning: Tuning, limit: int) -> Value | None:
    """Room for the parts of a sum, if splitting it pays."""
    if step.kind != "matmul" or "few_rows" in step.attributes:
        return None
    out = step.output
    _, parts = choose_matmul(tuning, out.rows, out.columns, step.operands["w"].columns)
    parts = min(parts, limit // (out.rows * row_pitch(out.columns, half=False) * 4))
    return Value(parts * out.rows, out.columns) if parts > 1 else None


def _groups(view: View, rows_a_thread: int = 1) -> int:
    return -(-(-(-view.rows // rows_a_thread) * -(-view.columns // OCTET)) // _THREADS)


def _activations(step: Step | None) -> dict[str, Activation | None]:
    chosen = step.attributes if step else {}
    stages = ("first_activation", "last_activation")
    return {stage: ACTIVATIONS.get(chosen.get(stage, "")) for stage in stages}


def _assemble(step: Step) -> Iterator[Dispatch]:
    taps = step.attributes["taps"]
    for part, (row, column) in zip(step.operands.values(), step.attributes["corners"], strict=True):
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


def _map(step: Step, x: View | None = None) -> Dispatch:
    out, x = step.output.whole(), x or step.operands["x"]
    numbers = {"rows": out.rows, "parts": x.rows // out.rows}
    operands = {"x": x, **epilogue_operands(step)}
    groups = _groups(out, _ROWS_A_THREAD)
    return Dispatch(kernel("map"), groups, out, operands, numbers, _activations(step))


def _matmul(step: Step, tuning: Tuning, scratch: Value | None) -> Iterator[Dispatch]:
    x, w, rows = step.operands["x"], step.operands["w"], step.output.rows
    finishing = None if scratch else step
    operands = {"x": x, "w": w, **epilogue_operands(finishing)}
    numbers = {"rows": rows}
    if "few_rows" in step.attributes:
        variant = kernel("few_rows", encoding=w.value.encoding)
        groups = rows * -(-w.rows // OCTET)
    else:
        tile, _ = choose_matmul(tuning, rows, w.rows, w.columns)
        parts = scratch.rows // rows if scratch else 1
        numbers["depth"] = round_up(-(-w.columns // parts), tile.depth)
        if window := step.attributes.get("window"):
            numbers |= asdict(window)
            numbers["tap_step"], numbers["channel_step"] = divmod(tile.depth, w.columns // 9)
        template = "matmul_matrix" if tuning.units else "matmul_portable"
        variant = kernel(template, tile=tile, convolution=bool(window), units=tuning.units)
        groups = tile.count(rows, w.rows) * parts
    out, activations = (scratch or step.output).whole(), _activations(finishing)
    yield Dispatch(variant, groups, out, operands, numbers, activations, step.operations)
    if scratch:
        yield _map(step, out)


def _attention(step: Step, tuning: Tuning) -> Dispatch:
    settings, q, k = step.attributes, step.operands["x"], step.operands["w"]
    items, width = settings["items"], settings["width"]
    tile = choose_attention(tuning, width)
    numbers = {
        "rows": q.rows // items,
        "keys": k.rows // items,
        "heads": q.columns // width,
        "width": width,
        "scale": float(settings["scale"]),
        "queries": settings["queries"],
        **{name: settings.get(name, 0) for name in ("first_query", "first_key", "partial")},
    }
    masks = {name: name in step.operands for name in ("key_bias", "offset_bias")}
    options = {"tile": tile, "causal": settings["causal"], **masks}
    variant = kernel("attention_portable", **options)
    if tuning.units:
        variant = kernel("attention_matrix", units=tuning.units, width=width, **options)
    groups = -(-numbers["rows"] // tile.queries) * -(-width // tile.values)
    groups *= numbers["heads"] * items
    out = step.output.whole()
    return Dispatch(variant, groups, out, step.operands, numbers, {}, step.operations)


def _norm(step: Step) -> Dispatch:
    out, width = step.output.whole(), step.attributes["width"]
    runs = out.rows * out.columns // width
    octets_each = 4 if width < 512 else 1  # few long rows need many threads to hide the loads
    lanes = 1 << min(max(width // (octets_each * OCTET), 1), 128).bit_length() - 1
    numbers = {"rows": out.rows, "width": width, "lanes": lanes, **_statistics(step)}
    operands = {"x": step.operands["x"], **epilogue_operands(step)}
    groups = -(-runs * lanes // _THREADS)
    return Dispatch(kernel("norm"), groups, out, operands, numbers, _activations(step))


def _statistics(step: Step) -> dict[str, float]:
    return {name: float(step.attributes[name]) for name in ("eps", "centre")}


def _moments(step: Step) -> Dispatch:
    out, x, items = step.output.whole(), step.operands["x"], step.attributes["items"]
    numbers = {"rows": out.rows, "pixels": x.rows // items, "chunks": out.rows // items}
    operands = {"x": x, "carry": step.operands.get("carry")}
    return Dispatch(kernel("moments"), out.rows * -(-x.columns // 64), out, operands, numbers)


def _affine(step: Step) -> Dispatch:
    out, settings = step.output.whole(), step.attributes
    numbers = {
        "rows": out.rows,
        "pixels": settings["pixels"],
        "chunks": step.operands["x"].rows // out.rows,
        "group_size": settings["channels"] // settings["groups"],
        **_statistics(step),
    }
    groups = out.rows * out.columns // (2 * OCTET)
    return Dispatch(kernel("affine"), groups, out, step.operands, numbers)


def _by_octet(step: Step, **numbers: int) -> Dispatch:
    out = step.output.whole()
    operands = dict(sorted(step.operands.items()))
    return Dispatch(kernel(step.kind), _groups(out), out, operands, {"rows": out.rows, **numbers})


_SIMPLE: Mapping[str, Callable[[Step], Dispatch]] = {
    "map": _map,
    "norm": _norm,
    "moments": _moments,
    "affine": _affine,
    "merge": lambda step: _by_octet(step, width=step.attributes["width"]),
    "rope": lambda step: _by_octet(
        step, tokens=step.operands["w"].rows, interleaved=step.attributes["interleaved"]
    ),
    "kron": lambda step: _by_octet(
        step, height=step.operands["w"].rows, first_row=step.attributes.get("first_row", 0)
    ),
}
