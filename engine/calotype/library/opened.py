"""The models and LoRAs that were opened lately, and the ones that a request asks for."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cachetools import LRUCache

from calotype import library
from calotype.adapters.lora import (
    Applied,
    LoraFile,
    LoraReport,
    LoraStack,
    open_embedding,
    open_lora,
)
from calotype.errors import InputError
from calotype.library import nearby as lookup
from calotype.models import open_model
from calotype.models.base import Model
from calotype.prompts import Embedding, check_prompt, extract_lora_tags, mentioned
from calotype.request import Lora, Request
from calotype.storage import Stamp, stamp

_KEPT_MODELS = 3
_KEPT_LORAS = 64


@dataclass(frozen=True)
class PreparedModel:
    """A model with everything that one request adds to it."""

    path: Path
    parts: tuple[Path, ...]  # those that the request gives
    applied: Applied
    loras: tuple[Lora, ...]  # by path: the request's own, then those of its prompt's tags
    embeddings: Mapping[Path, Embedding]
    prompts: tuple[str, str]  # without tags; the second is the negative one
    notices: tuple[str, ...]


@dataclass(frozen=True)
class _Opened:
    path: Path
    parts: tuple[Path, ...]
    model: Model
    stamps: dict[Path, Stamp | None]

    def is_current(self) -> bool:
        return all(stamp(path) == known for path, known in self.stamps.items())

    def embeddings(self) -> dict[str, Path]:
        if self.model.prediction == "flow":
            return {}
        return self._embeddings_near | library.known().embeddings()

    @cached_property
    def _embeddings_near(self) -> dict[str, Path]:
        return lookup.embeddings_near(self.path)


class ModelCache:
    """Hands out the same objects for unchanged files, so that their graphs and plans live on."""

    def __init__(self) -> None:
        self._models: LRUCache[Hashable, _Opened] = LRUCache(_KEPT_MODELS)
        self._loras: LRUCache[Hashable, LoraFile] = LRUCache(_KEPT_LORAS)
        self._stack = LoraStack()

    def loadout(self, request: Request) -> PreparedModel:
        prompt, tags = extract_lora_tags(request.prompt)
        negative, misplaced = extract_lora_tags(request.negative)
        check_prompt(prompt)
        check_prompt(negative)
        opened = self._model(request)

        chosen = [
            (lookup.lora(lora.file, opened.path), lora.strength, None) for lora in request.loras
        ]
        tagged = [
            (lookup.tagged_lora(tag.name, opened.path), tag.strength, tag.text_strength)
            for tag in tags
        ]
        loras = tuple(Lora(path, strength) for path, strength, _ in (*chosen, *tagged))
        choices = [(self._lora(path), whole, text) for path, whole, text in (*chosen, *tagged)]
        applied = self._stack.apply(opened.model, choices)

        notices = list(applied.notices)
        if misplaced:
            notices.append("LoRA tags in the negative prompt are ignored. Use a negative strength.")
        embeddings = {}
        known = opened.embeddings()
        for name in dict.fromkeys(mentioned(prompt, [*known]) + mentioned(negative, [*known])):
            try:
                embeddings[known[name]] = open_embedding(known[name], opened.model)
            except InputError as error:  # its name may be meant as an ordinary word
                notices.append(error.message)
        prompts = prompt, negative
        return PreparedModel(
            opened.path, opened.parts, applied, loras, embeddings, prompts, (*notices,)
        )

    def lora_report(self, request: Request, file: str | Path) -> LoraReport:
        opened = self._model(request)
        return self._lora(lookup.lora(file, opened.path)).report(against=opened.model)

    def clear(self) -> None:
        self._models.clear()
        self._loras.clear()
        self._stack.clear()

    def _model(self, request: Request) -> _Opened:
        path = lookup.model(request.model)
        parts = tuple(library.resolve(part, "part") for part in request.parts)
        spares = library.known().spare_parts()  # a download may have brought a tiny autoencoder
        key = (path, parts, spares, request.prediction, request.zero_terminal_snr)
        if (opened := self._models.get(key)) and opened.is_current():
            return opened
        model = open_model(
            path,
            parts,
            prediction=request.prediction,
            zero_terminal_snr=request.zero_terminal_snr,
            candidates=spares,
        )
        files = (path, *parts, *(part.path for part in model.parts.values()))
        self._models[key] = opened = _Opened(path, parts, model, {f: stamp(f) for f in files})
        return opened

    def _lora(self, path: Path) -> LoraFile:
        key = (path, stamp(path))
        if key not in self._loras:
            self._loras[key] = open_lora(path)
        return self._loras[key]
