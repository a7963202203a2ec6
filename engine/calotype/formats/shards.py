"""The files that together hold one set of tensors, and what people call them."""

import os
import re
from pathlib import Path

from calotype.formats import limits
from calotype.formats.limits import Unusable, damaged, quoted, within

TORCH_SUFFIXES = (".ckpt", ".pt", ".pth", ".bin")
SUFFIXES = (".safetensors", ".sft", ".gguf", *TORCH_SUFFIXES)
SHARD_NUMBER = r"-[0-9]{5}-of-[0-9]{5}"
_NUMBERED = re.compile(r"(.*-)([0-9]{5})(-of-([0-9]{5})\..*)")
_INDEX = re.compile(r".*\.index(\.\w+)?\.json")
# One name inside one folder, on any system.
_PLAIN_NAME = re.compile(r"[^/\\:\x00-\x1f\ud800-\udfff]{1,200}\.(safetensors|sft|gguf|bin)")
# Names that a library gives to every file it saves, and the folders it puts them in.
_GENERIC = re.compile(
    r"((diffusion_pytorch_|pytorch_|adapter_)?model|pytorch_lora_weights|learned_embeds)(\.\w+)?"
)
_SLOTS = re.compile(r"unet|transformer|vae|text_encoder(_\d)?")


def shards_of(path: Path) -> tuple[Path, ...]:
    """`path` is a file, any one of its numbered shards, their index, or the folder they are in."""
    if path.is_dir():
        return _in_folder(path)
    if _INDEX.fullmatch(path.name) and path.is_file():
        return _indexed(path)
    numbered = _NUMBERED.fullmatch(path.name)
    if not numbered or not 1 <= int(numbered[2]) <= int(numbered[4]):
        return (path,)
    count = int(numbered[4])
    within(count, limits.SHARDS, "shards")
    return tuple(path.with_name(f"{numbered[1]}{n + 1:05}{numbered[3]}") for n in range(count))


def first_shard(path: Path) -> Path:
    """The one name under which a set of numbered shards is listed."""
    numbered = _NUMBERED.fullmatch(path.name)
    if numbered and 1 < int(numbered[2]) <= int(numbered[4]):
        return path.with_name(f"{numbered[1]}00001{numbered[3]}")
    return path


def _indexed(index: Path) -> tuple[Path, ...]:
    with index.open("rb") as file:
        table = limits.json_object(file.read(limits.JSON_BYTES + 1), "its index").get("weight_map")
    if not isinstance(table, dict) or not table:
        raise damaged("it lists no shards")
    for name in table.values():
        if not isinstance(name, str) or not _PLAIN_NAME.fullmatch(name):
            raise Unusable(
                f"names the shard {quoted(name)}, which is not a model file in its own folder. "
                "Get the model again from a source that you trust."
            )
    names = sorted(set(table.values()))
    within(len(names), limits.SHARDS, "shards")
    return tuple(index.with_name(name) for name in names)


def model_files(folder: Path) -> list[Path]:
    """Torch files count only where there are no others: they are copies, or a trainer's state."""
    files = [
        path
        for path in folder.iterdir()
        if path.suffix.lower() in SUFFIXES and not path.name.startswith(".") and path.is_file()
    ]
    return sorted([path for path in files if path.suffix.lower() not in TORCH_SUFFIXES] or files)


def _in_folder(folder: Path) -> tuple[Path, ...]:
    """Variants such as `model.fp16.safetensors` are one model, of which the plainest is taken."""
    if not (files := model_files(folder)):
        raise Unusable("is a folder with no model file in it. Choose a model file.")
    variant = rf"{SHARD_NUMBER}|\.(fp16|bf16|fp32|non_ema|ema)\b"
    if len({re.sub(variant, "", path.name) for path in files}) > 1:
        raise Unusable("is a folder with several models in it. Choose one of its files.")
    return shards_of(min(files, key=lambda path: (path.name.count("."), path.name)))


def display_name(path: Path) -> str:
    """Its name without the suffix, or that of the folder it came in."""
    if path.suffix.lower() not in SUFFIXES:
        return folder_name(path.parent if path.suffix == ".json" else path)
    name = re.sub(SHARD_NUMBER, "", path.stem)
    return folder_name(path.parent) if _GENERIC.fullmatch(name) else name


def folder_name(folder: Path) -> str:
    folder = Path(os.path.abspath(folder))  # noqa: PTH100 (settles "..", but follows no link)
    if folder.parent.name == "snapshots":  # the hub's cache: models--owner--name/snapshots/commit
        return folder.parents[1].name.rpartition("--")[2]
    if _SLOTS.fullmatch(folder.name):
        return f"{folder_name(folder.parent)} {folder.name}"
    return folder.name
