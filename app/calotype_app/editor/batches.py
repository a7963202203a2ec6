"""Many pictures from one click: a prompt list, wildcards and a grid, and the grid's sheet."""

from __future__ import annotations

import uuid
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PySide6.QtCore import QObject, QTimer, Signal

from calotype import InputError, Request, explore, images, provenance
from calotype.request.request import seeded
from calotype_app.canvas.viewer import Viewer
from calotype_app.core.messages import explain
from calotype_app.core.phrases import counted, duration
from calotype_app.core.services import Services
from calotype_app.core.watched import Watched
from calotype_app.editor.draft import Draft, documents
from calotype_app.editor.forecaster import Forecaster
from calotype_app.queue.jobs import JobNotes, Queue, QueuedJob
from calotype_app.queue.runner import Runner
from calotype_app.queue.timings import Workload

if TYPE_CHECKING:
    from calotype import Engine

LORA = "lora:"
_TEXTS = ("prompt", "negative", "styles")
_CHECKED_FILES = 32
PLAN_DELAY_MS = 250
KEPT_SHEETS = 20
Enqueue = Callable[[list[Request], list[JobNotes]], object]


@dataclass(frozen=True)
class Batch:
    """As the user typed it."""

    prompts: str = ""  # one a line; none stands for the draft's
    axes: tuple[tuple[str, str], ...] = (("", ""), ("", ""))  # an option or "", and its values
    folder: str = ""  # of the list's file, beside which its wildcards may be
    template: str = ""  # each line follows it, or stands at its {prompt}
    combinations: bool = False  # of the wildcards: all of them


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


def plan_batch(request: Request, batch: Batch, *, wildcards: bool) -> Plan:
    prompts = explore.prompts_among(batch.prompts.split("\n"))
    if batch.prompts.strip() and not prompts:
        raise InputError("The list holds only comments.")
    axes = [_axis(option, values) for option, values in batch.axes if option]
    # The rows of a grid are compared, so they share a seed.
    base = seeded(request) if axes else request
    requests = explore.from_prompts(base, prompts, batch.template) if prompts else [base]
    folders = [Path(batch.folder, "wildcards")] if batch.folder else []
    # A grid's own values may hold wildcards, which only its cells can expand.
    in_cells = not batch.combinations and any(axis.option in _TEXTS for axis in axes)
    if wildcards and not in_cells and any(map(explore.has_wildcards, requests)):
        if request.count > 1 and any(axis.option == "seed" for axis in axes):
            raise InputError("A grid of seeds would repeat itself. Set Pictures to 1.")
        requests = explore.with_wildcards(requests, folders, combinations=batch.combinations)
    if not axes:
        return Plan(list(map(seeded, requests)), None)
    grid = explore.grid(requests, axes)
    cells = grid.requests
    if wildcards and in_cells and any(map(explore.has_wildcards, cells)):
        cells = explore.with_wildcards(cells, folders)
    return Plan(list(map(seeded, cells)), grid)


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


@dataclass(frozen=True, eq=False)
class Estimate:
    plan: Plan
    work: Counter[Workload]


