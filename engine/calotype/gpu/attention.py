"""The dispatches of attention."""

from dataclasses import replace

from calotype.compiler.steps import Attention, Softmax, Value, View, round_up
from calotype.gpu.attention_tiles import (
    AttentionTile,
    HalfAttention,
    MatrixAttention,
    PortableAttention,
)
from calotype.gpu.shaders import Dispatch, kernel
from calotype.gpu.tails import AttentionCut, cut_attention
from calotype.gpu.tiles import Tuning, choose_attention
from calotype.graph.tensor import OCTET

_MERGING_THREADS = 256
_TEMPLATES = {
    PortableAttention: "attention_portable",
    MatrixAttention: "attention_matrix",
    HalfAttention: "attention_half",
}


def attention_dispatches(step: Attention, tuning: Tuning, scratch: Value | None) -> list[Dispatch]:
    tile, cut = _tile(step, tuning), scratch and _cut(step, tuning)
    if not (scratch and cut):
        return [attention(step, tile)]
    out, edge = step.output.whole(), cut.heads * step.width
    first = replace(attention(_heads(step, 0, edge), tile), output=out.take_columns(0, edge))
    rest = replace(_heads(step, edge, out.columns), output=scratch, partial=True)
    merged = merge(out.take_columns(edge, out.columns), step.width, scratch.whole())
    return [first, attention(rest, tile, cut.parts), merged]


def attention_scratch(step: Attention, tuning: Tuning, limit: int) -> Value | None:
    """Room for the partial results of its tail, if it has one."""
    if not (cut := _cut(step, tuning)):
        return None
    heads = step.output.columns // step.width - cut.heads
    scratch = Value(cut.parts * step.output.rows, heads * (step.width + OCTET))
    return scratch if scratch.nbytes <= limit else None


def _tile(step: Attention, tuning: Tuning) -> AttentionTile:
    queries = step.queries.rows // step.items * (step.queries.columns // step.width)
    return choose_attention(tuning, step.width, queries if step.half_scores else 0)


def _cut(step: Attention, tuning: Tuning) -> AttentionCut | None:
    if step.items > 1 or step.partial or step.causal or step.offset_bias or step.pair_bias:
        return None
    queries, keys = step.queries, step.keys
    sizes = queries.rows, keys.rows, queries.columns // step.width, queries.columns // keys.columns
    return cut_attention(tuning, _tile(step, tuning), *sizes)


def _heads(step: Attention, start: int, stop: int) -> Attention:
    """Those in that range of the queries' columns."""
    sharing = step.queries.columns // step.keys.columns
    keys, values = (
        each.take_columns(start // sharing, stop // sharing) for each in (step.keys, step.values)
    )
    return replace(step, queries=step.queries.take_columns(start, stop), keys=keys, values=values)


def attention(step: Attention, tile: AttentionTile, parts: int = 1) -> Dispatch:
    """With `parts`, each range of the keys gives a partial result, and those are stacked."""
    items, width = step.items, step.width
    rows, heads = step.queries.rows // items, step.queries.columns // width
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
    biases = {
        "key_bias": step.key_bias,
        "offset_bias": step.offset_bias,
        "pair_bias": step.pair_bias,
    }
    operands = {"x": step.queries, "w": step.keys, "v": step.values}
    operands |= {name: bias for name, bias in biases.items() if bias}
    options = {"tile": tile, "causal": step.causal, **{name: name in operands for name in biases}}
    if step.bias_rows:
        operands["bias_rows"], options["by_query"] = step.bias_rows, True
    elif step.key_bias and step.key_bias.rows > 1:
        options["by_item"] = True
    if parts > 1:
        options["keys_in_parts"] = True
        numbers["keys_a_part"] = round_up(-(-step.keys.rows // parts), OCTET)
    groups = -(-rows // tile.queries) * -(-width // tile.values) * heads * items * parts
    out, variant = step.output.whole(), kernel(_TEMPLATES[type(tile)], **options)
    return Dispatch(variant, groups, out, operands, numbers, {}, step.operations)


def softmax(step: Softmax) -> Dispatch:
    out = step.output.whole()
    numbers = {"rows": out.rows, "scale": float(step.scale)}
    return Dispatch(kernel("softmax"), out.rows, out, {"x": step.x}, numbers)


def merge(out: View, width: int, parts: View, last: View | None = None) -> Dispatch:
    """Of the partial results that are stacked in `parts`, and perhaps one more."""
    numbers = {"rows": out.rows, "width": width, "parts": parts.rows // out.rows}
    groups = -(-out.rows * out.columns // (OCTET * _MERGING_THREADS))
    return Dispatch(kernel("merge"), groups, out, {"x": parts, "w": last}, numbers)
