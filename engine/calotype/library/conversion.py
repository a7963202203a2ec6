"""Quantises a model into a GGUF file, or into int8 safetensors, as other programs read them."""

import json
import math
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from calotype.errors import InputError, Message, OptionName
from calotype.formats import open_tensors, rotation
from calotype.formats.conversion import as_int8_convrot, converted
from calotype.formats.encodings import ENCODINGS
from calotype.formats.gguf import ORIGINAL_SHAPE
from calotype.formats.tensors import Parameter, StoredTensor, pieces
from calotype.formats.writers import Advance, stored, write_gguf, write_safetensors
from calotype.models import identify, names
from calotype.models.base import Part
from calotype.models.family import GgufRules
from calotype.models.loading.registry import gguf_rules
from calotype.models.sections import CONFIG_KEY, CONFIG_VERSION, read_sections
from calotype.system.arrays import Shape
from calotype.system.units import file_size

VERSION = 1  # of the choices made here, written as `calotype.conversion`

#: With llama.cpp's `general.file_type` for each.
GGUF_TYPES = {
    "Q8_0": 7, "Q6_K": 18, "Q5_K": 16, "Q5_1": 9, "Q5_0": 8, "Q4_K": 14, "Q4_1": 3, "Q4_0": 2,
    "Q3_K": 11, "Q2_K": 10, "F16": 1, "BF16": 32,
}  # fmt: skip
INT8 = "INT8"  # ConvRot, which GGUF has no type for
TYPES = (*GGUF_TYPES, INT8)
# For rows that are whole blocks of 32 values but not of 256.
_NARROWER = {"Q6_K": "Q8_0", "Q5_K": "Q5_1", "Q4_K": "Q5_0", "Q3_K": "Q4_0", "Q2_K": "Q4_0"}
_DENOISER_PREFIX = "model.diffusion_model."
_LARGE_ENCODER_PREFIX = re.compile(r"text_encoders\.(t5|llm|qwen|mistral)")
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
    suffix: str

    @property
    def size(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors.values())

    def write(self, path: Path, advance: Advance | None = None) -> None:
        folder = path.absolute().parent
        try:
            # First, for a read-only disk also seems full.
            tempfile.TemporaryFile(dir=folder).close()
            if self.size > (free := shutil.disk_usage(folder).free):
                raise InputError(
                    f"{path} needs {file_size(self.size)}, but its disk has {file_size(free)} "
                    "free. Free some space, or write it elsewhere.",
                    file=path,
                )
            write = write_gguf if self.suffix == ".gguf" else write_safetensors
            write(path, self.tensors, self.metadata, advance)
        except OSError as error:
            raise InputError(
                f"{path} cannot be written ({error.strerror}). Choose another place.", file=path
            ) from None


def plan_conversion(
    path: Path, type_name: str, *, denoiser_only: bool = False, fold: bool = False
) -> Conversion:
    """`fold` stores a UNet's convolutions in rows of 256, so that they can be quantised too."""
    identity = identify(path)
    ruled = {role: rules for role, part in identity.parts.items() if (rules := gguf_rules(part))}
    if not ruled:
        raise InputError(
            f"{path} holds no denoiser, T5, Qwen or Mistral. VAEs, CLIP encoders and LoRAs are "
            "too small to gain from quantising; use the file as it is."
        )
    role = "denoiser" if "denoiser" in ruled else next(iter(ruled))
    part, rules = identity.parts[role], ruled[role]
    if fold and not rules.foldable:
        raise InputError(
            OptionName("fold"), f" is for SD1, SD2 and SDXL, and {path} is none. Leave it out."
        )
    as_gguf = type_name != INT8
    if fold and not as_gguf:
        raise InputError(OptionName("fold"), " is for GGUF types, not for INT8. Leave it out.")
    if (
        not as_gguf
        and rules.metadata(part).metadata
        and "general.architecture" in identity.metadata
    ):
        raise InputError(
            f"{path} has settings that only GGUF can hold. Convert its safetensors original."
        )
    metadata: dict[str, Any] = {
        "calotype.conversion": VERSION,
        **{key: str(text) for key, text in identity.metadata.items() if _KEPT_METADATA.match(key)},
    }
    whole = identity.kind == "checkpoint" and part.path == path and not denoiser_only
    prefix = _DENOISER_PREFIX if whole else ""
    tensors: dict[str, StoredTensor] = {}
    for name, tensor in _named_for_gguf(part, rules) if as_gguf else _under_own_names(part):
        shape = _folded(tensor.shape) if fold else tensor.shape
        if shape != tensor.shape:
            metadata[ORIGINAL_SHAPE + prefix + name] = list(tensor.shape)
        encoding = _encoding_for(name, tensor, shape, type_name, rules.delicate)
        tensors |= _written(prefix + name, tensor, shape, encoding, part.path)
    if whole:
        tensors |= _other_networks(path, type_name, ruled.values())
    _carry_settings(part, rules, whole, tensors, metadata)
    if as_gguf:
        general = {
            "general.architecture": rules.architecture,
            "general.quantization_version": 2,
            "general.file_type": GGUF_TYPES[type_name],
        }
        metadata = general | metadata | dict(rules.metadata(part).metadata)
    else:
        metadata = {key: str(value) for key, value in metadata.items()}

    notices: list[str] = []
    left_out = rules.left_out if as_gguf else None
    if left_out and any(name.startswith(left_out[0]) for name in part.tensors):
        notices.append(left_out[1])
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
    return Conversion(tensors, metadata, tuple(notices), ".gguf" if as_gguf else ".safetensors")


