"""The text, YAML and JSON files that wildcards name."""

import json
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import yaml

from calotype import library
from calotype.errors import InputError
from calotype.explore.batches import MAX_FILE_BYTES, normalised, read_lines
from calotype.explore.wildcard_syntax import TextPool
from calotype.system.files import Stamp, data_folder, read_text, stamp_of, well_formed

MAX_NESTING = 20
MAX_REPEATED = 100_000  # entries and names that YAML's aliases repeat, in one file

_PLACES = ("wildcards", "extensions/sd-dynamic-prompts/wildcards")
_STRUCTURED = (".yaml", ".yml", ".json")
_NUMBER = re.compile(r"\d{1,9}(?:\.\d{0,20})?|\.\d{1,20}")
_FENCE = re.compile(r"^```\w*$", re.MULTILINE)  # around what was copied from a chat
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class _Collection(NamedTuple):
    """A list, or a mapping whose items are keys and values in turn."""

    items: list["_Value"]
    is_mapping: bool
    source: str = ""  # as it was written, if that could be meant as one entry

    def pairs(self) -> Iterator[tuple["_Value", "_Value"]]:
        return zip(self.items[::2], self.items[1::2], strict=True)


_Value = str | _Collection
#: The entries of each name, or why they cannot be used.
_Lists = dict[str, list[str] | str]


def wildcard_folders() -> list[Path]:
    """Calotype's own first. Not all of them exist."""
    folders = [data_folder() / "wildcards"]
    for root in (library.download_folder(), *library.folders()):
        folders += [root / place for place in _PLACES]
        folders += [root] if root.name.lower() == "wildcards" else []
    return folders


