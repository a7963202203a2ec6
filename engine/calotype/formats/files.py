"""Opens a model file by its content, reading only its header, or says what else it is."""

import re
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from calotype.errors import InputError
from calotype.formats import gguf, limits, safetensors, torch_files
from calotype.formats.disk import DiskFile
from calotype.formats.header import Header
from calotype.formats.limits import Unusable
from calotype.formats.scales import attach_scales
from calotype.formats.shards import shards_of
from calotype.formats.tensors import StoredTensor

_SIGNATURES = {
    rb"\Z": "is empty. Download it again.",
    rb"\x80[\x02-\x05]": (
        "is a Python pickle that PyTorch did not write. Choose a .safetensors or .gguf file."
    ),
    rb"version https://git-lfs": (
        "is a Git LFS pointer, not the model itself. Run `git lfs pull`, or download the file."
    ),
    rb"(\xef\xbb\xbf)?\s*<": (
        "is a web page, not a model; the site probably asked for a login. "
        "Download the file itself, signed in if need be."
    ),
    rb"(\xef\xbb\xbf)?\s*[{\[]": (
        "is JSON text, not a model; it may be a site's error message. "
        "Choose or download the .safetensors or .gguf file."
    ),
    rb"\x89PNG|\xff\xd8\xff|RIFF....WEBP": (
        "is a picture, not a model. Choose a .safetensors or .gguf file."
    ),
    rb"\x00{16}": "begins with only zeros, as an unfinished download does. Download it again.",
}


@dataclass(frozen=True, eq=False)
class TensorFile:
    path: Path
    tensors: Mapping[str, StoredTensor]
    metadata: Mapping[str, Any] = field(default_factory=dict)


def open_tensors(path: str | PathLike[str]) -> TensorFile:
    """Safetensors, GGUF or torch: a file, any numbered shard, a shard index, or their folder."""
    path = Path(path)
    whole = Header({}, {})
    with reporting_file_errors(path):
        shards = shards_of(path)
        for shard in shards:
            with reporting_file_errors(shard, is_shard=len(shards) > 1):
                header = _read_header(shard, whole.size)
            whole.size += header.size
            whole.tensors |= header.tensors
            whole.metadata |= header.metadata
            whole.schemes |= header.schemes
            limits.within(len(whole.tensors), limits.TENSORS, "tensors")
            limits.within(len(whole.metadata), limits.METADATA_ENTRIES, "metadata entries")
        tensors = attach_scales(whole.tensors, whole.schemes, whole.metadata)
    return TensorFile(path, tensors, whole.metadata)


def read_json(path: Path) -> dict[str, Any]:
    """A configuration that came with a model, within the same limits as a header."""
    with reporting_file_errors(path):
        _require_regular(path)
        with path.open("rb") as file:
            return limits.json_object(file.read(limits.JSON_BYTES + 1), "its text")


def _read_header(path: Path, spent: int) -> Header:
    _require_regular(path)
    source = DiskFile(path, path.stat())
    with path.open("rb") as file:
        start = file.read(64)
        file.seek(0)
        if start.startswith(gguf.MAGIC):
            return gguf.read_header(file, source, spent)
        if safetensors.matches(start):
            return safetensors.read_header(file, source, spent)
        if torch_files.matches(start):
            return torch_files.read_header(file, source, spent)
    raise _not_a_model(start)


def _require_regular(path: Path) -> None:
    if not stat.S_ISREG(path.stat().st_mode):  # opening a pipe would wait for ever
        raise Unusable("is not an ordinary file. Choose a model file.")


@contextmanager
def reporting_file_errors(path: Path, *, is_shard: bool = False) -> Iterator[None]:
    """Turns a refusal or a failed read into one plain message that names the file."""
    try:
        yield
    except Unusable as reason:
        raise InputError(f"{path} {reason}") from None
    except FileNotFoundError:
        if is_shard:
            advice = "This model comes in several shards; download all of them into one folder."
        elif path.is_symlink():
            advice = "It is a link to a file that has moved or is on a disconnected drive."
        else:
            advice = "Check the name and the folder."
        raise InputError(f"{path} does not exist. {advice}") from None
    except OSError as error:
        raise InputError(
            f"{path} cannot be read ({error.strerror}). Check its permissions and its drive."
        ) from None


def _not_a_model(start: bytes) -> Unusable:
    for signature, explanation in _SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            return Unusable(explanation)
    return Unusable("is neither a safetensors, a GGUF nor a PyTorch file. Choose one of those.")
