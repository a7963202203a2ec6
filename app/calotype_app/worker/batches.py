"""Turns a prompt list, wildcards and a grid into requests, and a grid's pictures into a sheet."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

from calotype import InputError, Request, explore, images, provenance
from calotype.request.request import seeded

if TYPE_CHECKING:
    from calotype import Engine

LORA = "lora:"
_CHECKED_FILES = 32


@dataclass(frozen=True)
class Batch:
    """As the user typed it."""

    prompts: str = ""  # one a line; none stands for the draft's
    axes: tuple[tuple[str, str], ...] = (("", ""), ("", ""))  # an option or "", and its values
    folder: str = ""  # of the list's file, beside which its wildcards may be


@dataclass(frozen=True, eq=False)
class Plan:
    requests: list[Request]
    grid: explore.Grid | None

    @property
    def pictures(self) -> int:
        return sum(request.count for request in self.requests)

    def titles(self) -> list[str]:
        cells = product(self.grid.rows, self.grid.columns) if self.grid else ()
        return [" · ".join([column, *row.splitlines()]) for row, column in cells]


def plan(request: Request, batch: Batch, *, wildcards: bool) -> Plan:
    prompts = list(filter(None, map(str.strip, batch.prompts.split("\n"))))
    axes = [_axis(option, values) for option, values in batch.axes if option]
    # The rows of a grid are compared, so they share a seed.
    base = seeded(request) if axes else request
    requests = explore.from_prompts(base, prompts or [request.prompt])
    if wildcards:
        folders = [Path(batch.folder, "wildcards")] if batch.folder else []
        if request.count > 1 and any(axis.option == "seed" for axis in axes):
            raise InputError("A grid of seeds would repeat itself. Set Pictures to 1.")
        requests = explore.with_wildcards(requests, folders)
    if not axes:
        return Plan(list(map(seeded, requests)), None)
    grid = explore.grid(requests, axes)
    return Plan(list(map(seeded, grid.requests)), grid)


def check(engine: Engine, requests: Sequence[Request]) -> None:
    """A name that was mistyped should not wait for the night to fail."""
    kinds = {(each.model, each.parts, each.upscaler, each.image): each for each in requests}
    for request in list(kinds.values())[:_CHECKED_FILES]:
        engine.describe(request)


def save_sheet(
    columns: list[str],
    rows: list[str],
    cells: Mapping[str, str],
    contents: Mapping[str, str] | None = None,
) -> tuple[Path, int]:
    """Beside the last of the cells, which are files by their index. Also counts the blank ones."""
    sheet, blank = explore.Sheet(explore.Grid([], columns, rows)), len(columns) * len(rows)
    for index, file in cells.items():
        content = provenance.Content.parse((contents or {}).get(index))
        found = provenance.locate(content, Path(file)) if content else Path(file)
        with suppress(InputError):
            if found:
                sheet.add(int(index), images.load_image(found).pixels)
                blank -= 1
    folder = Path(list(cells.values())[-1]).parent
    written = images.save_picture(images.Photo(sheet.pixels()), images.Numbered(folder, "grid"), {})
    return written.path, blank


def _axis(option: str, values: str) -> explore.Axis:
    if not values.strip():
        raise InputError("Give the grid some values, with commas between them.")
    # A LoRA's path may hold the equals sign.
    typed = f"{LORA}strength" if option.startswith(LORA) else option
    return replace(explore.Axis.parse(f"{typed}={values}"), option=option)
