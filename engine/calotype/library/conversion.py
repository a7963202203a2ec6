"""Quantises a model into a GGUF file that ComfyUI-GGUF and stable-diffusion.cpp also read."""

import json
import math
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from calotype.arrays import Shape
from calotype.errors import InputError, Message, OptionName
from calotype.formats import open_tensors
from calotype.formats.converting import converted
from calotype.formats.encodings import ENCODINGS
from calotype.formats.gguf import ORIGINAL_SHAPE
from calotype.formats.tensors import Parameter, StoredTensor, pieces
from calotype.formats.writers import Advance, stored, write_gguf
from calotype.models import flow_names, identify
from calotype.models.base import Part
from calotype.models.sections import CONFIG_KEY, CONFIG_VERSION, read_sections

VERSION = 1  # of the choices made here, written as `calotype.conversion`

#: The types that can be written, with llama.cpp's `general.file_type` for each.
TYPES = {
    "Q8_0": 7, "Q6_K": 18, "Q5_K": 16, "Q5_1": 9, "Q5_0": 8, "Q4_K": 14, "Q4_1": 3, "Q4_0": 2,
    "Q3_K": 11, "Q2_K": 10, "F16": 1, "BF16": 32,
}  # fmt: skip
# For rows that are whole blocks of 32 values but not of 256.
_NARROWER = {"Q6_K": "Q8_0", "Q5_K": "Q5_1", "Q4_K": "Q5_0", "Q3_K": "Q4_0", "Q2_K": "Q4_0"}
_ARCHITECTURES = {
    "sd1": "sd1", "sd2": "sd1", "sdxl": "sdxl", "flux1": "flux", "flux2-klein": "flux",
    "z-image": "lumina2", "t5": "t5encoder", "qwen3": "qwen3",
}  # fmt: skip
_LLAMA_CPP_NAMES = {"t5": flow_names.T5_LLAMA_CPP, "qwen3": flow_names.QWEN3_LLAMA_CPP}
# Layers whose rounding shows most in the picture: embedders, last layers and Z-Image's refiners.
_DELICATE = re.compile(
    r"(time_embed|label_emb|input_blocks\.0\.0|out|(txt|img|time|vector|guidance)_in|final_layer"
    r"|(t|x|cap)_embedder|(context|noise)_refiner)\.|.*(attn_rel_b|relative_attention_bias)\."
)
_DENOISER_PREFIX = "model.diffusion_model."
_LARGE_ENCODER_PREFIX = re.compile(r"text_encoders\.(t5|llm|qwen)")
_OTHER_NETWORKS = ("first_stage_model.", "vae.", "cond_stage_model.", "conditioner.", "text_enc")
_KEPT_METADATA = re.compile(r"modelspec\.(?!hash_|thumbnail)")  # title, licence, resolution
_SMALL = 1024  # values; smaller tensors stay F32
_FOLDED_ROW = 256


@dataclass(frozen=True)
class Conversion:
    """Planned from headers alone. Nothing is read or computed until `write`."""

    tensors: Mapping[str, StoredTensor]
    metadata: Mapping[str, Any]
    notices: tuple[str, ...]

    @property
    def size(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors.values())

    def write(self, path: Path, advance: Advance | None = None) -> None:
        try:
            if self.size > (free := shutil.disk_usage(path.absolute().parent).free):
                raise InputError(
                    f"{path} needs {self.size / 1e9:.1f} GB, but its disk has {free / 1e9:.1f} GB "
                    "free. Free some space, or write it elsewhere with -o."
                )
            write_gguf(path, self.tensors, self.metadata, advance)
        except OSError as error:
            raise InputError(
                f"{path} cannot be written ({error.strerror}). Choose another place with -o."
            ) from None


