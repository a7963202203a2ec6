"""The models and LoRAs that were opened lately, and the ones that a request asks for."""

import os
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from cachetools import LRUCache

from calotype.adapters.lora import Applied, LoraFile, LoraReport, LoraStack, open_lora
from calotype.formats import open_tensors
from calotype.library.hashes import declared_hash
from calotype.library.lookup import resolve, resolve_model, spare_parts
from calotype.library.mentions import Mentions
from calotype.library.walk import files_of
from calotype.models import open_model
from calotype.models.base import Model
from calotype.prompts import Embedding
from calotype.prompts.tags import Prompts
from calotype.request import Lora, Request
from calotype.system.files import stamp_of

_KEPT_MODELS = 3
_KEPT_LORAS = 64
_PEFT_CONFIGURATION = "adapter_config.json"


@dataclass(frozen=True)
class PreparedModel:
    """A model with everything that one request adds to it."""

    path: Path
    parts: tuple[Path, ...]  # those that the request gives
    applied: Applied
    loras: tuple[Lora, ...]  # by path: the request's own, then those of its prompt's tags
    declared_hashes: Mapping[Path, str]  # of those, by their trainers; some are empty
    embeddings: Mapping[Path, Embedding]
    prompts: Prompts  # without tags and comments
    notices: tuple[str, ...]


@dataclass(frozen=True)
class _OpenedModel:
    path: Path
    parts: tuple[Path, ...]
    model: Model


@dataclass(frozen=True)
class _OpenedLora:
    file: LoraFile
    embeddings: tuple[str, ...]  # that A1111 would find bundled in it
    declared_hash: str


class ModelCache:
    """Hands out the same objects for unchanged files, so that their graphs and plans live on."""

    def __init__(self) -> None:
        self._models: LRUCache[Hashable, tuple[_OpenedModel, Hashable]] = LRUCache(_KEPT_MODELS)
        self._loras: LRUCache[Hashable, _OpenedLora] = LRUCache(_KEPT_LORAS)
        self._stack = LoraStack()

    def prepare(self, request: Request) -> PreparedModel:
        opened = self._model(request)
        mentions = Mentions(request, opened.model, opened.path)
        chosen = [
            *(
                (_lora_path(lora.file, opened), lora.strength, lora.text_strength)
                for lora in request.loras
            ),
            *((path, tag.strength, tag.text_strength) for path, tag in mentions.loras),
        ]
        files = {path: self._lora(path) for path, _, _ in chosen}
        choices = [(files[path].file, whole, text) for path, whole, text in chosen]
        applied = self._stack.apply(opened.model, choices)
        bundled = {name: path for path, lora in files.items() for name in lora.embeddings}
        return PreparedModel(
            path=opened.path,
            parts=opened.parts,
            applied=applied,
            loras=tuple(Lora(*each) for each in chosen),
            declared_hashes={path: each.declared_hash for path, each in files.items()},
            embeddings=mentions.embeddings,
            prompts=mentions.prompts,
            notices=(
                *opened.model.notices,
                *applied.notices,
                *filter(None, [mentions.notice(bundled)]),
            ),
        )

    def lora_report(self, request: Request, file: str | Path) -> LoraReport:
        opened = self._model(request)
        return self._lora(_lora_path(file, opened)).file.report(against=opened.model)

    def clear(self) -> None:
        self._models.clear()
        self._loras.clear()
        self._stack.clear()

    def _model(self, request: Request) -> _OpenedModel:
        path = resolve_model(request.model)
        parts = tuple(resolve(part, "part", near=path) for part in request.parts)
        spares = spare_parts(path)  # a download may have brought a tiny autoencoder
        key = (path, parts, spares, request.prediction, request.zero_terminal_snr)
        if key in self._models:
            opened, stamps = self._models[key]
            if stamps == _model_stamps(opened):
                return opened
        model = open_model(
            path,
            parts,
            prediction=request.prediction,
            zero_terminal_snr=request.zero_terminal_snr,
            candidates=spares,
        )
        opened = _OpenedModel(path, parts, model)
        self._models[key] = opened, _model_stamps(opened)
        return opened

    def _lora(self, path: Path) -> _OpenedLora:
        is_folder = os.path.isdir(path)  # noqa: PTH112 (never raises)
        key = _stamps(files_of(path) if is_folder else [path, path.parent / _PEFT_CONFIGURATION])
        if key not in self._loras:
            tensors = None if is_folder else open_tensors(path)
            names = (name.split(".") for name in (tensors.tensors if tensors else ()))
            bundled = {words[1] for words in names if words[0] == "bundle_emb" and words[2:]}
            declared = declared_hash(tensors.metadata) if tensors else ""
            self._loras[key] = _OpenedLora(
                open_lora(tensors or path), tuple(sorted(bundled)), declared
            )
        return self._loras[key]


def _stamps(files: Iterable[Path]) -> Hashable:
    return tuple((file, stamp_of(file)) for file in files)


def _model_stamps(opened: _OpenedModel) -> Hashable:
    """A folder gains a part, or a variant of one, without any file that was read changing."""
    in_folder = files_of(opened.path) if opened.path.is_dir() else ()
    return _stamps([*opened.parts, *opened.model.files, *in_folder])


def _lora_path(given: str | Path, opened: _OpenedModel) -> Path:
    return resolve(given, "lora", near=opened.path, family=opened.model.family)
