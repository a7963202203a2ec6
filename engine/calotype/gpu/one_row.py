"""The dispatches of a language model's token."""

import itertools
from typing import NamedTuple

from calotype.compiler.steps import CachedAttention, Matvec
from calotype.gpu.shaders import Dispatch, kernel
from calotype.graph.tensor import OCTET


class MatvecTile(NamedTuple):
    height: int  # rows of a weight
    most_threads: int
    wide: bool  # a thread takes 32 numbers of Q4_K or Q6_K at a time, and not 16


#: The fastest on an H200. Only a weight with many rows fills the GPU with the taller one.
_LOW, _TALL = MatvecTile(4, 256, wide=False), MatvecTile(8, 160, wide=True)
_MANY_ROWS = 8192


def matvec(step: Matvec) -> Dispatch:
    encodings = tuple(weight.value.encoding.for_kernels for weight in step.weights)
    height, most_threads, wide = _TALL if step.output.columns >= _MANY_ROWS else _LOW
    unit = (32 if wide else 16) if encodings[0].name in ("Q4_K", "Q6_K") else OCTET
    units = step.x.columns // unit
    # The fewest turns of the loop, and then the fewest idle threads.
    threads = min(range(32, most_threads + 1, 32), key=lambda count: (-(-units // count), count))
    given = {"x": step.x, "gain": step.gain, "residual": step.residual}
    operands = {name: view for name, view in given.items() if view}
    operands |= {f"w{number}": weight for number, weight in enumerate(step.weights)}
    starts = itertools.accumulate(weight.rows for weight in step.weights[:-1])
    numbers = {"rows": 1, "eps": float(step.eps), "height": height, "zero": 0}
    numbers |= {f"start{number}": start for number, start in enumerate(starts, 1)}
    variant = kernel(
        "matvec",
        encodings=encodings,
        threads=threads,
        height=height,
        wide=wide,
        normed=step.gain is not None,
        adds=step.residual is not None,
        gated=step.gated,
    )
    out = step.output.whole()
    return Dispatch(variant, out.columns // height, out, operands, numbers, {}, step.operations)


def cached_attention(step: CachedAttention) -> Dispatch:
    gains = dict(zip(("query_gain", "key_gain"), step.gains, strict=False))
    operands = {"x": step.x, "place": step.place, **gains, "cache": step.cache}
    variant = kernel("cached_attention", width=step.width, normed=bool(gains))
    out = step.output.whole()
    numbers = {"rows": 1, "eps": float(step.eps)}
    return Dispatch(variant, out.columns // step.width, out, operands, numbers, changes_last=True)
