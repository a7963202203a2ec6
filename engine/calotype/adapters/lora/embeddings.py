"""Textual inversions: trained vectors that a word in the prompt stands for."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from calotype.adapters.lora.matching import Base
from calotype.adapters.lora.origin import Origin
from calotype.errors import InputError
from calotype.formats import TensorFile, open_tensors
from calotype.formats.shards import display_name
from calotype.formats.tensors import StoredTensor
from calotype.prompts import Embedding

MAX_VECTORS = 1024

_ENCODERS = {"sd1": ("clip_l",), "sd2": ("clip_h",), "sdxl": ("clip_l", "clip_g")}


def embedding_family(file: TensorFile) -> str | None:
    origin = _origin(file)
    return origin.family if origin else None


def open_embedding(path: str | Path, model: Base) -> Embedding:
    """Its word is the file's name, or the library's for it. One for another model is refused."""
    file = open_tensors(path)
    widths = {
        str(role): part.width
        for role, part in model.parts.items()
        if role in _ENCODERS.get(str(model.family), ())
    }
    tensors = _by_encoder(file, list(widths))
    if not widths or {role: tensor.shape[-1] for role, tensor in tensors.items()} != widths:
        origin = _origin(file)
        what = f"an embedding for {origin.title}" if origin else "not an embedding for this model"
        raise InputError(f"{path} is {what}. Use it with its own model, or leave its name out.")
    counts = {tensor.size // widths[role] for role, tensor in tensors.items()}
    if len(counts) > 1 or not 0 < max(counts) <= MAX_VECTORS:
        raise InputError(
            f"{path} must hold 1 to {MAX_VECTORS:,} vectors, as many for each text encoder. "
            "Download it again."
        )
    vectors = {
        role: tensor.array().reshape(-1, widths[role]).copy() for role, tensor in tensors.items()
    }
    if not all(np.isfinite(values).all() for values in vectors.values()):
        raise InputError(
            f"{path} is damaged: it holds numbers that are not finite. Choose another."
        )
    identity = next(iter(tensors.values())).source.identity
    return Embedding(file.path.stem, identity, vectors, aliases=(display_name(file.path),))


def _by_encoder(file: TensorFile, roles: list[str]) -> Mapping[str, StoredTensor]:
    """SDXL's are named by encoder; a lone tensor may have any name."""
    tables = {name: tensor for name, tensor in file.tensors.items() if len(tensor.shape) in (1, 2)}
    usual = [name for name in tables if name.startswith(("emb_params", "string_to_param."))]
    if len(roles) == 1 and (len(tables) == 1 or usual):
        return {roles[0]: tables[(usual or list(tables))[0]]}
    return tables


def _origin(file: TensorFile) -> Origin | None:
    if "clip_g" in file.tensors:
        return Origin.of("sdxl")
    widths = (tensor.shape[-1] for tensor in _by_encoder(file, ["any"]).values())
    family = {768: "sd1", 1024: "sd2"}.get(next(widths, 0))
    return Origin.of(family) if family else None
