"""Says what a file or folder holds, from its headers alone."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from calotype.errors import InputError
from calotype.formats import TensorFile
from calotype.graph.weights import MissingWeight
from calotype.models.base import Part, Role
from calotype.models.family import FAMILIES, PartRequirement
from calotype.models.loading import controls, selectors, upscalers, vision
from calotype.models.loading.registry import PART_KINDS
from calotype.models.sections import (
    Section,
    Unsupported,
    read_sections,
    refuse_matching,
    split_file,
)
from calotype.models.tool import TOOL_TITLES, Tool, ToolKind

Kind = Literal["checkpoint", "denoiser", "vae", "text-encoder", "lora", "embedding"] | ToolKind
_ADAPTER = re.compile(
    r"[._]lora(_down|_up|_A|_B|_linear_layer|\d?\.down|\d?\.up)\b|\.(hada_w|lokr_|oft_)"
    r"|\.diff(_b)?$|^(lora|lycoris)_"
)
_TRAINER_PREFIX = re.compile(r"^(params(_ema)?\.)?(module\.)?")
_EMBEDDING = re.compile(r"emb_params|string_to_(param|token)\..*|clip_[lg]|<[^>]*>")

# The first row whose prefixes all occur wins. These are tested before any family, because most
# of them share their block names with one.
_SIGNATURES = (
    ("an AuraFlow model", ("register_tokens",)),
    ("a Stable Diffusion 3 model", ("joint_blocks.",)),
    ("a Stable Diffusion 3 model", ("pos_embed.proj.", "context_embedder.")),
    ("a Stable Cascade model", ("clip_txt_pooled_mapper.",)),
    ("a Stable Video Diffusion model", ("input_blocks.1.0.time_stack.",)),
    ("a Stable Video Diffusion model", ("down_blocks.0.resnets.0.temporal_res_block.",)),
    ("an AnimateDiff motion module", ("down_blocks.0.motion_modules.",)),
    ("a ModelScope video model", ("transformer_in.",)),
    ("a ModelScope video model", ("input_blocks.1.0.temopral_conv.",)),  # spelt so
    ("a Kolors model", ("encoder_hid_proj.weight", "add_embedding.")),
    ("a Chroma model", ("distilled_guidance_layer.",)),
    ("a HunyuanVideo or HunyuanImage model", ("txt_in.individual_token_refiner.",)),
    ("a HunyuanVideo or HunyuanImage model", ("context_embedder.token_refiner.",)),
    ("a Hunyuan-DiT model", ("text_embedding_padding",)),
    ("a Lumina 2 model", ("time_caption_embed.",)),
    ("a Wan video model", ("head.modulation",)),
    ("a Wan video model", ("condition_embedder.", "patch_embedding.")),
    ("a HiDream model", ("double_stream_blocks.", "caption_projection.")),
    ("an LTX-Video model", ("patchify_proj.",)),
    ("an LTX-Video model", ("proj_in.", "scale_shift_table")),
    ("a PixArt or Sana model", ("caption_projection.", "scale_shift_table")),
    ("a PixArt or Sana model", ("t_block.", "y_embedder.")),
    ("an Ideogram 4 model", ("llm_cond_proj.", "embed_image_indicator.")),
    ("a MOSS-Image model", ("layers.0.proj.ffn_up_gate.",)),
    ("an ERNIE-Image model", ("layers.0.adaLN_sa_ln.",)),
    ("a vector-quantised autoencoder", ("quantize.embedding.",)),
)


@dataclass(frozen=True)
class Identity:
    path: Path
    kind: Kind
    family: str | None  # None for LoRAs, embeddings and parts that several families share
    variant: str
    parts: Mapping[Role, Part]
    metadata: Mapping[str, Any]
    tool: Tool | None = None  # for the kinds that work beside a model

    def needs(self) -> tuple[PartRequirement, ...]:
        """The parts that a checkpoint or denoiser works with and does not hold itself."""
        if "denoiser" not in self.parts:
            return ()
        needs = FAMILIES[str(self.family)].needs(self.parts)
        return tuple(need for need in needs if need.role not in self.parts)


def identify(source: Path | TensorFile) -> Identity:
    """Raises InputError for anything unusable; Unsupported if it can say what that is."""
    path = source if isinstance(source, Path) else source.path
    try:
        if isinstance(source, Path) and vision.is_onnx(path):
            return _of_tool(vision.recognise_onnx(path), {})
        sections = read_sections(source) if isinstance(source, Path) else split_file(source)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    metadata = sections[0].metadata if sections else {}
    if len(sections) == 1 and (tool := _recognise_tool(sections[0])):
        return _of_tool(tool, metadata)
    is_adapter = any(_ADAPTER.search(name) for section in sections for name in section.tensors)
    # Merges sometimes leave an adapter's tensors behind in a whole checkpoint.
    if is_adapter and not any(section.slot == "vae" for section in sections):
        return Identity(path, "lora", None, "", {}, metadata)
    if _is_embedding(sections):
        return Identity(path, "embedding", None, "", {}, metadata)

    if any(section.slot == "denoiser" for section in sections):
        sections = [section for section in sections if section.slot]  # the rest are leftovers
    parts = {part.role: part for section in sections if (part := _recognise(section))}
    if denoiser := parts.get("denoiser"):
        kind: Kind = "checkpoint" if len(parts) > 1 else "denoiser"
        return Identity(path, kind, denoiser.family, denoiser.variant, parts, metadata)
    if not parts or any(section.slot == "denoiser" for section in sections):
        raise Unsupported(path, _unknown(sections, metadata))
    first = parts.get("vae") or next(iter(parts.values()))
    kind = "vae" if first.role in ("vae", "tiny_vae") else "text-encoder"
    return Identity(path, kind, first.family, first.variant, parts, metadata)


def open_tool(source: Path | TensorFile, *kinds: ToolKind) -> Tool:
    """Raises InputError unless the file holds one of these kinds."""
    identity = identify(source)
    if identity.tool is None or identity.tool.kind not in kinds:
        wanted = " or ".join(TOOL_TITLES[kind] for kind in kinds)
        found = identity.tool.title if identity.tool else f"a file of the kind {identity.kind!r}"
        raise InputError(f"{identity.path} is {found}. Choose {wanted}.", file=identity.path)
    return identity.tool


def _of_tool(tool: Tool, metadata: Mapping[str, Any]) -> Identity:
    return Identity(tool.path, tool.kind, tool.family, tool.variant, {}, metadata, tool)


def _recognise_tool(section: Section) -> Tool | None:
    bare = {_TRAINER_PREFIX.sub("", name): tensor for name, tensor in section.tensors.items()}
    section = replace(section, tensors=bare)
    with _reporting_file_errors(section):
        found = (module.recognise(section) for module in (controls, selectors, upscalers, vision))
        if tool := next(filter(None, found), None):
            _require_arrays(tool)
    return tool


def _require_arrays(tool: Tool) -> None:
    """Networks index and divide by their tensors' sides. SPAN's `no_norm` is only a marker."""
    for name, tensor in tool.tensors.items():
        if name != "no_norm" and not (tensor.shape and all(tensor.shape)):
            raise tool.damaged(f"{name[:100]} is empty or a single number")


def _recognise(section: Section) -> Part | None:
    refuse_matching(section, _SIGNATURES)
    recognisers = [family.recognise for family in FAMILIES.values()]
    recognisers += [kind.recognise for kind in PART_KINDS.values()]
    with _reporting_file_errors(section):
        return next((part for recognise in recognisers if (part := recognise(section))), None)


@contextmanager
def _reporting_file_errors(section: Section) -> Iterator[None]:
    try:
        yield
    except (LookupError, ValueError, TypeError) as error:
        raise InputError(
            f"{section.path} is incomplete or damaged: it looks like a known network, but "
            f"{_fault(error)}. Download it again."
        ) from error


def _fault(error: Exception) -> str:
    if isinstance(error, KeyError | MissingWeight):
        return f"it lacks the tensor {error.args[0]}"
    return "its tensors have other shapes"


def _is_embedding(sections: Sequence[Section]) -> bool:
    tensors = {name: tensor for section in sections for name, tensor in section.tensors.items()}
    if len(tensors) == 1:  # diffusers names the only tensor after its trigger word
        shape = next(iter(tensors.values())).shape
        if len(shape) in (1, 2) and shape[-1] in (768, 1024, 1280):
            return True
    return bool(tensors) and all(_EMBEDDING.fullmatch(name) for name in tensors)


def _unknown(sections: Sequence[Section], metadata: Mapping[str, Any]) -> str:
    claims = [section.config.get("_class_name") for section in sections]
    claims += [metadata.get("modelspec.architecture"), metadata.get("general.architecture")]
    claim = next(filter(None, claims), None)
    return f"a model of the kind {str(claim)[:60]!r}" if claim else "an unknown kind of model"
