"""Make pictures from a prompt."""

import signal
import sys
import threading
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from tqdm import tqdm

from calotype import Engine, demo
from calotype.cli.destination import Destination
from calotype.cli.options import add_request_options, given_options
from calotype.cli.terminal import show, show_fields, show_json, tell
from calotype.cli.wording import in_command_terms
from calotype.errors import InputError
from calotype.events import ImageEvent, MemoryEvent, NoticeEvent, StageEvent, StepEvent
from calotype.reports import Forecast, StageForecast
from calotype.request import OPTIONS, Request
from calotype.runtime.job import describe_size

_BAR = "{desc:<26}{percentage:3.0f}%|{bar}| {elapsed}{postfix}"


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "calotype generate PROMPT [-o FILE.png] [--model FILE|FOLDER|NAME] [options]"
    where = "a PNG to write or replace, or a folder; default: a new name in the current folder"
    parser.add_argument("-o", "--output", metavar="FILE.png", default=".", help=where)
    parser.add_argument("--dry-run", action="store_true", help="plan memory and load nothing")
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    parser.add_argument("prompt", metavar="PROMPT", help="what to draw, in quotes")
    add_request_options(parser, [n for n, each in OPTIONS.items() if each.group != "upscale"])


def run(args: Namespace) -> int:
    request = Request(**given_options(args))
    destination = Destination(args.output, request.count)
    with Engine() as engine:
        if args.dry_run:
            _dry_run(engine, request, as_json=args.json)
        else:
            _generate(engine, request, destination, as_json=args.json)
    return 0


def _generate(engine: Engine, request: Request, where: Destination, *, as_json: bool) -> None:
    started = time.perf_counter()
    files, seeds, notices = [], [], []
    bar = tqdm(total=1, bar_format=_BAR, leave=False, disable=None, dynamic_ncols=True)
    events = engine.generate(request)
    with bar, _stopping_on_interrupt(engine):
        for event in events:
            match event:
                case StageEvent():
                    place = f"{event.index + 1}/{request.count} " if request.count > 1 else ""
                    bar.set_postfix_str("", refresh=False)
                    bar.set_description_str(place + event.label)
                case StepEvent():
                    bar.n, left = event.fraction, tqdm.format_interval(event.seconds_left)
                    bar.set_postfix_str(f"step {event.step}/{event.steps}, {left} left")
                case MemoryEvent():
                    memory = event
                case NoticeEvent():
                    notices.append(in_command_terms(event.text))
                    with bar.external_write_mode(sys.stderr):
                        _notify(event.text)
                case ImageEvent():
                    image = event
                    files.append(where.save(image))
                    seeds.append(image.seed)
                    if not as_json:
                        with bar.external_write_mode():
                            show(str(files[-1]))
    height, width, _ = image.pixels.shape
    device = engine.device(request).name
    if as_json:
        paths = [file.absolute() for file in files]
        outcome = {"files": paths, "seed": seeds[0], "seeds": seeds, "size": [width, height]}
        costs = {"peak_bytes": memory.peak_bytes, "stage_peaks": memory.stage_peaks}
        show_json(
            outcome
            | _forecast_fields(memory.forecast)
            | costs
            | {"seconds": image.seconds, "device": device, "notices": notices}
        )
    else:
        seed = f"seed {seeds[0]}" if len(seeds) == 1 else f"seeds {seeds[0]} to {seeds[-1]}"
        tell(
            f"{width}x{height}, {seed}, {time.perf_counter() - started:.1f} s and "
            f"{describe_size(memory.peak_bytes)} on {device}"
        )


def _dry_run(engine: Engine, request: Request, *, as_json: bool) -> None:
    started = time.perf_counter()
    model, forecast = engine.describe(request), engine.forecast(request)
    device = engine.device(request).name
    if as_json:
        seconds = {"plan": time.perf_counter() - started}
        show_json(
            {"files": [], "seed": request.seed, "size": model.size}
            | _forecast_fields(forecast)
            | {"peak_bytes": 0, "seconds": seconds, "device": device, "notices": model.notices}
        )
    else:
        peak, budget = describe_size(forecast.peak_bytes), describe_size(forecast.budget)
        show_fields(
            {
                "Model": f"{model.name} ({model.family})",
                "Size": "{}x{}".format(*model.size),
                "Tokens": model.tokens,
                "Device": device,
                **{stage.name: _stage_line(stage) for stage in forecast.stages},
                "Verdict": f"{forecast.verdict.replace('-', ' ')}: at most {peak} of {budget}",
            }
        )
    if forecast.verdict == "cannot-run":
        raise InputError(forecast.advice)
    for notice in filter(None, (*model.notices, forecast.advice)):
        _notify(notice)


def _forecast_fields(forecast: Forecast) -> dict[str, Any]:
    return {
        "verdict": forecast.verdict,
        "advice": in_command_terms(forecast.advice),
        "budget_bytes": forecast.budget,
        "forecast_bytes": forecast.peak_bytes,
        "stages": [asdict(stage) | {"peak": stage.peak} for stage in forecast.stages],
    }


def _stage_line(stage: StageForecast) -> str:
    if stage.on_cpu:
        return "on the CPU"
    parts = {name: getattr(stage, name) for name in ("weights", "working", "staging", "streamed")}
    details = [f"{describe_size(size)} {name}" for name, size in parts.items() if size]
    return f"{describe_size(stage.peak)} ({', '.join(details + ['tiled'] * stage.tiled)})"


def _notify(notice: str) -> None:
    tell(notice)
    if notice == demo.NOTICE:
        examples = " or ".join(f'"{prompt}"' for prompt in demo.EXAMPLE_PROMPTS[:2])
        tell(f"Try {examples}. `calotype models` lists real models, for use with --model.")


@contextmanager
def _stopping_on_interrupt(engine: Engine) -> Iterator[None]:
    """The first Ctrl+C stops the job between two submissions; a second does not wait."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def stop(*_: object) -> None:
        signal.signal(signal.SIGINT, previous)
        engine.stop()

    previous = signal.getsignal(signal.SIGINT)
    signal.signal(signal.SIGINT, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
