"""The VAE of Wan 2.1 and Qwen-Image for one frame, under Wan's names. Pixels run from -1 to 1.

Its kernels are the last time slices of the stored ones: all earlier frames are zeros.
"""

from calotype.graph import ops
from calotype.graph.tensor import Tensor
from calotype.graph.weights import Weights
from calotype.networks import ragged

_EPS = 1e-12


def decode(weights: Weights, x: Tensor) -> Tensor:
    w = weights / "decoder"
    x = middle(w / "middle", w.conv("conv1", weights.linear("conv2", x)))
    for layer in w.numbered("upsamples"):
        if "resample.1.weight" in layer:
            x = layer.conv("resample.1", x, upsample_to=(2 * x.shape[1], 2 * x.shape[2]))
        else:
            x = residual(layer, x)
    return head(w / "head", x)


def encode(weights: Weights, x: Tensor) -> Tensor:
    """The latent's mean in the first half of the channels, its log variance in the second."""
    w = weights / "encoder"
    x = w.conv("conv1", x)
    for layer in w.numbered("downsamples"):
        if "resample.1.weight" in layer:
            x = layer.conv("resample.1", x, stride=2, padding=(0, 1))
        else:
            x = residual(layer, x)
    return weights.linear("conv1", head(w / "head", middle(w / "middle", x)))


def middle(w: Weights, x: Tensor) -> Tensor:
    return residual(w / 2, _attention(w / 1, residual(w / 0, x)))


def residual(w: Weights, x: Tensor) -> Tensor:
    skip = w.linear("shortcut", x) if "shortcut.weight" in w else x
    x = w.conv("residual.2", ops.silu(_norm(w / "residual.0", x)))
    return w.conv("residual.6", ops.silu(_norm(w / "residual.3", x))) + skip


def head(w: Weights, x: Tensor) -> Tensor:
    return w.conv("2", ops.silu(_norm(w / 0, x)))


def _norm(w: Weights, x: Tensor) -> Tensor:
    return ops.rms_norm(x, _EPS, w["gamma"])


def _attention(w: Weights, image: Tensor) -> Tensor:
    batch, height, width, channels = image.shape
    x = image.reshape(batch, height * width, channels)
    q, k, v = w.linear("to_qkv", _norm(w / "norm", x)).split(3)
    return (w.linear("proj", ragged.attention(q, k, v, 1)) + x).reshape(*image.shape)