def plan_conversion(
    path: Path, type_name: str, *, denoiser_only: bool = False, fold: bool = False
) -> Conversion:
    """`fold` stores a UNet's convolutions in rows of 256, so that they can be quantised too."""
    identity = identify(path)
    parts = identity.parts
    part = parts.get("denoiser") or parts.get("t5") or parts.get("qwen3")
    if part is None:
        raise InputError(
            f"{path} holds no denoiser, T5 or Qwen3. VAEs, CLIP encoders and LoRAs are too small "
            "to gain from quantising; use the file as it is."
        )
    architecture = _ARCHITECTURES.get(part.role) or _ARCHITECTURES[str(part.family)]
    if fold and architecture not in ("sd1", "sdxl"):
        raise InputError(
            OptionName("fold"), f" is for SD1, SD2 and SDXL, and {path} is none. Leave it out."
        )
    metadata: dict[str, Any] = {
        "general.architecture": architecture,
        "general.quantization_version": 2,
        "general.file_type": TYPES[type_name],
        "calotype.conversion": VERSION,
        **{key: str(text) for key, text in identity.metadata.items() if _KEPT_METADATA.match(key)},
    }
    whole = identity.kind == "checkpoint" and part.path == path and not denoiser_only
    prefix = _DENOISER_PREFIX if whole else ""
    tensors: dict[str, StoredTensor] = {}
    for name, tensor in _named_for_gguf(part):
        shape = _folded(tensor.shape) if fold else tensor.shape
        if shape != tensor.shape:
            metadata[ORIGINAL_SHAPE + prefix + name] = list(tensor.shape)
        encoding = _encoding_for(name, tensor, shape, type_name)
        tensors[prefix + name] = converted(tensor, encoding, part.path, name).reshaped(shape)
    if whole:
        tensors |= _other_networks(path, type_name)
    _carry_settings(part, whole, tensors, metadata)

    notices: list[str] = []
    if any(piece.encoding.block_size > 1 for t in part.tensors.values() for piece in pieces(t)):
        notices.append(f"{path.name} is quantised already. The original would give a better file.")
    if identity.kind == "checkpoint" and not whole:
        notices.append(
            Message(
                "Only the denoiser is written. Give its text encoders and VAE with ",
                OptionName("parts"),
                ".",
            )
        )
    return Conversion(tensors, metadata, tuple(notices))


def _named_for_gguf(part: Part) -> Iterator[tuple[str, Parameter]]:
    """Denoisers have their makers' names already; text encoders get llama.cpp's."""
    table = _LLAMA_CPP_NAMES.get(part.role, {})
    for alias in flow_names.aliases(table, part.tensors):
        tensor = part.tensors[alias.target]
        if math.prod(tensor.shape) > 1:  # the rest are markers
            yield alias.name, tensor


def _folded(shape: Shape) -> Shape:
    count = math.prod(shape)
    if len(shape) > 1 and count > _SMALL and count % _FOLDED_ROW == 0 and shape[-1] % _FOLDED_ROW:
        return count // _FOLDED_ROW, _FOLDED_ROW
    return shape


def _encoding_for(name: str, tensor: Parameter, shape: Shape, type_name: str) -> str:
    if len(shape) < 2 or math.prod(shape) <= _SMALL or not name.endswith(".weight"):
        return "F32"
    if ENCODINGS[type_name].block_size == 1:
        return type_name
    if len(shape) == 2 and not _DELICATE.match(name):
        for candidate in (type_name, _NARROWER.get(type_name, type_name)):
            if shape[1] % ENCODINGS[candidate].block_size == 0:
                return candidate
    return "BF16" if pieces(tensor)[0].encoding.name == "BF16" else "F16"


def _other_networks(path: Path, type_name: str) -> dict[str, StoredTensor]:
    """Under the names that they have. Only T5 and Qwen3 are large enough to quantise."""
    tensors = {}
    for name, tensor in open_tensors(path).tensors.items():
        if name.startswith(_OTHER_NETWORKS) and tensor.size:
            if _LARGE_ENCODER_PREFIX.match(name):
                encoding = _encoding_for(name, tensor, tensor.shape, type_name)
            else:
                own = tensor.encoding.name
                encoding = own if own in ("F32", "F16", "BF16") else "F16"
            tensors[name] = converted(tensor, encoding, path, name).reshaped(tensor.shape or (1,))
    return tensors


def _carry_settings(
    part: Part, whole: bool, tensors: dict[str, StoredTensor], metadata: dict[str, Any]
) -> None:
    """What the source said in files beside it, in markers or in its name."""
    sections = read_sections(part.path)
    own = next((s for s in sections if s.slot == "denoiser"), sections[0])
    configs = {s.slot: s.config for s in sections if whole and s.slot}
    configs["denoiser" if part.role == "denoiser" else "text_encoder"] = own.config
    if "distilled" in part.config:
        configs["denoiser"] = {**own.config, "pipeline": {"is_distilled": part.config["distilled"]}}
    configs = {
        slot: each for slot, each in (configs | {"scheduler": own.scheduler}).items() if each
    }
    if configs:
        metadata[CONFIG_KEY] = json.dumps({"version": CONFIG_VERSION, **configs})
    if part.role == "qwen3":
        metadata["qwen3.rope.freq_base"] = part.config["rope_base"]
    markers = {"v_pred": part.config.get("prediction") == "v"}
    markers["ztsnr"] = bool(part.config.get("zero_terminal_snr"))
    # GGUF has no empty tensors, so these markers hold one number.
    tensors |= {name: stored(np.zeros(1, np.float32)) for name, on in markers.items() if on}
