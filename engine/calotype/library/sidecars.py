"""The notes and previews that A1111, Forge and the model managers keep beside a model.

Sidecars are found by the model's own name. No path or link inside one is ever followed.
"""

import json
import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from html.parser import HTMLParser
from pathlib import Path
from typing import Any

from calotype.errors import InputError
from calotype.library.walk import MODEL_SUFFIXES, listing
from calotype.request.items import MAX_LORA_STRENGTH
from calotype.system.files import read_text, well_formed

MAX_BYTES = 4 << 20
MAX_WORDS = 200

_PICTURES = (".png", ".jpg", ".jpeg", ".webp", ".gif")
_PREVIEWS = (*_PICTURES, *(f".preview{suffix}" for suffix in _PICTURES))
_TEXTS = (".txt", ".description.txt")
#: Where each kind of file keeps each fact. The user's own come first, and win.
_TABLES: Mapping[str, Mapping[str, tuple[str, ...]]] = {
    ".json": {
        "trigger_words": ("activation text",),
        "negative": ("negative text",),
        "strength": ("preferred weight",),
        "base_model": ("sd version",),
        "notes": ("description", "notes"),
    },
    ".metadata.json": {
        "title": ("model_name", "civitai/model/name"),
        "version": ("civitai/name",),
        "version_id": ("civitai/id",),
        "trigger_words": ("civitai/trainedwords",),
        "strength": ("usage_tips/strength",),
        "base_model": ("base_model", "civitai/basemodel"),
        "notes": ("notes",),
        "html": ("civitai/description", "modeldescription", "civitai/model/description"),
    },
    ".cm-info.json": {
        "title": ("usertitle", "modelname"),
        "version": ("versionname",),
        "version_id": ("versionid",),
        "trigger_words": ("trainedwords",),
        "base_model": ("basemodel",),
        "html": ("versiondescription", "modeldescription"),
    },
    ".civitai.info": {
        "title": ("model/name",),
        "version": ("name",),
        "version_id": ("id",),
        "trigger_words": ("trainedwords",),
        "base_model": ("basemodel",),
        "html": ("description", "model/description"),
    },
}
_ENDINGS = (*_PREVIEWS, *_TABLES, *_TEXTS)
_UNSET = ("", "unknown")
#: Retrained so far that they share few LoRAs with their family, though their headers are alike.
_LINEAGES = {"sdxl": ("Pony", "Illustrious", "NoobAI")}


@dataclass(frozen=True, kw_only=True)
class Sidecar:
    """All of it is plain text, also where the file has HTML."""

    title: str = ""
    version: str = ""
    version_id: str = ""  # Civitai's, by which its pictures name the file
    preview: Path | None = None
    trigger_words: tuple[str, ...] = ()
    negative: str = ""  # for the negative prompt
    strength: float | None = None
    base_model: str = ""
    notes: str = ""
    problems: tuple[str, ...] = ()

    def lineage(self, family: str | None) -> str:
        """Such as "Pony". Empty where the base model says no more than the family, or another."""
        names = _LINEAGES.get(family or "", ())
        return next((name for name in names if name.lower() in self.base_model.lower()), "")


def read_sidecar(model: Path) -> Sidecar:
    return read_files(files_beside(model, by_lower_case(model.parent)))


def by_lower_case(folder: Path) -> dict[str, str]:
    return {name.lower(): name for name in listing(folder)[1]}


def files_beside(model: Path, names: Mapping[str, str]) -> dict[str, Path]:
    """By ending. `names` are those in the model's folder, from `by_lower_case`."""
    stem = (model.stem if model.suffix.lower() in MODEL_SUFFIXES else model.name).lower()
    return {end: model.with_name(names[stem + end]) for end in _ENDINGS if stem + end in names}


def read_files(files: Mapping[str, Path], *, notes: bool = True) -> Sidecar:
    facts: dict[str, list[Any]] = {}
    problems = []
    for ending, path in files.items():
        try:
            if ending in _TABLES:
                for fact, value in _facts(path, _TABLES[ending]):
                    facts.setdefault(fact, []).append(value)
            elif ending in _TEXTS and notes:
                facts.setdefault("notes", []).append(read_text(path, MAX_BYTES))
        except InputError as error:
            problems.append(str(error))

    def texts(fact: str) -> list[str]:
        return _distinct(map(_text, facts.get(fact, ())))

    def first(fact: str) -> str:
        return " ".join(next(iter(texts(fact)), "").split())[:1000]

    strength = _strength(first("strength"))
    if strength is None and first("strength"):
        file = files.get(".json") or files[".metadata.json"]
        problems.append(
            f"The preferred weight in {file} must be a number such as 0.8, "
            f"not {first('strength')!r:.40}."
        )
    words = (" ".join(word.split()) for text in texts("trigger_words") for word in _words(text))
    paragraphs = [*texts("notes"), *map(_without_markup, texts("html"))] if notes else []
    return Sidecar(
        title=first("title"),
        version=first("version"),
        version_id=first("version_id").removesuffix(".0"),
        preview=next((files[ending] for ending in _PREVIEWS if ending in files), None),
        trigger_words=tuple(_distinct(words)[:MAX_WORDS]),
        negative=first("negative"),
        strength=strength or None,  # A1111 writes 0 for "no preference"
        base_model=first("base_model"),
        notes="\n\n".join(_distinct(paragraphs)),
        problems=tuple(problems),
    )


def _facts(path: Path, keys: Mapping[str, tuple[str, ...]]) -> Iterable[tuple[str, Any]]:
    try:
        table = json.loads(read_text(path, MAX_BYTES))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON, so it is left out: {error}.") from None
    if not isinstance(table, dict):
        raise InputError(f"{path} is not a JSON object, so it is left out.")
    return [(fact, _at(table, key)) for fact in keys for key in keys[fact]]


def _at(value: Any, place: str) -> Any:
    for key in place.split("/"):
        if isinstance(value, str):  # LoRA Manager keeps its usage tips as JSON within JSON
            with suppress(ValueError, RecursionError):
                value = json.loads(value)
        pairs = value.items() if isinstance(value, dict) else ()
        value = {name.strip().lower(): each for name, each in pairs}.get(key)
    return value


def _text(value: object) -> str:
    items = value if isinstance(value, list) else [value]
    text = ", ".join(str(item) for item in items if isinstance(item, str | int | float))
    return "\n".join(map(str.rstrip, well_formed(text).splitlines())).strip()


def _words(text: str) -> list[str]:
    """Commas within brackets belong to one weighted phrase."""
    return re.findall(r"(?:\([^()]*+\)|[^,\n])+", text)


def _distinct(texts: Iterable[str]) -> list[str]:
    return [text for text in dict.fromkeys(texts) if text.lower() not in _UNSET]


def _strength(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) and abs(number) <= MAX_LORA_STRENGTH else None


def _without_markup(html: str) -> str:
    parser = _TextOfHtml()
    parser.feed(html)
    parser.close()
    return "\n".join(filter(None, map(str.strip, "".join(parser.pieces).splitlines())))


class _TextOfHtml(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if re.fullmatch(r"p|br|div|li|h\d|tr|pre", tag):
            self.pieces.append("\n")

    def handle_data(self, data: str) -> None:
        self.pieces.append(data)
