"""The user's model folders, and how ComfyUI, Forge, A1111 and Stability Matrix arrange theirs."""

import os
import threading
from collections.abc import Collection, Iterator, Mapping
from itertools import chain, count, filterfalse
from pathlib import Path
from typing import Literal

import yaml

from calotype.errors import InputError, Remedy
from calotype.system.files import (
    config_folder,
    expanded,
    models_folder,
    read_text,
    read_versioned,
    write_versioned,
)

Wanted = Literal[
    "model", "part", "lora", "embedding",
    "upscaler", "control", "image-encoder", "detector", "depth", "selector", "background-remover",
]  # fmt: skip

#: In lower case. Stability Matrix runs the words of a name together.
USUAL_FOLDERS: Mapping[Wanted, Collection[str]] = {
    "model": (
        *("checkpoints", "stable-diffusion", "stablediffusion", "diffusers"),
        *("diffusion_models", "diffusionmodels", "unet"),
    ),
    "part": (
        *("vae", "vae_approx", "approxvae", "vae-taesd", "taesd"),
        *("text_encoders", "text_encoder", "text_encoder_2", "textencoders", "clip"),
    ),
    "lora": ("loras", "lora", "lycoris"),
    "embedding": ("embeddings", "textualinversion"),
    "upscaler": ("upscale_models", "upscalers", "esrgan", "realesrgan"),
    "control": ("controlnet", "model_patches", "ipadapter", "ipadapters15", "ipadaptersxl"),
    "image-encoder": ("clip_vision", "clipvision"),
    "detector": ("detectors", "face_detection", "adetailer"),
    "depth": ("depth", "depthanything"),
    "selector": ("sam2", "sams"),
    "background-remover": ("background_removal", "birefnet"),
}
PATH_LISTS = ("extra_model_paths.yaml", "extra_models_config.yaml")  # ComfyUI's, and its desktop's
MAX_LISTED_FOLDERS = 1000
_ANY_USUAL = {name for names in USUAL_FOLDERS.values() for name in names}
_LAUNCHERS = {"main.py", "webui.py", "launch.py"}
_NOT_MODELS = ("base_path", "is_default", "custom_nodes", "configs")
_PATH_LIST_BYTES = 256 << 10
_MOST_BRACKETS = 200
_VERSION = 1
_changing = threading.Lock()


def is_installation(subfolders: Collection[str], files: Collection[str]) -> bool:
    return "models" in subfolders and not _LAUNCHERS.isdisjoint(files)


def model_subfolders(subfolders: list[str], files: Collection[str]) -> list[str]:
    """In another program's own folder, the rest is code and countless pictures."""
    if is_installation(subfolders, files):
        return [name for name in subfolders if name in ("models", "embeddings")]
    if {"Models", "Packages"} <= set(subfolders):  # Stability Matrix's data
        return ["Models", "Packages"]
    return subfolders


def browsing_folder(path: Path, roots: Collection[Path]) -> str:
    """How the user has filed it: "Pony/styles" for models/loras/Pony/styles/ink.safetensors."""
    parts = path.parts[:-1]
    above = [len(root.parts) for root in roots if parts[: len(root.parts)] == root.parts]
    above += [n + 1 for n, name in enumerate(parts) if name.lower() in _ANY_USUAL]
    return "/".join(parts[max(above, default=len(parts)) :])


def listed_folders(path_list: Path) -> tuple[list[tuple[str, Path]], str]:
    """Each folder in one of `PATH_LISTS` with its kind as written there, and what is wrong."""
    try:
        listed = list(_listed(path_list))
    except InputError as error:
        return [], str(error)
    present = [row for row in listed if os.path.isdir(row[2])]  # noqa: PTH112 (never raises)
    # The template lists folders that few people have, so one under each base path is enough.
    reached = {base or folder for _, base, folder in present}
    absent = [folder for _, base, folder in listed if (base or folder) not in reached]
    problem = absent and (
        f"{path_list} names {absent[0]}, which is not a folder. Connect its drive, or correct "
        "the name."
    )
    return [(kind, folder) for kind, _, folder in present], problem or ""


