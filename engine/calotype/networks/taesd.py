"""The tiny autoencoders TAESD, TAESDXL, TAEF1 and TAEF2.

They take latents in the denoiser's own scale, and pixels run from 0 to 1. Their layers are only
numbered: a block has named convolutions, and a convolution without a bias changes the resolution.
"""

from calotype.graph import ops
from calotype.graph.tensor import Tensor
from calotype.graph.weights import Weights

_LATENT_LIMIT = 3.0
_POOL_GROUPS = 4
_EPS = 1e-5


def decode(weights: Weights, x: Tensor) -> Tensor:
    first, *layers = weights.numbered("decoder")
    x = ops.tanh(x * (1 / _LATENT_LIMIT)) * _LATENT_LIMIT
    x = ops.relu(ops.conv(x, first["weight"], first["bias"]))
    for layer in layers:
        if "weight" not in layer:
            x = _block(layer, x)
        elif "bias" in layer:
            x = ops.conv(x, layer["weight"], layer["bias"])
        else:
            x = ops.conv(x, layer["weight"], upsample_to=(2 * x.shape[1], 2 * x.shape[2]))
    return x


def encode(weights: Weights, x: Tensor) -> Tensor:
    for layer in weights.numbered("encoder"):
        if "weight" not in layer:
            x = _block(layer, x)
        else:
            x = ops.conv(x, layer["weight"], layer.get("bias"), stride=1 if "bias" in layer else 2)
    return x


def _block(w: Weights, x: Tensor) -> Tensor:
    if "pool.0.weight" in w:
        pooled = w.group_norm("pool.1", w.linear("pool.0", x), _POOL_GROUPS, _EPS)
        x = w.linear("pool.3", ops.relu(pooled)) + x
    skip = w.linear("skip", x) if "skip.weight" in w else x
    x = ops.relu(w.conv("conv.2", ops.relu(w.conv("conv.0", x))))
    return ops.relu(w.conv("conv.4", x) + skip)
