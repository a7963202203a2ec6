"""The user's model files, known by their headers and used in place, and those to download.

Everything here is safe to call from any thread.
"""

from calotype.formats.naming import display_name
from calotype.library.contents import Contents, Wanted
from calotype.library.entries import Entry, examine
from calotype.library.folders import (
    add_folder,
    download_folder,
    folders,
    remove_folder,
    set_download_folder,
)
from calotype.library.hashes import lora_hash, sha256, start_hashing
from calotype.library.lookup import find, missing_parts, resolve
from calotype.library.scanning import known, scan

__all__ = [
    "Contents",
    "Entry",
    "Wanted",
    "add_folder",
    "display_name",
    "download_folder",
    "examine",
    "find",
    "folders",
    "known",
    "lora_hash",
    "missing_parts",
    "remove_folder",
    "resolve",
    "scan",
    "set_download_folder",
    "sha256",
    "start_hashing",
]
