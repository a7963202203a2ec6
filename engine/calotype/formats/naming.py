"""What people call a model file."""

import os
import re
from pathlib import Path

from calotype.formats.shards import SHARD_NUMBER, SUFFIXES

# Names that a library gives to every file it saves, and the folders it puts them in.
_GENERIC = re.compile(
    r"((diffusion_pytorch_|pytorch_|adapter_)?model|pytorch_lora_weights|learned_embeds)(\.\w+)?"
)
_SLOTS = re.compile(r"unet|transformer|vae|text_encoder(_\d)?")


def display_name(path: Path) -> str:
    """Its name without the suffix, or that of the folder it came in."""
    if path.suffix.lower() not in SUFFIXES:
        return _folder_name(path.parent if path.suffix == ".json" else path)
    name = re.sub(SHARD_NUMBER, "", path.stem)
    return _folder_name(path.parent) if _GENERIC.fullmatch(name) else name


def _folder_name(folder: Path) -> str:
    folder = Path(os.path.abspath(folder))  # noqa: PTH100 (settles "..", but follows no link)
    if folder.parent.name == "snapshots":  # the hub's cache: models--owner--name/snapshots/commit
        return folder.parents[1].name.rpartition("--")[2]
    if _SLOTS.fullmatch(folder.name):
        return f"{_folder_name(folder.parent)} {folder.name}"
    return folder.name
