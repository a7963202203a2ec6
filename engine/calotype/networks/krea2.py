"""Krea 2's transformer, under its makers' names. Every norm multiplies by 1 + its weight.

The encoder's layers are first fused into one state for each token of the text. Text and image then
pass through the blocks as one sequence, text first.
"""

import numpy as np

from calotype.graph import ops
from calotype.graph.tensor import Tensor, concat, weight
from calotype.graph.weights import Weights
from calotype.networks import ragged
from calotype.networks.host import derived
from calotype.networks.positions import Rotary
from calotype.networks.regions import RegionMask

EPS = 1e-5
PROJECTOR = "txtfusion.projector.weight"


def krea2(
    w: Weights, image: Tensor, text: Tensor, time: Tensor, rotary: Rotary, key_bias: Tensor
) -> Tensor:
    """The velocity of each image token. `text` is [tokens, the encoder's layers, width]."""
    time = w.linear("tmlp.2", ops.gelu_tanh(w.linear("tmlp.0", time)))
    shared_modulation = w.linear("tproj.1", ops.gelu_tanh(time))

    words = text.shape[0]
    text = _fused(
        w, text, key_bias.narrow(0, 0, words), rotary.mask and rotary.mask.among(0, words)
    )
    text = w.linear("txtmlp.1", _norm(w / "txtmlp.0", text))
    text = w.linear("txtmlp.3", ops.gelu_tanh(text))

    x = concat([text, w.linear("first", image)], axis=1)
    for block in w.numbered("blocks"):
        modulation = shared_modulation + block["mod.lin"]
        scale1, shift1, gate1, scale2, shift2, gate2 = modulation.split(6)
        normed = _norm(block / "prenorm", x, scale1) + shift1
        x = ops.residual(
            x, _attention(block / "attn", normed, key_bias, rotary.mask, rotary) * gate1
        )
        normed = _norm(block / "postnorm", x, scale2) + shift2
        x = ops.residual(x, _feed_forward(block / "mlp", normed) * gate2)

    scale, shift = (time + row for row in w["last.modulation.lin"].split(2, axis=0))
    x = _norm(w / "last.norm", x.narrow(1, text.rows, image.rows), scale) + shift
    return w.linear("last.linear", x)


def head_width(w: Weights) -> int:
    return w.shape("blocks.0.attn.qknorm.qnorm.scale")[-1]


def _fused(w: Weights, x: Tensor, key_bias: Tensor, mask: RegionMask | None) -> Tensor:
    """Each token's layers attend to one another and are mixed; then the tokens attend."""
    tokens, layers, width = x.shape
    for block in w.numbered("txtfusion.layerwise_blocks"):
        x = _plain_block(block, x, None, None)
    shares = _layer_shares(w, layers, width).split(layers, axis=0)
    first, *others = (each * share for each, share in zip(x.split(layers, 1), shares, strict=True))
    for other in others:
        first = ops.residual(first, other)
    x = first.reshape(1, tokens, width)
    for block in w.numbered("txtfusion.refiner_blocks"):
        x = _plain_block(block, x, key_bias, mask)
    return x


def _layer_shares(w: Weights, layers: int, width: int) -> Tensor:
    """The projector's numbers, each repeated along a row: [layers, width]. LoRAs change it, so it
    is turned on the device."""
    projector = weight(w.stored(PROJECTOR))  # as a matrix, although it has one row
    projector = w.patch(PROJECTOR, projector) if w.patch else projector
    identity = derived("identity", (), (layers, layers), lambda: np.eye(layers, dtype="f4"))
    ones = derived("ones", (), (width, 1), lambda: np.ones(width, "f4"))
    return ops.linear(ops.linear(identity, projector), ones)


def _plain_block(w: Weights, x: Tensor, key_bias: Tensor | None, mask: RegionMask | None) -> Tensor:
    x = ops.residual(x, _attention(w / "attn", _norm(w / "prenorm", x), key_bias, mask))
    return ops.residual(x, _feed_forward(w / "mlp", _norm(w / "postnorm", x)))


def _norm(w: Weights, x: Tensor, scale: Tensor | None = None) -> Tensor:
    gain = 1 + w["scale"]
    return ops.rms_norm(x, EPS, gain if scale is None else (1 + scale) * gain)


def _attention(
    w: Weights,
    x: Tensor,
    key_bias: Tensor | None,
    mask: RegionMask | None,
    rotary: Rotary | None = None,
) -> Tensor:
    projections = [w[f"w{name}.weight"] for name in "qkv"]
    q, k, v = ops.linear(x, concat(projections, axis=0)).split([p.rows for p in projections])
    q, k = _norm(w / "qknorm.qnorm", q), _norm(w / "qknorm.knorm", k)
    if rotary:
        q, k = rotary(q), rotary(k)
    heads = q.channels // w.shape("qknorm.qnorm.scale")[-1]
    attended = ragged.attention(q, k, v, heads, key_bias=key_bias, mask=mask)
    return w.linear("wo", ops.sigmoid(w.linear("gate", x)) * attended)


def _feed_forward(w: Weights, x: Tensor) -> Tensor:
    return w.linear("down", ops.silu(w.linear("gate", x)) * w.linear("up", x))
