"""The same picture at each value of one or two options."""

import csv
import math
from argparse import ArgumentTypeError
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any, Self

from calotype.errors import InputError, OptionName
from calotype.explore.batches import one_by_one, refuse_too_many
from calotype.library.styles import with_style_texts
from calotype.prompts.tags import without_lora_tags
from calotype.request import OPTIONS, Lora, Request, options, rules
from calotype.request.parse import number, spelling
from calotype.request.request import random_seed
from calotype.request.sampler_names import sampling_named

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
        if OPTIONS[self.option].file_kinds:  # a shared sheet should not show the user's folders
            text = PurePath(text).name
        if self.option == "styles":
            return f"style: {text}"
        return f"{self.option.replace('_', ' ')}: {text}"

    def changes(self, request: Request, index: int) -> dict[str, Any]:
        value = self.values[index]
        if self.option.startswith(_LORA):
            return _with_strength(request, self.option.removeprefix(_LORA), value)
        if isinstance(OPTIONS[self.option].kind, options.Several):
            value = (*getattr(request, self.option), *[value] * (value is not None))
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

    across, *down = map(_settled, axes, names)
    shared_seed, requests = random_seed(), with_style_texts(requests)
    bases = one_by_one([replace(r, seed=shared_seed) if r.seed is None else r for r in requests])
    made: list[Request] = []
    rows = []
    for base, labels in zip(bases, _differences(bases), strict=True):
        for row in range(len(down[0].values)) if down else [None]:
            rows.append("\n".join(labels if row is None else [down[0].label(row), *labels]))
            changes = {} if row is None else down[0].changes(base, row)
            made += (_cell(base, changes, across, column) for column in range(len(across.values)))
    _refuse_equal_cells(made, [across, *down])
    return Grid(made, list(map(across.label, range(len(across.values)))), rows)


def _settled(axis: Axis, name: str) -> Axis:
    """A random seed is drawn once, so that its cells share it and its label tells it."""
    if name == "seed":
        return Axis(name, [random_seed() if seed is None else seed for seed in axis.values])
    if name == "styles":  # with their texts, in which a LoRA's tag may have to give way
        chosen = with_style_texts(Request(styles=(value,)) for value in axis.values)
        labels = axis.labels or list(map(str, axis.values))
        return Axis(name, [next(iter(each.styles), None) for each in chosen], labels)
    return replace(axis, option=name)


def _differences(requests: Sequence[Request]) -> list[list[str]]:
    """For each, the labels that tell it from the others."""
    kinds = (
        [request.prompt for request in requests],
        [", ".join(style.prompt for style in request.styles) for request in requests],
        [request.negative for request in requests],
        [f"seed: {request.seed}" for request in requests],
        ["variation: {}:{:g}".format(*request.variation or (0, 0)) for request in requests],
    )
    telling = [labels for labels in kinds if len(set(labels)) > 1]
    return [[labels[index] for labels in telling] for index in range(len(requests))]


def _cell(base: Request, of_row: dict[str, Any], across: Axis, column: int) -> Request:
    with_loras = replace(
        base, **{key: of_row[key] for key in {"loras", "prompt", "styles"} & set(of_row)}
    )
    changes = of_row | across.changes(with_loras, column)
    named = sampling_named(str(changes.get("sampler")))
    if named and named.schedule:
        changes.setdefault("schedule", None)
    return replace(base, **changes)


def _refuse_equal_cells(cells: Sequence[Request], axes: Sequence[Axis]) -> None:
    for axis in axes:
        name = "loras" if axis.option.startswith(_LORA) else axis.option
        reasons = [rules.ignored(cell, [name]).get(name) for cell in cells]
        if reasons[0] and all(reasons):
            raise InputError("The grid's cells would be equal: ", reasons[0])
        if len(axis.values) > 1 and all(each == axis.values[0] for each in axis.values):
            raise InputError("The grid's cells would be equal. Give each a value of its own.")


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


def _with_strength(request: Request, name: str, strength: float) -> dict[str, Any]:
    """It takes the place of that LoRA's tag in the prompt. One that the request lacks is added."""

    def is_meant(file: str | Path) -> bool:
        path = PurePath(file)
        return name.casefold() in (text.casefold() for text in (str(path), path.name, path.stem))

    def untagged(text: str) -> str:
        return without_lora_tags(text, lambda tag: is_meant(tag.name))

    loras = [replace(x, strength=strength) if is_meant(x.file) else x for x in request.loras]
    if not any(is_meant(each.file) for each in loras):
        loras.append(Lora(name, strength))
    styles = tuple(replace(style, prompt=untagged(style.prompt)) for style in request.styles)
    texts = {
        "prompt": untagged(request.prompt),
        "styles": tuple(s for s in styles if not s.is_only_named),
    }
    return {"loras": loras} | {
        key: new for key, new in texts.items() if new != getattr(request, key)
    }