class WildcardFiles:
    """A name is only ever compared with what the folders list, so it can reach nothing else."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = list(dict.fromkeys(folder.absolute() for folder in folders))
        self._pools: dict[str, TextPool | None] = {}
        self._unread: dict[str, str] = {}  # why, by the file's name

    def pool(self, name: str) -> TextPool | None:
        key = _key(name).removesuffix(".txt")
        if key not in self._pools:
            names = self._matching(key)
            entries = [entry for each in names for entry in self._entries(each)]
            if names and not entries:
                raise InputError(f"The wildcard __{name}__ is empty or all comments. Add an entry.")
            self._pools[key] = (
                TextPool(dict.fromkeys(entries) if names[1:] else entries) if names else None
            )
        return self._pools[key]

    def absence(self, name: str) -> InputError:
        inside = sorted(each for each in self._names if each.startswith(f"{_key(name)}/"))
        if inside:
            return InputError(
                f"__{name}__ is a group of wildcards. Write __{name}/*__ for all of them, or "
                f"one such as __{inside[0]}__."
            )
        advice = list(self._unread.values())[:3] or [
            f"Put a text file of that name, with one entry a line, in {wildcard_folders()[0]} or "
            "in a model folder's `wildcards`."
        ]
        return InputError(" ".join([f"There is no wildcard __{name}__.", *advice]))

    def _matching(self, key: str) -> list[str]:
        if key in self._texts or key in self._lists:
            return [key]
        if "*" not in key:
            deeper = [other for other in self._names if other.endswith(f"/{key}")]
            if deeper[1:]:
                raise InputError(f"__{key}__ could be {' or '.join(deeper[:5])}. Write which.")
            return deeper
        for file, problem in self._unread.items():  # what it holds may be meant too
            if fnmatchcase(file, key) or key.startswith(f"{file}/"):
                raise InputError(problem)
        patterns = (key, f"*/{key}")
        found = (sorted(each for each in self._names if fnmatchcase(each, p)) for p in patterns)
        return next(filter(None, found), [])

    def _entries(self, name: str) -> list[str]:
        if name in self._texts:
            lines = read_lines(self._texts[name])
            return [line for line in lines if not line.startswith(("#", "// "))]
        if isinstance(entries := self._lists[name], str):
            raise InputError(entries)
        return entries

    @cached_property
    def _names(self) -> list[str]:
        return list(dict.fromkeys([*self._texts, *self._lists]))

    @cached_property
    def _files(self) -> list[list[tuple[PurePosixPath, Path]]]:
        """Those of each folder, with their places in it."""
        return [list(_files_in(folder)) for folder in self._folders]

    @cached_property
    def _texts(self) -> dict[str, Path]:
        texts: dict[str, Path] = {}
        for place, path in (each for files in self._files for each in files):
            if place.suffix.lower() == ".txt":
                texts.setdefault(_key(str(place.with_suffix(""))), path)
        return texts

    @cached_property
    def _lists(self) -> _Lists:
        """A file that cannot be read costs only its own wildcards."""
        lists: _Lists = {}
        for files in self._files:
            of_folder: _Lists = {}
            for place, path in files:
                if place.suffix.lower() not in _STRUCTURED:
                    continue
                try:
                    for name, entries in _read_lists(path, stamp_of(path)).items():
                        _add(of_folder, _key(f"{place.parent}/{name}".removeprefix("./")), entries)
                except InputError as error:
                    self._unread[_key(str(place.with_suffix("")))] = str(error)
            lists = of_folder | lists
        return lists


def _files_in(folder: Path) -> Iterator[tuple[PurePosixPath, Path]]:
    real = os.path.realpath(folder)
    for path in sorted(folder.glob("**/*.*")):
        place = PurePosixPath(*path.relative_to(folder).parts)
        is_hidden = any(part.startswith(".") for part in place.parts)
        is_wanted = path.suffix.lower() in (".txt", *_STRUCTURED) and not is_hidden
        if is_wanted and Path(os.path.realpath(path)).is_relative_to(real) and path.is_file():
            yield place, path


def _key(name: str) -> str:
    parts = unicodedata.normalize("NFC", name).casefold().replace("\\", "/").split("/")
    return "/".join(filter(None, map(str.strip, parts)))


def _add(lists: _Lists, name: str, entries: list[str] | str) -> None:
    """A name that stands twice has the entries of both."""
    before = lists.get(name, [])
    if not isinstance(before, str):
        lists[name] = entries if isinstance(entries, str) else before + entries


@lru_cache(maxsize=256)
def _read_lists(path: Path, stamp: Stamp | None) -> _Lists:
    text = _FENCE.sub("", normalised(read_text(path, MAX_FILE_BYTES)))
    lists: _Lists = {}

    def gather(name: str, value: _Value, depth: int) -> None:
        if depth > MAX_NESTING:
            raise InputError(f"{path} nests more than {MAX_NESTING} deep.")
        if isinstance(value, str) or not value.is_mapping or _is_choice(value):
            is_number = isinstance(value, str) and _NUMBER.fullmatch(value)  # such as a version
            if (name or not isinstance(value, str)) and not is_number:
                try:
                    if entries := list(_entries_of(value, depth)):
                        _add(lists, name or path.stem, entries)
                except InputError as error:
                    _add(lists, name or path.stem, f"In {path}, under {name or path.stem}: {error}")
            return
        for key, inner in value.pairs():
            if key == "<<":  # YAML's way to take over another mapping's keys
                is_list = isinstance(inner, _Collection) and not inner.is_mapping
                own = set(filter(lambda each: isinstance(each, str), value.items[::2])) - {"<<"}
                for other in inner.items if isinstance(inner, _Collection) and is_list else [inner]:
                    pairs = (
                        other.pairs() if isinstance(other, _Collection) and other.is_mapping else ()
                    )
                    kept = [item for pair in pairs if str(pair[0]) not in own for item in pair]
                    gather(name, _Collection(kept, True), depth + 1)
            elif isinstance(key, str):
                gather(f"{name}/{key}" if name else key, inner, depth + 1)

    for document in (_json if path.suffix.lower() == ".json" else _yaml)(text, path):
        gather("", document, 0)
    return lists


def _is_choice(mapping: _Collection) -> bool:
    """To YAML, `{a|b}` without quotes is a mapping."""
    first = next(iter(mapping.items), "")
    is_template = isinstance(first, str) and ("|" in first or "$$" in first or "::" in first)
    return mapping.source.startswith("{") and is_template


def _entries_of(value: _Value, depth: int) -> Iterator[str]:
    if depth > MAX_NESTING:
        raise InputError(f"Lists nest more than {MAX_NESTING} deep.")
    for item in value.items if isinstance(value, _Collection) and not value.is_mapping else [value]:
        if isinstance(item, str):
            yield from filter(None, [item.strip()])
        elif item.is_mapping and (weighted := _weighted(item)) is not None:
            yield from filter(None, [weighted])
        elif item.source and (item.is_mapping or len(item.items) == 1):
            yield item.source  # such as `{a|b}`, `[a|b]` or `style: ink`
        elif not item.is_mapping:
            yield from _entries_of(item, depth + 1)
        else:
            raise InputError("An entry is a group of names. Make it a text, in quotes.")


def _weighted(mapping: _Collection) -> str | None:
    """`{text: a, weight: 2}` as `2::a`. None for another kind of mapping."""
    fields = {key.strip().lower(): value for key, value in mapping.pairs() if isinstance(key, str)}
    text, weight = fields.get("text", fields.get("content")), fields.get("weight", "1")
    if not isinstance(text, str):
        return None
    if others := sorted(fields.keys() - {"text", "content", "weight"}):
        raise InputError(f"{text!r:.60} has {others[0]!r:.60}. Give only its text and its weight.")
    if not isinstance(weight, str) or not _NUMBER.fullmatch(weight.strip()):
        raise InputError(f"The weight of {text!r:.60} must be a number such as 1.5.")
    return text.strip() and f"{weight.strip()}::{text.strip()}"


def _json(text: str, path: Path) -> list[_Value]:
    def converted(data: object) -> _Value:
        if isinstance(data, tuple):  # an object's pairs
            return _Collection([converted(each) for pair in data for each in pair], True)
        if isinstance(data, list):
            return _Collection(list(map(converted, data)), False)
        word = data if isinstance(data, str) else "" if data is None else json.dumps(data)
        return normalised(well_formed(word))

    try:
        return [
            converted(json.loads(text, object_pairs_hook=tuple, parse_int=str, parse_float=str))
        ]
    except json.JSONDecodeError as error:
        raise InputError(f"Line {error.lineno} of {path} is not JSON: {error.msg}.") from None
    except RecursionError:
        raise InputError(f"{path} nests more than {MAX_NESTING} deep.") from None


def _yaml(text: str, path: Path) -> list[_Value]:
    """From events, so that `no`, `007` and `16:9` stay text and aliases are counted."""
    documents: list[_Value] = []
    opened: list[tuple[yaml.Event, list[_Value], int]] = []
    anchors: dict[str, tuple[_Value, int]] = {}  # each with how many values it holds
    count = repeated = end = 0
    for event in _events(text, path):
        start, size = event, 1
        value: _Value
        if isinstance(event, yaml.CollectionStartEvent):
            if len(opened) >= MAX_NESTING:
                raise _at(event, path, f"nests more than {MAX_NESTING} deep")
            opened.append((event, [], count))
            continue
        if isinstance(event, yaml.ScalarEvent):
            value, end = event.value, _index(event.end_mark)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise _at(event, path, "begins a text with *. Put it in quotes")
            value, size = anchors[event.anchor]
            if (repeated := repeated + size) > MAX_REPEATED:
                raise _at(event, path, f"repeats over {MAX_REPEATED:,} entries through aliases")
        elif isinstance(event, yaml.CollectionEndEvent):
            start, items, before = opened.pop()
            is_flow = getattr(start, "flow_style", False)
            end = _index(event.end_mark) if is_flow else end
            source = text[_index(start.start_mark) : end]
            is_mapping = isinstance(event, yaml.MappingEndEvent)
            is_one_text = is_flow or (is_mapping and "\n" not in source)
            value = _Collection(items, is_mapping, source if is_one_text else "")
            size, count = count - before + 1, before
        else:
            continue
        count += size
        if (anchor := getattr(start, "anchor", None)) and not isinstance(start, yaml.AliasEvent):
            anchors[anchor] = value, size
        (opened[-1][1] if opened else documents).append(value)
    return documents


def _events(text: str, path: Path) -> Iterator[yaml.Event]:
    try:
        for event in yaml.parse(text, _LOADER):
            if not (getattr(event, "tag", None) or "tag:").startswith("tag:"):
                raise _at(event, path, "begins a text with !. Put it in quotes")
            yield event
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(
            f"Line {line} of {path} is not YAML: {error.problem}. Indent with spaces, and put a "
            "text that begins with a sign in quotes."
        ) from None
    except (yaml.YAMLError, UnicodeError):
        raise InputError(f"{path} is not a text file. Save it as UTF-8.") from None


def _index(mark: object) -> int:
    return int(getattr(mark, "index", 0))


def _at(event: yaml.Event, path: Path, problem: str) -> InputError:
    return InputError(f"Line {getattr(event.start_mark, 'line', 0) + 1} of {path} {problem}.")
