"""The dispatches of layer, RMS and group norms."""

from calotype.compiler.steps import Affine, GroupNorm, Moments, Norm
from calotype.gpu.maps import ROWS_A_THREAD, THREADS, activations_of, operands_of
from calotype.gpu.shaders import Dispatch, kernel
from calotype.graph.tensor import OCTET


def norm(step: Norm) -> Dispatch:
    out, width = step.output.whole(), step.width
    runs = out.rows * out.columns // width
    octets_each = 4 if width < 512 else 1  # few long rows need many threads to hide the loads
    lanes = 1 << min(max(width // (octets_each * OCTET), 1), THREADS).bit_length() - 1
    numbers = {"rows": out.rows, "width": width, "lanes": lanes, **_statistics(step)}
    operands = {"x": step.x, **operands_of(step.epilogue)}
    groups = -(-runs * lanes // THREADS)
    return Dispatch(kernel("norm"), groups, out, operands, numbers, activations_of(step.epilogue))


def group_norm(step: GroupNorm, wave: int, few_registers: bool) -> Dispatch:
    """Each slab gets as many workgroups as fill a wave."""
    out, octets = step.output.whole(), step.slab // OCTET
    slabs = out.rows // step.pixels * out.columns // step.slab
    batch = 2 if few_registers else ROWS_A_THREAD
    shares = max(min(wave // slabs, -(-step.pixels // (THREADS // octets * batch))), 1)
    numbers = {
        "rows": out.rows,
        "pixels": step.pixels,
        "octets": octets,
        "shares": shares,
        "group_size": out.columns // step.groups,
        **_statistics(step),
    }
    variant = kernel("group_norm", batch=batch)
    operands = {"x": step.x, **operands_of(step.epilogue)}
    return Dispatch(variant, slabs * shares, out, operands, numbers, activations_of(step.epilogue))


def moments(step: Moments) -> Dispatch:
    out, x = step.output.whole(), step.x
    numbers = {"rows": out.rows, "pixels": x.rows // step.items, "chunks": out.rows // step.items}
    operands = {"x": x, "carry": step.carry}
    return Dispatch(kernel("moments"), out.rows * -(-x.columns // 64), out, operands, numbers)


def affine(step: Affine) -> Dispatch:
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


def _statistics(step: Norm | Affine | GroupNorm) -> dict[str, float]:
    return {"eps": float(step.eps), "centre": float(step.centre)}
