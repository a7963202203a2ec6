"""From a name to a file: in the library, among the demo's files, or near the model."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from calotype import demo, library
from calotype.errors import InputError, Remedy
from calotype.library.walking import candidates

# Where ComfyUI, Forge and A1111 keep them, so a model from there brings them along.
_LORA_FOLDERS = ("loras", "lora", "lycoris")
_EMBEDDING_FOLDERS = ("embeddings",)
_LEVELS_UP = 3


def model(given: str | Path | None) -> Path:
    if given is None or (given == demo.NAME and not Path(given).is_file()):
        return demo.model_path()
    return library.resolve(given, "model")


def anything(given: str) -> Path:
    built_in = {demo.NAME: demo.model_path(), **{path.stem: path for path in demo.lora_paths()}}
    if given in built_in and not Path(given).is_file():
        return built_in[given]
    return library.resolve(given)


def lora(given: str | Path, model: Path) -> Path:
    """The user's own file or name."""
    try:
        return library.resolve(given, "lora")
    except InputError:
        if library.known().named(str(given), "lora") or not (near := _lora_near(str(given), model)):
            raise
        return near


def tagged_lora(name: str, model: Path) -> Path:
    """A prompt may come from a stranger's picture, so its names are compared and never opened."""
    path = library.find(name, "lora") or _lora_near(name, model)
    if path is None:
        library.scan()
        path = library.find(name, "lora")
    if path is None:
        raise InputError(
            f"The prompt asks for the LoRA {name!r:.120}, which is neither in your model folders "
            "nor near the model.",
            Remedy.GIVE_LORA,
        )
    return path


def from_picture(name: str, wanted: library.Wanted, hash_prefix: str) -> Path | None:
    built_in = {"model": (demo.model_path(),), "lora": demo.lora_paths()}.get(wanted, ())
    return library.find(name, wanted, hash_prefix) or next(
        (path for path in built_in if name in (path.name, path.stem)), None
    )


def embeddings_near(model: Path) -> dict[str, Path]:
    return {path.stem: path for path in _files_near(model, _EMBEDDING_FOLDERS)}


def _lora_near(name: str, model: Path) -> Path | None:
    folder = model.absolute().parent
    beside = (folder / file for file in _listing(folder)[1] if file.endswith(".safetensors"))
    files = (*beside, *_files_near(model, _LORA_FOLDERS))
    wanted = name.casefold().removesuffix(".safetensors")
    return next((file for file in files if file.stem.casefold() == wanted), None)


def _files_near(model: Path, folder_names: Collection[str]) -> Iterator[Path]:
    roots = [
        parent / name
        for parent in model.absolute().parents[: _LEVELS_UP + 1]
        for name in _listing(parent)[0]
        if name.lower() in folder_names
    ]
    return filter(None, candidates(roots))


def _listing(folder: Path) -> tuple[list[str], list[str]]:
    _, folders, files = next(os.walk(folder), ("", [], []))
    return sorted(folders), sorted(files)
