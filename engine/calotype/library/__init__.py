"""The user's model files, known by their headers and used in place, and those to download.

Everything here is safe to call from any thread.
"""

from typing import TYPE_CHECKING

from calotype.formats.shards import display_name
from calotype.library.catalogue import (
    Download,
    joined,
    offer_named,
    recommended,
    single_parts,
    starter_sets,
    supplying,
)
from calotype.library.folders import (
    Wanted,
    add_folder,
    download_folder,
    folders,
    remove_folder,
    set_download_folder,
)
from calotype.library.hashes import hash_if_ready, lora_hash, sha256
from calotype.library.index import Contents, Entry, examine, family_title
from calotype.library.lookup import find, holdings, installed, missing_parts, resolve, resolve_model
from calotype.library.scanner import known, scan
from calotype.library.sidecars import Sidecar, read_sidecar
from calotype.library.tools import (
    ControlChoice,
    ControlFacts,
    control_choice,
    control_facts,
    detector,
    upscaler,
)
from calotype.library.walk import MODEL_SUFFIXES
from calotype.library.writers import NoWriter
from calotype.models import MissingPart

if TYPE_CHECKING:
    from calotype.library.downloads import Progress, download

__all__ = [
    "MODEL_SUFFIXES",
    "Contents",
    "ControlChoice",
    "ControlFacts",
    "Download",
    "Entry",
    "MissingPart",
    "NoWriter",
    "Progress",
    "Sidecar",
    "Wanted",
    "add_folder",
    "control_choice",
    "control_facts",
    "detector",
    "display_name",
    "download",
    "download_folder",
    "examine",
    "family_title",
    "find",
    "folders",
    "hash_if_ready",
    "holdings",
    "installed",
    "joined",
    "known",
    "lora_hash",
    "missing_parts",
    "offer_named",
    "read_sidecar",
    "recommended",
    "remove_folder",
    "resolve",
    "resolve_model",
    "scan",
    "set_download_folder",
    "sha256",
    "single_parts",
    "starter_sets",
    "supplying",
    "upscaler",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in ("Progress", "download"):
            raise AttributeError(f"module 'calotype.library' has no attribute {name!r}")
        from calotype.library import downloads  # the hub's client is slow to import

        return getattr(downloads, name)
