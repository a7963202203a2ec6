"""Tells upscalers apart, and gives every RRDB network Real-ESRGAN's names."""

import math
import re
from collections.abc import Mapping

from calotype.formats.tensors import StoredTensor
from calotype.graph.tensor import require
from calotype.models.sections import Section, Unsupported
from calotype.models.tool import Signatures, Tool, refuse_matching

_ADVICE = "Choose an ESRGAN, Compact or SPAN upscaler."
_SWIN = ("conv_first.", "layers.0.residual_group.")
_OTHERS: Signatures = (
    ("an ESRGAN+ upscaler", ("model.1.sub.0.RDB1.conv1x1.",)),
    ("an SPSR upscaler", ("model.1.sub.", "get_g_nopadding.")),
    ("a HAT upscaler", (*_SWIN, "layers.0.residual_group.overlap_attn.")),
    ("an ATD upscaler", (*_SWIN, "layers.0.residual_group.td")),
    ("a Swin2SR upscaler", (*_SWIN, "patch_embed.proj.")),
    ("a SwinIR upscaler", _SWIN),
    ("a DAT or RGT upscaler", ("conv_first.", "before_RG.")),
    ("a DRCT upscaler", ("conv_first.", "layers.0.swin1.")),
    ("a GRL upscaler", ("conv_first.", "norm_start.")),
    ("an OmniSR upscaler", ("residual_layer.0.residual_layer.",)),
    ("a PLKSR or RealPLKSR upscaler", ("feats.0.", "feats.1.lk.")),
    ("a SAFMN upscaler", ("to_feat.", "feats.0.safm.")),
    ("a Real-CUGAN upscaler", ("unet1.conv1.", "unet2.conv1.")),
    ("a MoSR upscaler", ("gblocks.0.", "gblocks.1.fc1.")),
    ("a DITN upscaler", ("UFONE.0.",)),
    ("an RCAN upscaler", ("tail.1.", "body.0.body.0.body.")),
    ("an SCUNet restorer", ("m_head.0.", "m_tail.0.")),
    ("a GFPGAN face restorer", ("stylegan_decoder.",)),
    ("a CodeFormer face restorer", ("ft_layers.", "fuse_convs_dict.")),
)
_BSRGAN_NAMES = (
    (r"RRDB_trunk\.(\d+)\.RDB", r"body.\1.rdb"),
    (r"trunk_conv\.", "conv_body."),
    (r"upconv(\d)\.", r"conv_up\1."),
    (r"HRconv\.", "conv_hr."),
)
_COLOURS = 3


def recognise(section: Section) -> Tool | None:
    refuse_matching(section, _OTHERS, _ADVICE)
    tensors = section.tensors
    if section.has("model.1.sub.0.RDB"):
        return _rrdb(section, _from_old_esrgan(tensors))
    if section.has("body.0.rdb") or section.has("RRDB_trunk."):
        return _rrdb(section, _renamed(tensors, _BSRGAN_NAMES))
    if section.has("block_1.c1_r.") and section.has("conv_cat."):
        return _shuffling(section, "SPAN", "conv_1.eval_conv", "upsampler.0")
    layers = [re.fullmatch(r"body\.(\d{1,4})\.(weight|bias)", name) for name in tensors]
    if len(layers) > 2 and all(layers):
        last = max(int(layer[1]) for layer in layers if layer)
        return _shuffling(section, "Compact", "body.0", f"body.{last}")
    if section.has("conv_first."):
        raise Unsupported(section.path, "an upscaler of another architecture", _ADVICE)
    return None


def rrdb_scales(tensors: Mapping[str, object], inputs: int) -> tuple[int, int]:
    """By how much the picture is first folded into channels, and by how much it then grows."""
    doublings = sum(bool(re.fullmatch(r"conv_up\d\.weight", name)) for name in tensors)
    return math.isqrt(inputs // _COLOURS), 1 << doublings


def _rrdb(section: Section, tensors: Mapping[str, StoredTensor]) -> Tool:
    _, inputs, *kernel = tensors["conv_first.weight"].shape
    if kernel != [3, 3]:
        raise Unsupported(section.path, "an ESRGAN upscaler with other kernels than 3×3", _ADVICE)
    fold, growth = rrdb_scales(tensors, inputs)
    _require_rgb(section, inputs / max(fold, 1) ** 2, tensors["conv_last.weight"].shape[0])
    require(growth % fold == 0 and growth <= 8, "its scale is not a whole number up to 8")
    return Tool("upscaler", section.path, tensors, f"RRDB {growth // fold}×")


def _shuffling(section: Section, architecture: str, first: str, last: str) -> Tool:
    """The last layer has a channel for each colour of each new pixel."""
    _require_rgb(section, section.tensors[f"{first}.weight"].shape[1])
    outputs = section.tensors[f"{last}.weight"].shape[0]
    scale = math.isqrt(outputs // _COLOURS)
    require(0 < scale <= 8 and outputs == _COLOURS * scale**2, "its last layer gives no picture")
    return Tool("upscaler", section.path, section.tensors, f"{architecture} {scale}×")


def _require_rgb(section: Section, *channels: float) -> None:
    if set(channels) != {_COLOURS}:
        advice = "Choose one for RGB pictures."
        raise Unsupported(section.path, "an upscaler for greyscale or RGBA pictures", advice)


def _from_old_esrgan(tensors: Mapping[str, StoredTensor]) -> dict[str, StoredTensor]:
    """Its layers are only numbered, and each doubling takes three numbers."""
    numbered = filter(None, (re.fullmatch(r"model\.(\d{1,2})\.weight", name) for name in tensors))
    last = max((int(match[1]) for match in numbered), default=0)
    rules = [
        (r"model\.0\.", "conv_first."),
        (r"model\.1\.sub\.(\d+)\.RDB(\d)\.conv(\d)\.0\.", r"body.\1.rdb\2.conv\3."),
        (r"model\.1\.sub\.\d+\.(?=weight|bias)", "conv_body."),
        (rf"model\.{last}\.", "conv_last."),
        (rf"model\.{last - 2}\.", "conv_hr."),
        *((rf"model\.{number}\.", f"conv_up{number // 3}.") for number in range(3, last - 2, 3)),
    ]
    return _renamed(tensors, tuple(rules))


def _renamed(
    tensors: Mapping[str, StoredTensor], rules: tuple[tuple[str, str], ...]
) -> dict[str, StoredTensor]:
    renamed = {}
    for name, tensor in tensors.items():
        for pattern, replacement in rules:
            name = re.sub(f"^{pattern}", replacement, name)
        renamed[name] = tensor
    return renamed
