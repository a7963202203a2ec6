"""Recognises the networks that look at a picture: CLIP's image half, Depth Anything and YuNet."""

from pathlib import Path

from calotype.models.family import require_whole_layers
from calotype.models.sections import Section, Signatures, Unsupported, refuse_matching
from calotype.models.tool import Tool

_OTHER_DEPTH_MODELS: Signatures = (
    ("Depth Anything under its authors' own names", ("pretrained.blocks.", "depth_head.")),
    ("a MiDaS depth model", ("pretrained.", "scratch.refinenet1.")),
    ("a DPT depth model", ("dpt.encoder.", "neck.fusion_stage.")),
)
_OTHER_EDGE_MODELS: Signatures = (
    ("a PiDiNet edge detector", ("block1_1.conv1.", "attentions.0.")),
    ("an HED edge detector", ("block1.convs.0.", "block1.projection.")),
)
_CLIP_SIZES = {1024: "CLIP ViT-L", 1280: "CLIP ViT-H", 1664: "CLIP ViT-bigG"}
_DEPTH_SIZES = {384: "Small", 768: "Base", 1024: "Large"}
_YUNET_OUTPUTS = [f"{part}_{step}".encode() for part in ("cls", "obj", "kps") for step in (8, 32)]
_MAX_DETECTOR_BYTES = 4 << 20  # YuNet takes 0.2 MB


def recognise(section: Section) -> Tool | None:
    advice = "Choose Depth Anything V2 Small as transformers saves it."
    refuse_matching(section, _OTHER_DEPTH_MODELS, advice)
    refuse_matching(section, _OTHER_EDGE_MODELS, "Canny edges need no file.")
    tensors = section.tensors
    if section.has("backbone.embeddings.cls_token") and section.has("neck.fusion_stage."):
        size = _DEPTH_SIZES.get(tensors["backbone.embeddings.cls_token"].shape[-1], "")
        if section.config.get("depth_estimation_type") == "metric":
            raise Unsupported(section.path, "a depth model that measures in metres", advice)
        require_whole_layers(tensors, r"(?!neck\.convs\.).*\.(weight|bias)$")
        variant = f"Depth Anything {size}".strip()
        return Tool("depth", section.path, tensors, variant, config=section.config)
    if not section.has("vision_model.") or any(map(section.has, ("text_model.", "model."))):
        return None
    if not section.has("vision_model.embeddings.class_embedding"):
        raise Unsupported(section.path, "a SigLIP image encoder", "Choose CLIP ViT-H.")
    require_whole_layers(tensors, r"vision_model\.(?!embeddings\.)")
    variant = _CLIP_SIZES.get(tensors["vision_model.embeddings.class_embedding"].size, "CLIP")
    return Tool("image-encoder", section.path, tensors, variant, config=section.config)


def is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx" and path.is_file()


def recognise_onnx(path: Path) -> Tool:
    """By the names of its outputs, which come last in the file."""
    with path.open("rb") as file:
        content = file.read(_MAX_DETECTOR_BYTES)
    if not all(name in content for name in _YUNET_OUTPUTS):
        name = "an ONNX network other than a whole YuNet face detector"
        raise Unsupported(path, name, "Choose a .safetensors, .gguf or .pth file.")
    return Tool("detector", path, {}, "YuNet")
