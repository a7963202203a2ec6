"""The same picture at each value of one or two options."""

import csv
import math
from argparse import ArgumentTypeError
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import PurePath
from typing import Any, Self

from calotype import options
from calotype.errors import InputError, OptionName
from calotype.explore.batches import one_by_one, refuse_too_many
from calotype.request import OPTIONS, Lora, Request, random_seed
from calotype.spellings import number, spelling

_LORA = "lora:"


@dataclass(frozen=True)
class Axis:
    """`option` is a field of Request, or `lora:NAME` for the strength of that LoRA."""

    option: str
    values: Sequence[Any]
    labels: Sequence[str] = ()  # as they were typed; by default, as Python writes them

    @classmethod
    def parse(cls, text: str) -> Self:
        """From `cfg=3,5,7`. A value with a comma goes in double quotes."""
        typed, equals, listed = text.partition("=")
        rows = csv.reader(listed.splitlines(), skipinitialspace=True)
        labels = [each.strip() for row in rows for each in row]
        if not equals or not labels:
            raise InputError(f"The grid {text!r:.80} is not an option and values, like cfg=3,5,7.")
        name = _option_name(typed.strip())
        typing = None if name.startswith(_LORA) else spelling(OPTIONS[name])
        if name in OPTIONS and typing is None:
            raise InputError("A grid cannot vary ", OptionName(name), ".")
        try:
            return cls(name, list(map(typing.read if typing else number, labels)), labels)
        except ArgumentTypeError as error:
            raise InputError(f"In the grid of {typed:.80}, {error}.") from None

    def label(self, index: int) -> str:
        text = self.labels[index] if self.labels else str(self.values[index])
        if self.option.startswith(_LORA):
            return f"{PurePath(self.option.removeprefix(_LORA)).stem}: {text}"
        if OPTIONS[self.option].file:  # a shared sheet should not show the user's folders
            text = PurePath(text).name
        return f"{self.option.replace('_', ' ')}: {text}"

    def changes(self, request: Request, index: int) -> dict[str, Any]:
        value = self.values[index]
        if self.option.startswith(_LORA):
            return {"loras": _with_strength(request.loras, self.option.removeprefix(_LORA), value)}
        if isinstance(OPTIONS[self.option].kind, options.Several):
            value = (*getattr(request, self.option), value)
        return {self.option: value}


@dataclass(frozen=True)
class Grid:
    requests: list[Request]  # of one picture each, row by row
    columns: list[str]
    rows: list[str]


def grid(requests: Sequence[Request], axes: Sequence[Axis]) -> Grid:
    """The first axis runs across and the second down. Each further picture asked for adds rows."""
    names = [_option_name(axis.option) for axis in axes]
    if len(set(names)) != len(axes) or len(axes) not in (1, 2):
        raise InputError("A grid varies one option, or two different ones.")
    if not all(axis.values for axis in axes):
        raise InputError("Each option of a grid needs at least one value.")
    if "seed" in names and any(request.count > 1 for request in requests):
        raise InputError(
            "A grid of seeds would repeat itself. Leave out ", OptionName("count"), "."
        )
    if "prompt" in names and len({request.prompt for request in requests}) > 1:
        raise InputError("A grid of prompts cannot be combined with other ways to vary the prompt.")
    cells = math.prod(len(axis.values) for axis in axes)
    refuse_too_many(cells * sum(request.count for request in requests))

    across, *down = (replace(axis, option=name) for axis, name in zip(axes, names, strict=True))
    shared_seed = random_seed()
    bases = one_by_one([replace(r, seed=shared_seed) if r.seed is None else r for r in requests])
    has_prompts = len({base.prompt for base in bases}) > 1
    has_seeds = len({base.seed for base in bases}) > 1
    made, rows = [], []
    for base, row in product(bases, range(len(down[0].values)) if down else [None]):
        labels = [base.prompt] * has_prompts + [f"seed: {base.seed}"] * has_seeds
        changes = {} if row is None else down[0].changes(base, row)
        rows.append("\n".join(labels if row is None else [down[0].label(row), *labels]))
        with_loras = replace(base, loras=changes.get("loras", base.loras))
        for column in range(len(across.values)):
            made.append(replace(base, **changes | across.changes(with_loras, column)))
    return Grid(made, list(map(across.label, range(len(across.values)))), rows)


def _option_name(typed: str) -> str:
    if typed.lower().startswith(_LORA):
        return _LORA + typed[len(_LORA) :]
    name = typed.lower().removeprefix("--").replace("-", "_")
    for candidate in (name, f"{name}s"):
        if candidate in OPTIONS and candidate != "count":
            return candidate
    raise InputError(
        f"A grid cannot vary {typed!r:.80}. Name an option, such as cfg, steps or sampler, or a "
        "LoRA's strength as lora:NAME."
    )


def _with_strength(loras: Sequence[Lora], name: str, strength: float) -> list[Lora]:
    """A LoRA that the request does not have yet is added."""

    def is_meant(lora: Lora) -> bool:
        path = PurePath(lora.file)
        return name.casefold() in (text.casefold() for text in (str(path), path.name, path.stem))

    if not any(map(is_meant, loras)):
        return [*loras, Lora(name, strength)]
    return [Lora(lora.file, strength) if is_meant(lora) else lora for lora in loras]
