"""Many pictures from one click: what they will be, and the sheets of grids."""

import uuid
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtCore import QObject, QTimer, Signal

from calotype import Request, explore, provenance
from calotype_app.prompt_text import has_wildcards
from calotype_app.state.draft import Draft, documents
from calotype_app.state.forecaster import Forecaster
from calotype_app.state.messages import explain
from calotype_app.state.queue import Job, Queue
from calotype_app.state.runner import Runner
from calotype_app.state.services import Services
from calotype_app.state.timings import Workload
from calotype_app.state.viewer import Viewer
from calotype_app.state.watched import Watched
from calotype_app.wording import counted, duration
from calotype_app.worker import batches
from calotype_app.worker.batches import Batch, Plan

PLAN_DELAY_MS = 250
KEPT_SHEETS = 20

Enqueue = Callable[[list[Request], list[dict[str, Any]]], object]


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
        sheets: "Sheets",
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

    def has_wildcards(self) -> bool:
        return has_wildcards(self._forecaster.request(), self.batch.value.prompts)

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

    def expand(self, request: Request) -> None:
        """Queue a request whose prompt has wildcards."""
        self._worker.submit(lambda: batches.plan(request, Batch(), wildcards=True), self._add)

    def _plan(self) -> None:
        request, batch = self._forecaster.request(), self.batch.value
        wildcards = self._draft.wildcards.value and self.has_wildcards()

        def work() -> Estimate:
            plan, work = batches.plan(request, batch, wildcards=wildcards), Counter[Workload]()
            batches.check(self._engine, plan.requests)
            for each in plan.requests:
                work[Workload.of(each)] += each.count
            return Estimate(plan, work)

        self._worker.submit(work, self.estimate.set, self.refuse, key="plan")

    def _add(self, plan: Plan) -> None:
        notes: list[dict[str, Any]] = []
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

    def _note(self, job: Job, path: Path) -> None:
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

        self._worker.submit(lambda: batches.save_sheet(**sheet), lambda saved: show(*saved))


def _parse(data: Any) -> Batch:
    across, down = ((str(option), str(values)) for option, values in data["axes"])
    return Batch(str(data["prompts"]), (across, down), str(data["folder"]))
