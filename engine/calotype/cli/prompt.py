"""Print a full prompt for an idea, or a description of a picture."""

import sys
import time
from argparse import SUPPRESS, ArgumentParser, Namespace

from tqdm import tqdm

from calotype import Engine, MemoryEvent, NoticeEvent, PromptEvent, Request, StageEvent
from calotype.cli.destination import add_report_options
from calotype.cli.options import add_request_options, given_options
from calotype.cli.results import forecast_fields, show_forecast, stopping_on_interrupt
from calotype.cli.terminal import Notices, show, show_json, tell
from calotype.errors import InputError
from calotype.jobs.writing import WRITING_OPTIONS
from calotype.system.files import expanded

_SHOWN_LETTERS = 60


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "calotype prompt [IDEA] [--image PICTURE] [--model NAME|--part FILE] [options]"
    parser.add_argument("prompt", nargs="?", metavar="IDEA", default=SUPPRESS, help="in quotes")
    parser.add_argument("--image", dest="picture", metavar="PICTURE", help="describe this")
    add_report_options(parser)
    add_request_options(parser, WRITING_OPTIONS)


def run(args: Namespace) -> int:
    request, notices = Request(write_prompt=True, **given_options(args)), Notices()
    picture = None if args.picture is None else expanded(args.picture)
    if picture is None and not request.prompt.strip():
        raise InputError("Give an IDEA or --image. See `calotype prompt -h`.")
    with Engine() as engine:
        if args.dry_run:
            forecast, device = engine.forecast_prompt(request, picture), engine.device(request).name
            if args.json:
                show_json(forecast_fields(forecast) | {"device": device, "notices": []})
            else:
                show_forecast({"Device": device}, forecast)
            if forecast.verdict == "cannot-run":
                raise InputError(forecast.advice)
            return 0
        started = time.perf_counter()
        bar = tqdm(bar_format="{desc}", leave=False, disable=None, dynamic_ncols=True)
        with bar, stopping_on_interrupt(engine):
            for event in engine.write_prompt(request, picture):
                match event:
                    case StageEvent():
                        bar.set_description_str(event.label)
                    case PromptEvent():
                        prompt, latest = event, event.text[-_SHOWN_LETTERS:]
                        bar.set_description_str("".join(filter(str.isprintable, latest)))
                    case MemoryEvent():
                        memory = event
                    case NoticeEvent():
                        with bar.external_write_mode(sys.stderr):
                            notices.tell(event.text)
        seconds, device = time.perf_counter() - started, engine.device(request).name
    if args.json:
        show_json(
            {"prompt": prompt.text, "written": prompt.state == "written", "seed": prompt.seed}
            | forecast_fields(memory.forecast)
            | {"tokens": prompt.tokens, "peak_bytes": memory.peak_bytes, "seconds": seconds}
            | {"device": device, "notices": notices.told}
        )
    else:
        show(prompt.text)
        tell(f"{prompt.tokens} tokens, seed {prompt.seed}, {seconds:.1f} s on {device}")
    return 0
