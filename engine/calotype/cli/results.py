"""Runs requests behind a progress bar, or only forecasts them, and reports the result."""

import signal
import sys
import threading
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from calotype import Engine, Request
from calotype.cli.destination import Destination
from calotype.cli.terminal import Notices, in_command_terms, show, show_fields, show_json, tell
from calotype.errors import Cancelled, InputError
from calotype.events import (
    Event,
    Forecast,
    ImageEvent,
    MemoryEvent,
    NoticeEvent,
    PromptEvent,
    StageEvent,
    StageForecast,
    StepEvent,
)
from calotype.explore import Sheet
from calotype.images.pixels import spell
from calotype.system.files import expanded
from calotype.system.units import memory_size

_BAR = "{desc:<26}{percentage:3.0f}%|{bar}| {elapsed}{postfix}"


def run_requests(
    requests: Sequence[Request],
    args: Namespace,
    destination: Destination,
    notices: Notices,
    sheet: Sheet | None = None,
) -> None:
    inputs = [file for request in requests for file in request.picture_paths()]
    if source := getattr(args, "source", None):
        inputs.append(expanded(source))
    destination.protect(inputs, has_sheet=sheet is not None)
    with Engine() as engine:
        destination.check_size(lambda: max((engine.describe(r).size for r in requests), key=max))
        if args.dry_run:
            dry_run(engine, requests, notices, as_json=args.json)
            return
        for later in requests[1:]:  # a mistake in the last should not wait for the night to end
            engine.describe(later)
        batch = _Batch(requests, destination, notices, sheet, quiet=args.json)
        batch.run(engine)
        batch.report(engine.device(requests[-1]).name, as_json=args.json)


class _Batch:
    _latest_memory: MemoryEvent
    _last: ImageEvent

    def __init__(
        self,
        requests: Sequence[Request],
        destination: Destination,
        notices: Notices,
        sheet: Sheet | None,
        *,
        quiet: bool,
    ) -> None:
        self._requests, self._destination, self._notices = requests, destination, notices
        self._sheet, self._quiet = sheet, quiet
        self._total = sum(request.count for request in requests)
        self._started = time.perf_counter()
        self._files: list[Path] = []
        self._seeds: list[int] = []
        self._sizes: set[tuple[int, int]] = set()
        self._prompts: list[str] = []
        self._seconds: Counter[str] = Counter()
        self._memory: list[MemoryEvent] = []  # the last of each request
        self._saving: Future[None] | None = None
        self._bar = tqdm(total=1, bar_format=_BAR, leave=False, disable=None, dynamic_ncols=True)

    def run(self, engine: Engine) -> None:
        """Each picture is saved while the next is made, and also after Ctrl+C."""
        with self._bar, stopping_on_interrupt(engine) as stopped, ThreadPoolExecutor(1) as saver:
            try:
                for request in self._requests:
                    events, before = engine.generate(request), len(self._seeds)
                    if stopped.is_set():
                        raise Cancelled
                    for event in events:
                        self._take(event, saver, before, request.count)
                    self._seconds.update(self._last.seconds)
                    self._memory.append(self._latest_memory)
            finally:
                if self._saving:
                    self._saving.result()

    def report(self, device: str, *, as_json: bool) -> None:
        sheet = self._destination.save_sheet(self._sheet.pixels()) if self._sheet else None
        memory = max(self._memory, key=lambda event: event.peak_bytes)
        seeds, size = self._seeds, self._last.photo.size
        if as_json:
            files = [file.absolute() for file in self._files]
            are_written = any(request.write_prompt for request in self._requests)
            show_json(
                {"files": files, "seed": seeds[0], "seeds": seeds, "size": size}
                | ({"prompts": self._prompts} if are_written else {})
                | ({"sheet": sheet.absolute()} if sheet else {})
                | forecast_fields(memory.forecast)
                | {"peak_bytes": memory.peak_bytes, "stage_peaks": memory.stage_peaks}
                | {"seconds": self._seconds, "device": device, "notices": self._notices.told}
            )
            return
        if sheet:
            show(str(sheet))
        made = [spell(size) if len(self._sizes) == 1 else f"{len(self._sizes)} sizes"]
        if any(request.uses_model for request in self._requests):
            made.append(_spell_seeds(seeds))
        tell(
            f"{', '.join(made)}, {time.perf_counter() - self._started:.1f} s and "
            f"{memory_size(memory.peak_bytes)} on {device}"
        )

    def _take(self, event: Event, saver: ThreadPoolExecutor, before: int, count: int) -> None:
        """The event is of a request for `count` pictures, with `before` made earlier."""
        bar = self._bar
        match event:
            case StageEvent():
                place = f"{before + event.index + 1}/{self._total} " if self._total > 1 else ""
                bar.set_postfix_str("", refresh=False)
                bar.set_description_str(place + event.label)
            case StepEvent():
                bar.n = (before + event.fraction * count) / self._total
                left = tqdm.format_interval(event.seconds_left)
                bar.set_postfix_str(f"step {event.step}/{event.steps}, {left} left")
            case PromptEvent(state="written"):
                with bar.external_write_mode(sys.stderr):
                    tell(event.text)
            case MemoryEvent():
                self._latest_memory = event
            case NoticeEvent():
                with bar.external_write_mode(sys.stderr):
                    self._notices.tell(event.text)
            case ImageEvent():
                earlier, self._saving = self._saving, saver.submit(self._save, event)
                self._last = event
                self._seeds.append(event.seed)
                self._sizes.add(event.photo.size)
                self._prompts.append(event.request.prompt)
                if earlier:
                    earlier.result()

    def _save(self, image: ImageEvent) -> None:
        written = self._destination.save(image)
        if self._sheet:
            self._sheet.add(len(self._files), image.pixels)
        self._files.append(written.path)
        with self._bar.external_write_mode():
            for notice in written.notices:
                self._notices.tell(notice)
            if not self._quiet:
                show(str(written.path))


