"""RealPLKSR, with its pixel shuffle or with DySample."""

import math

import numpy as np

from calotype.graph import ops
from calotype.graph.tensor import OCTET, Tensor, require, table
from calotype.graph.weights import Weights
from calotype.networks import ragged
from calotype.networks.host import derived
from calotype.system.arrays import Floats

_NORM_GROUPS = 4
_COLOURS = 3


def real_plksr(w: Weights, pixels: Tensor) -> Tensor:
    """For each pixel, the pixels that replace it."""
    _, *blocks, last = w.numbered("feats")
    x = w.conv("feats.0", pixels)
    for number in range(1, len(blocks) + 1):
        x = ops.residual(x, _block(w / "feats" / number, w / "feats.1", x))
    x = ops.conv(x, last["weight"], last["bias"])
    shape = x.channels, _COLOURS
    repeating = derived("repeat", (), shape, lambda: np.eye(3, dtype="f4").repeat(shape[0] // 3, 0))
    x += ops.linear(pixels, repeating)
    resamples = any(name.startswith("to_img.") for name in w.parameters)
    return _dysample(w / "to_img", x) if resamples else x


def _block(w: Weights, first: Weights, x: Tensor) -> Tensor:
    """The first block shows which layers all of them have."""
    norms_first = "layer_norm.weight" in first
    if norms_first:
        x = w.layer_norm("layer_norm", x, 1e-6)
    x = w.conv("channel_mixer.2", ops.mish(w.conv("channel_mixer.0", x)))
    count, *_, side = w.shape("lk.conv.weight")
    kernel, bias, padding = w["lk.conv.weight"], w["lk.conv.bias"], (side // 2, side // 2)
    wide = ops.conv(ragged.narrow(x, 0, count), kernel, bias, padding=padding, side=side)
    rest = x.channels - count
    x = ragged.join(wide, ragged.narrow(x, count, rest)) if rest else wide
    if "attn.f.0.weight" in first:
        x = ops.sigmoid(w.conv("attn.f.0", x)) * x
    x = w.linear("refine", x)
    return x if norms_first else w.group_norm("norm", x, _NORM_GROUPS, 1e-5)


def _dysample(w: Weights, x: Tensor) -> Tensor:
    """Each group of channels is read at places of its own, and a last layer mixes them to colours.

    Both are linear, so here the mixing comes first, and only colours are read.
    """
    taps = x.channels // _COLOURS
    side, groups = math.isqrt(taps), w.shape("offset.bias")[0] // (2 * taps)
    shapes = {w.shape(f"{name}.weight") for name in ("offset", "scope")}
    fits = shapes == {(2 * groups * taps, x.channels, 1, 1)} and x.channels % groups == 0
    require(fits and w.shape("init_pos") == (1, 2 * groups * taps, 1, 1), "DySample does not fit")
    places = np.moveaxis(np.indices(x.shape[1:3]), 0, -1)[None]
    # From [tap][eight channels] to [colour][tap].
    colours = table(
        np.eye(taps * OCTET)
        .reshape(taps, OCTET, -1)[:, :_COLOURS]
        .swapaxes(0, 1)
        .reshape(x.channels, -1)
    )
    total = None
    if "end_conv.weight" in w:
        bias = w.stored("end_conv.bias")
        require(w.shape("end_conv.weight") == (_COLOURS, x.channels, 1, 1), "DySample gives no RGB")
        total = derived("by tap", [bias], (x.channels,), lambda: bias.array().repeat(taps))
    else:
        require(taps == 1, f"it lacks {w.prefix}end_conv")
    for group in range(groups):
        mixed = ops.linear(x, _mixing(w, x.channels, group, groups))
        read = ops.sample(mixed, places, _offsets(w, x, side, group), side=side, border=True)
        total = ops.linear(read, colours, total)
    assert total
    return total


def _mixing(w: Weights, channels: int, group: int, groups: int) -> Tensor:
    """One group's share of the colours, padded to eight."""
    stored = [w.stored("end_conv.weight")] if "end_conv.weight" in w else []

    def share() -> Floats:
        matrix = stored[0].array()[..., 0, 0] if stored else np.eye(_COLOURS, dtype="f4")
        own = np.arange(channels) // (channels // groups) == group
        return np.pad(matrix * own, [(0, OCTET - _COLOURS), (0, 0)])

    return derived(("group", group, groups), stored, (OCTET, channels), share)


def _offsets(w: Weights, x: Tensor, side: int, group: int) -> Tensor:
    """As `ops.sample` takes them: [tap][y, x], from the tap's own place. The file has
    [x, y][group][tap], from the pixel's."""
    count = 2 * side**2

    def own(name: str, factor: float = 1.0, less: Floats | float = 0.0) -> Tensor:
        stored = w.stored(name)
        shape = (count, x.channels) if name.endswith("weight") else (count,)

        def picked() -> Floats:
            values = stored.array().reshape(2, -1, side**2, *shape[1:])[::-1, group]
            return np.asarray(values.swapaxes(0, 1).reshape(shape) * factor - less, np.float32)

        return derived(("offsets", group), [stored], shape, picked)

    moves = ops.linear(x, own("offset.weight", 0.5), own("offset.bias", 0.5))
    start = own("init_pos", less=np.indices((side, side), "f4").reshape(2, -1).T.ravel())
    return ops.sigmoid(ops.linear(x, own("scope.weight"))) * moves + start
