"""Which kernels compute a step, with which parameters and how many workgroups."""

from collections.abc import Iterator

from calotype.compiler.steps import (
    Affine,
    Assemble,
    Attention,
    ByProduct,
    CachedAttention,
    DType,
    Epilogue,
    GroupNorm,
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
)
from calotype.gpu.attention import attention_dispatches, attention_scratch, merge, softmax
from calotype.gpu.maps import (
    ROWS_A_THREAD,
    THREADS,
    groups_for,
    map_dispatch,
)
from calotype.gpu.matmuls import (
    depthwise,
    few_rows,
    matmul_dispatches,
    matmul_scratch,
    rounded_sum,
    rounded_sum_scratch,
)
from calotype.gpu.norms import affine, group_norm, moments, norm
from calotype.gpu.one_row import cached_attention, matvec
from calotype.gpu.rotation import for_device, rotate, rounded, rounded_norm, two_norms
from calotype.gpu.shaders import Dispatch, kernel
from calotype.gpu.tiles import Tuning
from calotype.graph.activations import MISH
from calotype.graph.tensor import OCTET

_POOLED_A_THREAD, _MOST_POOLS = 64, 512


def dispatches(step: Step, tuning: Tuning, scratch: Value | None) -> list[Dispatch]:
    found = [
        each.with_options(mish=True) if MISH in each.activations.values() else each
        for each in _dispatches(step, tuning, scratch)
    ]
    shuffles, lanes = tuning.uses_matrices, tuning.fewest_lanes
    found = [for_device(each, shuffles=shuffles, fewest_lanes=lanes) for each in found]
    if tuning.specialises:
        found = [each.specialised() for each in found]
    if tuning.truncates:
        return [each.with_options(truncates=True) for each in found]
    return found


def _dispatches(step: Step, tuning: Tuning, scratch: Value | None) -> list[Dispatch]:
    match step:
        case Assemble():
            return list(assemble(step))
        case Matmul(few_rows=True):
            return [few_rows(step)]
        case Matmul(depthwise=True):
            return [depthwise(step)]
        case Matmul():
            return list(matmul_dispatches(step, scratch, tuning))
        case Matvec():
            return [matvec(step)]
        case CachedAttention():
            return [cached_attention(step)]
        case Map():
            return [map_dispatch(step)]
        case Norm():
            return [rounded_norm(step) if step.rotation else norm(step)]
        case TwoNorms():
            return [two_norms(step)]
        case ByProduct():
            return []
        case RoundedSum() if scratch:
            return list(rounded_sum(step, scratch, tuning))
        case Attention():
            return attention_dispatches(step, tuning, scratch)
        case Softmax():
            return [softmax(step)]
        case Moments():
            return [moments(step)]
        case Affine():
            return [affine(step)]
        case GroupNorm():
            return [group_norm(step, tuning.speeds[0].wave, few_registers=tuning.fewest_lanes > 0)]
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
            return [_pool(step, scratch), map_dispatch(summed)]
    raise NotImplementedError(f"no kernel computes {type(step).__name__}")


def scratch_for(step: Step, tuning: Tuning, limit: int) -> Value | None:
    """Room for what passes from one of the step's dispatches to the next."""
    out = step.output
    if isinstance(step, Pool):
        parts = min(step.x.rows // _POOLED_A_THREAD, _MOST_POOLS, limit // out.nbytes)
        return out.resized(max(parts, 1) * out.rows)
    if isinstance(step, RoundedSum):
        return rounded_sum_scratch(step, limit)
    if isinstance(step, Attention):
        return attention_scratch(step, tuning, limit)
    return matmul_scratch(step, tuning, limit) if isinstance(step, Matmul) else None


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
    groups = groups_for(out, 1 if ragged else ROWS_A_THREAD)
    if transposed:
        groups = groups_for(part.take_columns(0, part.columns // taps))
    options = {"ragged": ragged, "transposed": transposed, "folded": folded}
    variant = kernel("assemble", encoding=part.value.encoding.for_kernels, **options)
    return Dispatch(variant, groups, out, {"w": part}, {"rows": part.rows, "taps": taps})


def _pool(step: Pool, parts: Value) -> Dispatch:
    operands = {"x": step.x, "w": step.weights} if step.weights else {"x": step.x}
    numbers = {"rows": parts.rows, "pixels": step.x.rows, "scale": step.scale}
    numbers["parts"] = parts.rows // step.output.rows
    groups = groups_for(parts.whole(), OCTET if step.weights else 1)
    variant = kernel("pool", weighted=bool(step.weights))
    return Dispatch(variant, groups, parts.whole(), operands, numbers)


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
    groups = -(-fours // (THREADS // (width // OCTET)))
    return Dispatch(kernel("rope", interleaved=step.interleaved), groups, out, operands, numbers)


def _kron(step: Kron) -> Dispatch:
    out = step.output.whole()
    numbers = {"rows": out.rows, "height": step.right.rows, "first_row": step.first_row}
    return Dispatch(
        kernel("kron"), groups_for(out), out, {"x": step.left, "w": step.right}, numbers
    )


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
        variant,
        groups_for(out),
        out,
        {**operands, "gains": step.gains, "carry": step.carry},
        numbers,
    )