def _spell_seeds(seeds: list[int]) -> str:
    first, last, different = min(seeds), max(seeds), len(set(seeds))
    if different == 1:
        return f"seed {first}"
    return f"seeds {first} to {last}" if last - first < different else f"{different} seeds"


@contextmanager
def stopping_on_interrupt(engine: Engine) -> Iterator[threading.Event]:
    """The first Ctrl+C stops the job between two submissions; a second does not wait."""
    stopped = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield stopped
        return

    def stop(*_: object) -> None:
        signal.signal(signal.SIGINT, previous)
        stopped.set()
        engine.stop()

    previous = signal.getsignal(signal.SIGINT)
    signal.signal(signal.SIGINT, stop)
    try:
        yield stopped
    finally:
        signal.signal(signal.SIGINT, previous)


def dry_run(
    engine: Engine, requests: Sequence[Request], notices: Notices, *, as_json: bool
) -> None:
    """Of several requests, it shows the one that is hardest to fit."""
    started = time.perf_counter()
    distinct = dict.fromkeys(replace(each, seed=requests[0].seed) for each in requests)
    plans = [(engine.forecast(each), engine.describe(each), each) for each in distinct]
    forecast, model, request = max(plans, key=lambda plan: _difficulty(plan[0]))
    remarks = list(dict.fromkeys(notice for _, each, _ in plans for notice in each.notices))
    device, pictures = engine.device(request).name, sum(each.count for each in requests)
    if as_json:
        told = [*notices.told, *map(in_command_terms, remarks)]
        show_json(
            {"files": [], "seed": request.seed, "size": model.size, "pictures": pictures}
            | forecast_fields(forecast)
            | {"peak_bytes": 0, "seconds": {"plan": time.perf_counter() - started}}
            | {"device": device, "notices": told}
        )
    else:
        denoises = any("denoise" in stage.name for stage in forecast.stages) or not request.upscale
        show_forecast(
            {
                "Model": f"{model.name} ({model.family})" if denoises else None,
                "Size": spell(model.size),
                "Pictures": pictures if pictures > 1 else None,
                "Tokens": model.tokens if denoises else None,
                "Device": device,
            },
            forecast,
        )
    if forecast.verdict == "cannot-run":
        raise InputError(forecast.advice)
    for notice in filter(None, (*remarks, forecast.advice)):
        notices.tell(notice)


def show_forecast(facts: dict[str, object], forecast: Forecast) -> None:
    peak, budget = memory_size(forecast.peak_bytes), memory_size(forecast.budget)
    show_fields(
        {
            **facts,
            **{stage.name: _stage_line(stage) for stage in forecast.stages},
            "Picture RAM": memory_size(forecast.picture_bytes),
            "Verdict": f"{forecast.verdict.replace('-', ' ')}: at most {peak} of {budget}",
        }
    )


def forecast_fields(forecast: Forecast) -> dict[str, Any]:
    return {
        "verdict": forecast.verdict,
        "advice": in_command_terms(forecast.advice),
        "budget_bytes": forecast.budget,
        "forecast_bytes": forecast.peak_bytes,
        "picture_bytes": forecast.picture_bytes,
        "stages": [asdict(stage) | {"peak": stage.peak} for stage in forecast.stages],
    }


def _difficulty(forecast: Forecast) -> tuple[bool, int]:
    return forecast.verdict == "cannot-run", forecast.peak_bytes


def _stage_line(stage: StageForecast) -> str:
    if stage.on_cpu:
        return "on the CPU"
    parts = {name: getattr(stage, name) for name in ("weights", "working", "staging", "streamed")}
    details = [f"{memory_size(size)} {name}" for name, size in parts.items() if size]
    read = f", and {memory_size(stage.from_files)} of weights from the file" * bool(
        stage.from_files
    )
    return f"{memory_size(stage.peak)} ({', '.join(details + ['tiled'] * stage.tiled)}){read}"
