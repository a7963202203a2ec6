"""The kinds of file that work beside a model, told from real headers."""

import numpy as np
import pytest

from calotype.errors import InputError
from calotype.formats.writers import write_safetensors
from calotype.models import Unsupported, identify, open_model
from tests.support import manifests

KNOWN = {
    "control/clip-vision-h": ("image-encoder", None, "CLIP ViT-H"),
    "control/controlnet-flux1-union-pro-2": ("controlnet", "flux1", "Union Pro 2.0"),
    "control/controlnet-sdxl-union-promax": ("controlnet", "sdxl", "Union ProMax"),
    "control/controlnet-z-image-union-2.1-lite": ("controlnet", "z-image", "Union 2.1 lite"),
    "control/controlnet-z-image-union-2.1": ("controlnet", "z-image", "Union 2.1"),
    "control/depth-anything-v2-small": ("depth", None, "Depth Anything Small"),
    "control/ip-adapter-plus-sdxl-vit-h": ("ip-adapter", "sdxl", "plus"),
    "control/ip-adapter-sd15": ("ip-adapter", "sd1", ""),
    "control/ip-adapter-sdxl-vit-h": ("ip-adapter", "sdxl", ""),
    "control/upscaler-compact": ("upscaler", None, "Compact 4×"),
    "control/upscaler-rrdb-new": ("upscaler", None, "RRDB 4×"),
    "control/upscaler-rrdb-old": ("upscaler", None, "RRDB 4×"),
    "control/upscaler-span-folded": ("upscaler", None, "SPAN 4×"),
    "control/upscaler-span": ("upscaler", None, "SPAN 4×"),
    "parts/controlnet-flux1-instantx-union": ("controlnet", "flux1", "Union"),
    "parts/controlnet-sd15": ("controlnet", "sd1", ""),
}
REFUSED = {
    "control/edges-pidinet": "PiDiNet",
    "control/ip-adapter-flux1-xlabs-v2": "XLabs IP-Adapter",
    "parts/controlnet-flux1-xlabs": "XLabs ControlNet",
}


@pytest.mark.parametrize("name", KNOWN)
def test_real_headers(name):
    identity = identify(manifests.manifest(name))
    assert (identity.kind, identity.family, identity.variant) == KNOWN[name]


@pytest.mark.parametrize("name", REFUSED)
def test_other_real_headers_are_refused_by_name(name):
    with pytest.raises(Unsupported, match=REFUSED[name]):
        identify(manifests.manifest(name))


def test_every_control_manifest_is_covered():
    assert set(manifests.names("control")) <= {*KNOWN, *REFUSED, "control/faces-yunet"}


@pytest.mark.parametrize(
    ("names", "said"),
    [
        ("conv_first.weight layers.0.residual_group.blocks.0.norm1.weight", "SwinIR"),
        ("conv_first.weight layers.0.residual_group.overlap_attn.qkv.weight", "HAT"),
        ("params_ema.conv_first.weight params_ema.norm_start.weight", "GRL"),
        ("feats.0.weight feats.1.channe_mixer.0.weight", "PLKSR"),
        ("residual_layer.0.residual_layer.0.layer.0.fn.0.weight input.weight", "OmniSR"),
        ("model.0.weight model.1.sub.0.RDB1.conv1x1.weight", r"ESRGAN\+"),
        ("conv_first.weight stem.weight", "upscaler of another architecture"),
        ("lora_controlnet zero_convs.0.0.weight", "Control-LoRA"),
        ("difference control_model.zero_convs.0.0.weight", "difference"),
        ("control_all_x_embedder.2-1.weight control_layers.0.after_proj.weight", "version 1"),
        ("ip_adapter.0.to_q_lora.down.weight image_proj.proj.0.weight", "FaceID"),
        ("vision_model.head.probe vision_model.post_layernorm.weight", "SigLIP"),
    ],
)
def test_other_architectures_are_refused_by_name(names, said, tmp_path):
    tensors = {name: np.zeros((2, 2), np.float32) for name in names.split()}
    with pytest.raises(Unsupported, match=said):
        identify(write_safetensors(tmp_path / "other.safetensors", tensors))


def test_an_onnx_file_that_is_no_detector(tmp_path):
    (path := tmp_path / "pose.onnx").write_bytes(b"\x08\x06\x12\x07pytorch" + bytes(100))
    with pytest.raises(Unsupported, match="ONNX network other than"):
        identify(path)


def test_a_tool_is_no_model(tmp_path):
    path = manifests.sparse_file("control/upscaler-compact", tmp_path / "compact.safetensors")
    with pytest.raises(InputError, match="upscaler"):
        open_model(path)