def _listed(path_list: Path) -> Iterator[tuple[str, Path | None, Path]]:
    def placed(name: str, within: Path) -> Path:
        name = os.path.expandvars(os.path.expanduser(name.strip()))  # noqa: PTH111
        return Path(os.path.normpath(within / name.replace("\\", "/")))

    count = 0
    for title, section in _sections(path_list).items():
        base = section.get("base_path")
        base = placed(base, path_list.parent) if isinstance(base, str) else None
        for kind, value in section.items():
            for item in value if isinstance(value, list) else [value]:
                if not isinstance(item, str):
                    raise InputError(f"In {path_list}, {kind} under {title} must name folders.")
                names = [name for name in item.splitlines() if name.strip()]
                if (count := count + 1 + len(names)) > 2 * MAX_LISTED_FOLDERS:
                    raise InputError(f"{path_list} lists over {MAX_LISTED_FOLDERS:,} folders.")
                for name in () if kind in _NOT_MODELS else names:
                    yield kind.lower(), base, placed(name, base or path_list.parent)


def _sections(path_list: Path) -> dict[str, dict[str, object]]:
    text = read_text(path_list, _PATH_LIST_BYTES)
    if text.count("[") + text.count("{") > _MOST_BRACKETS:  # nested, they take quadratic time
        raise InputError(f"{path_list} has more than {_MOST_BRACKETS} brackets.")
    try:  # this loader makes nothing but text, lists and tables
        table = yaml.load(text, yaml.BaseLoader) or {}
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or "it is not plain text"
        place = f" in line {mark.line + 1}" if mark else ""
        raise InputError(f"{path_list} is not valid YAML{place}: {cause}.") from None
    if not isinstance(table, dict) or not all(isinstance(s or {}, dict) for s in table.values()):
        raise InputError(f"{path_list} must hold named sections, with the folders indented below.")
    return {title: section for title, section in table.items() if section}


def folders() -> tuple[Path, ...]:
    """The folders that the user added."""
    return (_stored() or ((), None))[0]


def download_folder() -> Path:
    """Part of the library whether or not it is among `folders()`."""
    return (_stored() or ((), None))[1] or models_folder()


def add_folder(folder: Path) -> None:
    folder = _existing(folder)
    with _changing:
        if _real(folder) not in map(_real, folders()):
            _store((*folders(), folder), download_folder())


def remove_folder(folder: Path) -> None:
    """Forgets the folder. Its files stay."""
    with _changing:
        kept = tuple(each for each in folders() if _real(each) != _real(folder))
        if kept == folders():
            raise InputError(f"{folder} is not a model folder.", Remedy.CHOOSE_MODEL)
        _store(kept, download_folder())


def set_download_folder(folder: Path) -> None:
    """Earlier downloads stay in the library."""
    folder = _existing(folder)
    with _changing:
        earlier = [old for old in [download_folder()] if old.is_dir() and old != folder]
        _store(tuple(dict.fromkeys([*folders(), *earlier])), folder)


def settings_problem() -> tuple[Path, str] | None:
    if _stored() is None and _file().exists():
        return _file(), (
            f"{_file()} is damaged or from a newer Calotype. Add your model folders again."
        )
    return None


def _file() -> Path:
    return config_folder() / "library.json"


def _real(folder: Path) -> str:
    return os.path.realpath(expanded(folder))


def _existing(folder: Path) -> Path:
    folder = expanded(folder).absolute()
    if not os.path.isdir(folder):  # noqa: PTH112 (False, too, where it may not be looked at)
        raise InputError(f"{folder} is not a folder. Choose the folder that holds your models.")
    return folder.resolve() if ".." in folder.parts else folder


def _stored() -> tuple[tuple[Path, ...], Path | None] | None:
    match read_versioned(_file(), _VERSION):
        case {"folders": list(names), "downloads": str() | None as downloads} if all(
            isinstance(name, str) for name in names
        ):
            return tuple(map(Path, names)), Path(downloads) if downloads else None
    return None


def _store(chosen: tuple[Path, ...], downloads: Path) -> None:
    elsewhere = None if downloads == models_folder() else str(downloads)
    try:
        if settings_problem():
            endings = chain([".unreadable"], (f".{number}.unreadable" for number in count(2)))
            _file().rename(next(filterfalse(os.path.lexists, map(_file().with_suffix, endings))))
        write_versioned(_file(), _VERSION, folders=list(map(str, chosen)), downloads=elsewhere)
    except OSError as error:
        raise InputError(
            f"{_file()} cannot be written ({error.strerror}). Free some space, or check the "
            "folder's permissions."
        ) from None
