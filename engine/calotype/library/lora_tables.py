"""Spares a scan most of its work on LoRAs, which are most of a collection.

LoRAs from one trainer at one rank have the same table of thousands of tensors, byte for byte, and
differ only in their notes. So each table is examined once.
"""

import hashlib
import re
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path

from calotype.formats import limits, safetensors
from calotype.formats.shards import display_name, shards_of
from calotype.library.index import Entry, UnusableLora, examine

#: The notes that bear on what a LoRA is for, or on whether it can be used.
_TELLING = (
    "modelspec.architecture",
    "ss_base_model_version",
    "lora_adapter_metadata",
    "_quantization_metadata",
)
_STRING = r'"(?:[^"\\]++|\\.)*+"'
_NOTES = re.compile(
    rf'"__metadata__"\s*+:\s*+(\{{(?:\s*+{_STRING}\s*+:\s*+{_STRING}\s*+,?)*+\s*+\}})'.encode()
)


class LoraTables:
    def __init__(self) -> None:
        self._seen: dict[Hashable, Entry] = {}
        self._refused: dict[Hashable, str] = {}  # the reason, which follows the file's path

    def examine(self, path: Path) -> Entry:
        """What `index.examine` gives."""
        key, notes = _table_and_notes(path) or (None, {})
        if twin := self._seen.get(key):
            entry = replace(twin, path=path, name=display_name(path), size=path.stat().st_size)
            return entry.with_lora_metadata(notes)
        if key in self._refused:
            raise UnusableLora(f"{path}{self._refused[key]}")
        try:
            entry = examine(path)
        except UnusableLora as error:
            if key:
                self._refused[key] = str(error).removeprefix(str(path))
            raise
        if key and entry.kind == "lora":
            self._seen[key] = entry
        return entry


def _table_and_notes(path: Path) -> tuple[Hashable, dict[str, str]] | None:
    """None for anything but one ordinary safetensors file."""
    try:
        if not path.is_file() or shards_of(path) != (path,):
            return None
        with path.open("rb") as file:
            start = file.read(64)
            length = int.from_bytes(start[:8], "little")
            if not safetensors.matches(start) or length > limits.JSON_BYTES:
                return None
            file.seek(8)
            header = file.read(length)
        data_bytes = path.stat().st_size - length
        notes: dict[str, str] = {}
        if found := _NOTES.match(header, max(header.find(b'"__metadata__"'), 0)):
            notes = limits.json_object(found[1], "its notes")
            header = header[: found.start(1)] + header[found.end(1) :]
    except (OSError, limits.Unusable):  # examining it says why
        return None
    table = hashlib.sha256(header.rstrip()).digest()
    return (table, data_bytes, *map(notes.get, _TELLING)), notes
