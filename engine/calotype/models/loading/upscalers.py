"""Tells upscalers apart, and gives every RRDB network Real-ESRGAN's names."""

import math
import re
from collections.abc import Iterable, Mapping

from calotype.formats.tensors import StoredTensor
from calotype.graph.tensor import require
from calotype.models.family import require_whole_layers
from calotype.models.names import respelt
from calotype.models.sections import Section, Signatures, Unsupported, refuse_matching
from calotype.models.tool import Tool

_ADVICE = "Choose an ESRGAN, Compact, SPAN, RealPLKSR or DAT upscaler."
_SWIN = ("conv_first.", "layers.0.residual_group.")
_OTHERS: Signatures = (
    ("an ESRGAN+ upscaler", ("model.1.sub.0.RDB1.conv1x1.",)),
    ("an SPSR upscaler", ("model.1.sub.", "get_g_nopadding.")),
    ("a HAT upscaler", (*_SWIN, "layers.0.residual_group.overlap_attn.")),
    ("an ATD upscaler", (*_SWIN, "layers.0.residual_group.td")),
    ("a Swin2SR upscaler", (*_SWIN, "patch_embed.proj.")),
    ("a SwinIR upscaler", _SWIN),
    ("an RGT upscaler", ("conv_first.", "before_RG.", "layers.0.blocks.0.mlp.")),
    ("a DRCT upscaler", ("conv_first.", "layers.0.swin1.")),
    ("a GRL upscaler", ("conv_first.", "norm_start.")),
    ("an OmniSR upscaler", ("residual_layer.0.residual_layer.",)),
    ("a PLKSR upscaler", ("feats.1.channe_mixer.",)),  # spelt so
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
_PLKSR_LAYERS = (
    r"(feats\.\d+(\.(layer_norm|channel_mixer\.[02]|lk\.conv|attn\.f\.0|refine|norm))?"
    r"|to_img\.(end_conv|offset))\.(weight|bias)$"
)
_PLKSR_OTHERS = r"to_img\.(scope\.weight|init_pos)$"
_DAT_BLOCK = r"layers\.\d+\.blocks\.\d+\."
_DAT_LAYERS = (
    r"(conv_(first|last|before_upsample\.0)|before_RG\.1|norm|upsample\.[024]"
    rf"|(conv_after_body|layers\.\d+\.conv)(\.[024])?|{_DAT_BLOCK}(norm[12]|ffn\.(fc[12]|sg\.(norm|conv))"
    r"|attn\.(proj|(dwconv|(channel|spatial)_interaction)\.\d|attns\.[01]\.pos\.pos(_proj|[123]\.[02]))))"
    r"\.(weight|bias|running_mean|running_var)$"
)
_DAT_OTHERS = rf"{_DAT_BLOCK}attn\.(qkv\.(weight|bias)|temperature|attns\.[01]\.rpe_biases)$"
_DAT_UNUSED = re.compile(r"\.(attn_mask_[01]|relative_position_index|num_batches_tracked)$")


def recognise(section: Section) -> Tool | None:
    refuse_matching(section, _OTHERS, _ADVICE)
    tensors = section.tensors
    if section.has("model.1.sub.0.RDB"):
        return _rrdb(section, _from_old_esrgan(tensors))
    if section.has("body.0.rdb") or section.has("RRDB_trunk."):
        return _rrdb(section, _renamed(tensors, _BSRGAN_NAMES))
    if section.has("block_1.c1_r.") and section.has("conv_cat."):
        return _shuffling(section, "SPAN", "conv_1.eval_conv", "upsampler.0")
    if section.has("feats.") and any(".lk." in name for name in tensors):
        return _real_plksr(section)
    if section.has("before_RG.") and section.has("layers.0.blocks.0.ffn."):
        return _dat(section)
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


def _real_plksr(section: Section) -> Tool:
    tensors = section.tensors
    if "feats.1.weight" in tensors or "feats.0.1.weight" in tensors:
        raise _variant(section, "RealPLKSR", "pixels folded into channels")
    _require_known(section, "RealPLKSR", tensors, _PLKSR_LAYERS, _PLKSR_OTHERS)
    _require_rgb(section, tensors["feats.0.weight"].shape[1])
    height, width = tensors["feats.1.lk.conv.weight"].shape[2:]
    if height != width or width % 2 == 0 or width == 1:
        raise _variant(section, "RealPLKSR", f"kernels of {height}×{width}")
    last = max(int(name.split(".")[1]) for name in tensors if name.startswith("feats."))
    scale = _scale(section, "RealPLKSR", tensors[f"feats.{last}.weight"].shape[0] / _COLOURS)
    sampling = " DySample" * section.has("to_img.")
    return Tool("upscaler", section.path, tensors, f"RealPLKSR{sampling} {scale}×")


def _dat(section: Section) -> Tool:
    tensors = {name: t for name, t in section.tensors.items() if not _DAT_UNUSED.search(name)}
    _require_known(section, "DAT", tensors, _DAT_LAYERS, _DAT_OTHERS)
    _require_rgb(section, tensors["conv_first.weight"].shape[1])
    if section.has("conv_last.") or section.has("conv_before_upsample."):
        _require_rgb(section, tensors["conv_last.weight"].shape[0])
        shapes = (t.shape for name, t in tensors.items() if re.match(r"upsample.*weight", name))
        area = math.prod(outputs / inputs for outputs, inputs, *_ in shapes)
    else:
        area = tensors["upsample.0.weight"].shape[0] / _COLOURS
    return Tool("upscaler", section.path, tensors, f"DAT {_scale(section, 'DAT', area)}×")


def _require_known(
    section: Section,
    architecture: str,
    tensors: Mapping[str, StoredTensor],
    layers: str,
    others: str,
) -> None:
    """A file with a stranger's layer is another variant, whatever else it lacks."""
    known = re.compile(f"{layers}|{others}")
    for name in sorted(name for name in tensors if not known.match(name)):
        raise _variant(section, architecture, f"an unknown layer ({name[:100]})")
    require_whole_layers(tensors, layers)


def _scale(section: Section, architecture: str, area: float) -> int:
    scale = math.isqrt(int(area))
    if scale**2 != area or not 0 < scale <= 8:
        raise _variant(section, architecture, "another way of enlarging")
    return scale


def _variant(section: Section, architecture: str, feature: str) -> Unsupported:
    return Unsupported(
        section.path, f"a variant of {architecture} with {feature}", "Choose another."
    )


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
    return _renamed(tensors, rules)


def _renamed(
    tensors: Mapping[str, StoredTensor], rules: Iterable[tuple[str, str]]
) -> dict[str, StoredTensor]:
    at_start = [(f"^{pattern}", replacement) for pattern, replacement in rules]
    return {respelt(name, at_start): tensor for name, tensor in tensors.items()}
