"""`{a|b}` and `__name__` in prompts, as the Dynamic Prompts extension has them."""

import os
import re
from bisect import bisect
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path, PurePosixPath
from random import Random

from calotype import library
from calotype.errors import InputError
from calotype.explore.batches import one_by_one, read_lines
from calotype.request import Request
from calotype.request.request import MAX_PROMPT_CHARACTERS
from calotype.system.files import data_folder

MAX_DEPTH = 20
MAX_CHOICES = 2000  # made for one prompt

_PLACES = ("wildcards", "extensions/sd-dynamic-prompts/wildcards")
# Escapes and <lora:…> tags are matched only to be passed over.
_MARK = re.compile(r"\\.|<\w+:[^<>{}]*>|(?<![^\W_])__(?P<name>[^\s_{}|][^\n{}|]{0,200}?)__|\{")
_BRACE_MARK = re.compile(r"\\.|[{|}\[\]]")
_WEIGHT = re.compile(r"\s*(\d{1,6}(?:\.\d{1,6})?)::")
_COUNT = re.compile(r"\s*(\d{1,3})(?:-(\d{1,3}))?\$\$(?:([^$|{}]*)\$\$)?")


def wildcard_folders() -> list[Path]:
    """Calotype's own first. Not all of them exist."""
    folders = [data_folder() / "wildcards"]
    for root in (library.download_folder(), *library.folders()):
        folders += [root / place for place in _PLACES]
        folders += [root] if root.name.lower() == "wildcards" else []
    return folders


def with_wildcards(requests: Sequence[Request], folders: Sequence[Path] = ()) -> list[Request]:
    """A request for each picture, whose seed makes its choices. `folders` are searched first."""
    files = _Files([*folders, *wildcard_folders()])
    expanded = []
    for request in one_by_one(requests):
        random = Random(request.seed)
        prompt = _Expansion(files, random).of(request.prompt)
        negative = _Expansion(files, random).of(request.negative)
        expanded.append(replace(request, prompt=prompt, negative=negative))
    return expanded


class _Files:
    """A name is only ever compared with what the folders list, so it can reach nothing else."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = list(dict.fromkeys(folder.absolute() for folder in folders))
        self._choices: dict[str, _Choices] = {}

    def choices(self, name: str) -> "_Choices":
        key = name.replace("\\", "/").casefold().removesuffix(".txt")
        if key not in self._choices:
            lines = [line for line in read_lines(self._find(name, key)) if line[0] != "#"]
            if not lines:
                raise InputError(f"The wildcard __{name}__ holds only comments. Add an entry.")
            self._choices[key] = _Choices(lines)
        return self._choices[key]

    def _find(self, name: str, key: str) -> Path:
        if key in self._paths:
            return self._paths[key]
        deeper = [other for other in self._paths if other.endswith(f"/{key}")]
        if len(deeper) == 1:
            return self._paths[deeper[0]]
        if deeper:
            raise InputError(f"__{name}__ could be {' or '.join(deeper[:5])}. Write which.")
        raise InputError(
            f"There is no wildcard __{name}__. Put a text file of that name, with one entry a "
            f"line, in {wildcard_folders()[0]} or in a model folder's `wildcards`."
        )

    @cached_property
    def _paths(self) -> dict[str, Path]:
        paths: dict[str, Path] = {}
        for folder in self._folders:
            for path in sorted(folder.glob("**/*.[tT][xX][tT]")):
                if Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
                    name = PurePosixPath(*path.relative_to(folder).parts).with_suffix("")
                    paths.setdefault(str(name).casefold(), path)
        return paths


class _Choices:
    """Texts, each perhaps with a weight such as `3::`."""

    def __init__(self, entries: Sequence[str]) -> None:
        weights = list(map(_WEIGHT.match, entries))
        self.texts = [e[w.end() :] if w else e for e, w in zip(entries, weights, strict=True)]
        self._ends = list(accumulate(float(weight[1]) if weight else 1.0 for weight in weights))

    def pick(self, random: Random) -> int:
        # Only `random()` is promised to give the same numbers in every Python.
        return min(bisect(self._ends, random.random() * self._ends[-1]), len(self.texts) - 1)


class _Expansion:
    def __init__(self, files: _Files, random: Random) -> None:
        self._files, self._random = files, random
        self._choices_left = MAX_CHOICES

    def of(self, text: str, depth: int = 0) -> str:
        self._choices_left -= 1
        if depth > MAX_DEPTH or self._choices_left < 0:
            raise InputError(
                f"Wildcards nest more than {MAX_DEPTH} deep or make more than {MAX_CHOICES:,} "
                f"choices, at {text!r:.60}. Does one of them name itself?"
            )
        result, place = "", 0
        while mark := _MARK.search(text, place):
            result += text[place : mark.start()]
            place = mark.end()
            if mark["name"]:
                choices = self._files.choices(mark["name"])
                result += self.of(choices.texts[choices.pick(self._random)], depth + 1)
            elif mark[0] == "{":
                entries, place = _braced(text, mark.start())
                result += self._from_braces(entries, depth + 1)
            else:
                result += mark[0][1] if mark[0] in (r"\{", r"\}") else mark[0]
            if len(result) > MAX_PROMPT_CHARACTERS:
                limit = f"{MAX_PROMPT_CHARACTERS:,}"
                raise InputError(f"Wildcards make the prompt longer than {limit} characters.")
        return result + text[place:]

    def _from_braces(self, entries: list[str], depth: int) -> str:
        count = _COUNT.match(entries[0])
        if not count and len(entries) == 1:  # not a choice, but text such as JSON
            return "{" + self.of(entries[0], depth) + "}"
        least = most = 1
        separator = ", "
        if count:
            entries[0] = entries[0][count.end() :]
            least, most = sorted((int(count[1]), int(count[2] or count[1])))
            separator = separator if count[3] is None else count[3]
            if (only := _MARK.fullmatch("|".join(entries).strip())) and only["name"]:
                entries = list(self._files.choices(only["name"]).texts)
        wanted = least + int(self._random.random() * (most - least + 1))
        chosen: list[str] = []
        while entries and len(chosen) < wanted:
            choices = _Choices(entries)
            index = choices.pick(self._random)
            chosen.append(self.of(choices.texts[index].strip(), depth))
            del entries[index]
        return separator.join(chosen)


def _braced(text: str, start: int) -> tuple[list[str], int]:
    """The entries of the braces that open at `start`, and the place after them."""
    edges, depth, brackets = [start], 0, 0
    for mark in _BRACE_MARK.finditer(text, start):
        depth += (mark[0] == "{") - (mark[0] == "}")
        brackets = max(brackets + (mark[0] == "[") - (mark[0] == "]"), 0)
        if depth == 0:
            edges.append(mark.start())
            return [text[a + 1 : b] for a, b in pairwise(edges)], mark.end()
        if mark[0] == "|" and depth == 1 and not brackets:  # [a|b] alternates; it is no choice
            edges.append(mark.start())
    raise InputError(f"The brace at {text[start:]!r:.60} is never closed. Close it, or write \\{{.")