class Batches(QObject):
    wanted = Signal()  # the dialog should open

    def __init__(
        self,
        services: Services,
        draft: Draft,
        forecaster: Forecaster,
        sheets: Sheets,
        runner: Runner,
        enqueue: Enqueue,
    ) -> None:
        super().__init__()
        self.batch = services.settings.remembered("batch", Batch(), _parse, asdict)
        #: Or why there is none. None while it is being worked out.
        self.estimate = Watched[Estimate | str | None](None)
        self._draft, self._forecaster, self._sheets = draft, forecaster, sheets
        self._engine, self._timings, self._enqueue = services.engine, runner.timings, enqueue
        self._worker = services.new_worker("batches")
        self._delay = QTimer(self, singleShot=True, interval=PLAN_DELAY_MS)
        self._delay.timeout.connect(self._plan)

    @property
    def pending(self) -> bool:
        return self._delay.isActive()

    def open_with(self, prompts: str, folder: str = "") -> None:
        self.batch.update(prompts=prompts, folder=folder)
        self.wanted.emit()

    def refuse(self, error: BaseException) -> None:
        self.estimate.set(explain(error))

    def open_file(
        self, file: Path, failed: Callable[[BaseException], object] | None = None
    ) -> None:
        self._worker.submit(
            lambda: "\n".join(explore.read_prompts(file)),
            lambda prompts: self.open_with(prompts, str(file.parent)),
            failed,
        )

    def refresh(self) -> None:
        self._worker.forget("plan")
        self.estimate.set(None)
        self._delay.start()

    def summary(self, estimate: Estimate) -> str:
        plan, seconds = estimate.plan, self._timings.seconds(estimate.work)
        pictures = counted(plan.pictures, "picture")
        if plan.grid:
            pictures += f" on a sheet of {len(plan.grid.columns):,} × {len(plan.grid.rows):,}"
        if seconds is None:
            return f"{pictures}. The time is known once this model has made one like them."
        return f"{pictures}, in about {duration(seconds)}."

    def start(self) -> None:
        if isinstance(estimate := self.estimate.value, Estimate):
            self.estimate.set(None)
            self._add(estimate.plan)

    def expand(self, request: Request, send: Callable[[list[Request]], object]) -> None:
        """Sends on the requests that a prompt with wildcards stands for."""
        self._worker.submit(lambda: plan_batch(request, Batch(), wildcards=True).requests, send)

    def _plan(self) -> None:
        request, batch = self._forecaster.request(), self.batch.value
        wildcards = self._draft.wildcards.value

        def work() -> Estimate:
            plan, work = plan_batch(request, batch, wildcards=wildcards), Counter[Workload]()
            check(self._engine, plan.requests)
            for each in plan.requests:
                work[Workload.of(each)] += each.count
            return Estimate(plan, work)

        self._worker.submit(work, self.estimate.set, self.refuse, key="plan")

    def _add(self, plan: Plan) -> None:
        notes: list[JobNotes] = []
        if plan.grid:
            sheet = self._sheets.begin(plan.grid)
            cells = enumerate(plan.titles())
            notes = [{"title": title, "sheet": sheet, "cell": cell} for cell, title in cells]
        self._enqueue(plan.requests, notes)


class Sheets:
    """A sheet is drawn when none of its cells waits any longer, also after a restart."""

    def __init__(self, services: Services, queue: Queue, runner: Runner, viewer: Viewer) -> None:
        self._open = services.settings.remembered("sheets", dict[str, Any](), documents, dict)
        self._grown: set[str] = set()
        self._queue, self._viewer, self._messages = queue, viewer, services.messages
        self._worker = services.new_worker("sheets")
        runner.saved.connect(self._note)
        queue.jobs.changed.connect(self._draw_finished)

    def begin(self, grid: explore.Grid) -> str:
        name, sheet = uuid.uuid4().hex, {"columns": grid.columns, "rows": grid.rows, "cells": {}}
        queued = {job.notes.get("sheet") for job in self._queue.jobs.value}
        # One that was stopped is kept for a while, since Undo may bring its jobs back.
        stale = [each for each in self._open.value if each not in queued][:-KEPT_SHEETS]
        kept = {each: data for each, data in self._open.value.items() if each not in stale}
        self._open.set(kept | {name: sheet})
        return name

    def _note(self, job: QueuedJob, path: Path) -> None:
        name, cell = job.notes.get("sheet", ""), str(job.notes.get("cell"))

        def keep(key: str, value: object) -> None:
            if sheet := self._open.value.get(name):
                grown = sheet | {key: sheet.get(key, {}) | {cell: str(value)}}
                self._open.set(self._open.value | {name: grown})

        if name in self._open.value:
            keep("cells", path)
            self._grown.add(name)
            # By which the cell is found if it moves to a board before the sheet is drawn.
            self._worker.submit(lambda: provenance.identify(path), partial(keep, "contents"))

    def _draw_finished(self) -> None:
        jobs = self._queue.jobs.value
        for name in list(self._grown):
            if not any(job.notes.get("sheet") == name and not job.failure for job in jobs):
                self._grown.remove(name)
                self._draw(name, self._open.value[name])

    def _draw(self, name: str, sheet: dict[str, Any]) -> None:
        def show(path: Path, blank: int) -> None:
            if blank:
                self._messages.tell(f"The grid's sheet lacks {counted(blank, 'picture')}.")
            else:
                self._open.set({n: each for n, each in self._open.value.items() if n != name})
            if self._viewer.following:
                self._viewer.open(path)

        self._worker.submit(lambda: save_sheet(**sheet), lambda saved: show(*saved))


def _parse(data: Any) -> Batch:
    across, down = ((str(option), str(values)) for option, values in data["axes"])
    combinations = bool(data.get("combinations"))
    return Batch(str(data["prompts"]), (across, down), str(data["folder"]), "", combinations)
