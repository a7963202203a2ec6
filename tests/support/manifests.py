"""The names and shapes of real model files, from ../shared/manifests. Every value is zero."""

import json
import struct
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from calotype.formats import TensorFile
from calotype.formats.encodings import ENCODINGS
from calotype.formats.header import from_metadata
from calotype.formats.safetensors import DTYPES
from calotype.formats.scales import attach_scales
from calotype.formats.tensors import StoredTensor
from tests.support.system import create_sparse

FOLDER = Path(__file__).resolve().parents[3] / "shared" / "manifests"


def names(group):
    """Every manifest in "checkpoints", "parts" or "loras"; none where the folder is absent."""
    return sorted(f"{group}/{file.stem}" for file in (FOLDER / group).glob("*.json"))


@cache
def record(name):
    """The manifest as written: `family`, `kind`, `metadata`, `tensors` and so on."""
    if not FOLDER.is_dir():
        pytest.skip("the manifests of real model files (../shared/manifests) are absent")
    return json.loads((FOLDER / f"{name}.json").read_bytes())


def shapes(name):
    tensors = record(name)["tensors"]
    return {key: tuple(t.get("logical_shape", t["shape"])) for key, t in tensors.items()}


class _Zeros:
    def __init__(self, identity):
        self.identity = identity

    def read(self, offset, size):
        return np.zeros(size, np.uint8)

    def release(self, offset, size):
        pass


def stored_tensors(name):
    """As they would lie in a file, scales included. F16 where no type is recorded."""
    source, tensors, offset = _Zeros(name), {}, 0
    for key, shape in shapes(name).items():
        dtype = record(name)["tensors"][key]["dtype"] or "F16"
        tensors[key] = StoredTensor(source, offset, shape, ENCODINGS.get(dtype) or DTYPES[dtype])
        offset += tensors[key].nbytes
    return tensors


def manifest(name):
    """As `open_tensors` would give it."""
    stored, metadata = stored_tensors(name), record(name)["metadata"]
    marked = [key.rpartition(".")[0] for key in stored if key.endswith(".comfy_quant")]
    declared = from_metadata(metadata)
    declared |= dict.fromkeys(marked, record(name).get("comfy_quant") or {})
    tensors = attach_scales(stored, declared, metadata)
    return TensorFile(Path(f"{Path(name).name}.safetensors"), tensors, metadata)


def sparse_file(name, path):
    """A safetensors file of the real length that takes no room. Block quantisations become F16."""
    metadata = {key: str(value) for key, value in record(name)["metadata"].items()}
    header, offset = {"__metadata__": metadata}, 0
    for key, tensor in stored_tensors(name).items():
        encoding = tensor.encoding if tensor.encoding.name in DTYPES else ENCODINGS["F16"]
        end = offset + encoding.nbytes(tensor.size)
        header[key] = {"dtype": encoding.name, "shape": tensor.shape, "data_offsets": (offset, end)}
        offset = end
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with create_sparse(path, 8 + len(text) + offset) as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for key in (key for key in header if key.endswith(".comfy_quant")):
            file.seek(8 + len(text) + header[key]["data_offsets"][0])
            file.write(json.dumps(record(name).get("comfy_quant") or {}).encode())
    return path


def weights_of(graphs):
    """The stored tensors that they read. Those that are loaded as one matrix count singly."""
    stored = (t.attributes["stored"] for g in graphs for t in g.tensors() if t.op == "weight")
    return {part for each in stored for part in getattr(each.source, "_parts", [each])}
