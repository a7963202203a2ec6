"""The dispatches of a language model's token."""

import itertools

from calotype.compiler.steps import CachedAttention, Matvec
from calotype.gpu.shaders import Dispatch, kernel

#: A thread takes 32 numbers at a time of these, and eight of any other.
_IN_THIRTY_TWOS = ("Q4_K", "Q6_K")
THREADS = (32, 64, 96, 128, 160)
HEIGHT = 4
GATED_HEIGHT = 4
CONVERT = "magic"


def matvec(step: Matvec) -> Dispatch:
    encodings = tuple(weight.value.encoding.for_kernels for weight in step.weights)
    units = step.x.columns // (32 if encodings[0].name in _IN_THIRTY_TWOS else 8)
    # The fewest turns of the loop, and then the fewest idle threads.
    threads = min(THREADS, key=lambda count: (-(-units // count), count))
    height = GATED_HEIGHT if step.gated else HEIGHT
    given = {"x": step.x, "gain": step.gain, "residual": step.residual}
    operands = {name: view for name, view in given.items() if view}
    operands |= {f"w{number}": weight for number, weight in enumerate(step.weights)}
    starts = itertools.accumulate(weight.rows for weight in step.weights[:-1])
    numbers = {"rows": 1, "eps": float(step.eps)}
    numbers |= {f"start{number}": start for number, start in enumerate(starts, 1)}
    variant = kernel(
        "matvec",
        encodings=encodings,
        threads=threads,
        height=height,
        convert=CONVERT,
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