def _under_own_names(part: Part) -> Iterator[tuple[str, Parameter]]:
    return ((name, t) for name, t in part.tensors.items() if not names.is_marker(t))


def _named_for_gguf(part: Part, rules: GgufRules) -> Iterator[tuple[str, Parameter]]:
    tensors = rules.tensors(part)
    for alias in names.aliases(rules.names, tensors):
        tensor = tensors[alias.target]
        left_out = rules.left_out and alias.target.startswith(rules.left_out[0])
        if not left_out and not names.is_marker(tensor):
            yield alias.name, names.rows_of(tensor, alias.start, alias.stop)


def _folded(shape: Shape) -> Shape:
    count = math.prod(shape)
    if len(shape) > 1 and count > _SMALL and count % _FOLDED_ROW == 0 and shape[-1] % _FOLDED_ROW:
        return count // _FOLDED_ROW, _FOLDED_ROW
    return shape


def _encoding_for(name: str, tensor: Parameter, shape: Shape, type_name: str, delicate: str) -> str:
    if len(shape) < 2 or math.prod(shape) <= _SMALL or not name.endswith(".weight"):
        return "F32"
    if type_name in ("F16", "BF16"):
        return type_name
    if len(shape) == 2 and not re.match(delicate, name):
        for candidate in (type_name, _NARROWER.get(type_name, type_name)):
            block = min(rotation.GROUPS) if candidate == INT8 else ENCODINGS[candidate].block_size
            if shape[1] % block == 0:
                return candidate
    return "BF16" if pieces(tensor)[0].encoding.name == "BF16" else "F16"


def _written(
    name: str, tensor: Parameter, shape: Shape, encoding: str, path: Path
) -> dict[str, StoredTensor]:
    if encoding != INT8:
        return {name: converted(tensor, encoding, path, name).reshaped(shape)}
    group = max(group for group in rotation.GROUPS if shape[1] % group == 0)
    layer = as_int8_convrot(tensor, group, path, name)
    return {name.removesuffix("weight") + leaf: each for leaf, each in layer.items()}


def _other_networks(
    path: Path, type_name: str, rules: Iterable[GgufRules]
) -> dict[str, StoredTensor]:
    """Under the names that they have. Only T5, Qwen and Mistral are large enough to quantise."""
    tensors: dict[str, StoredTensor] = {}
    delicate = "|".join(each.delicate for each in rules)
    for name, tensor in open_tensors(path).tensors.items():
        if name.startswith(_OTHER_NETWORKS) and tensor.size:
            if _LARGE_ENCODER_PREFIX.match(name):
                encoding = _encoding_for(name, tensor, tensor.shape, type_name, delicate)
            else:
                own = tensor.encoding.name
                encoding = own if own in ("F32", "F16", "BF16") else "F16"
            tensors |= _written(name, tensor, tensor.shape or (1,), encoding, path)
    return tensors


def _carry_settings(
    part: Part,
    rules: GgufRules,
    whole: bool,
    tensors: dict[str, StoredTensor],
    metadata: dict[str, Any],
) -> None:
    """What the source said in files beside it, in markers or in its name."""
    sections = read_sections(part.path)
    own = next((s for s in sections if s.slot == "denoiser"), sections[0])
    configs = {s.slot: s.config for s in sections if whole and s.slot}
    carried = rules.metadata(part)
    slot = "denoiser" if part.role == "denoiser" else "text_encoder"
    configs[slot] = {**own.config, **carried.config}
    configs = {
        slot: each for slot, each in (configs | {"scheduler": own.scheduler}).items() if each
    }
    if configs:
        metadata[CONFIG_KEY] = json.dumps({"version": CONFIG_VERSION, **configs})
    # GGUF has no empty tensors, so these markers hold one number.
    tensors |= {name: stored(np.zeros(1, np.float32)) for name in carried.markers}
