"""Write the mask of an object, white on black, or cut it out. Unmarked, it finds the subject."""

import re
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from functools import partial
from pathlib import Path

from calotype import Engine
from calotype.cli.destination import Destination, add_output_options
from calotype.cli.options import add_request_options, given_options
from calotype.cli.results import forecast_fields, show_forecast
from calotype.cli.terminal import Notices, show, show_json, tell
from calotype.errors import InputError
from calotype.images.pixels import spell
from calotype.jobs.select import SelectJob
from calotype.request import Request, parse, rules
from calotype.request.marks import Marks
from calotype.system.files import expanded
from calotype.system.units import memory_size


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "calotype select PICTURE [--at X,Y]... [--box L,T,R,B] [--cut-out] [options]"
    parser._negative_number_matcher = re.compile(r"-\d")  # or -5,20 would be taken for a flag
    parser.add_argument("picture", metavar="PICTURE")
    for flag, pattern, purpose in (
        ("--at", "X,Y", "a point on the object, in pixels from the top left; may be repeated"),
        ("--not-at", "X,Y", "a point to leave out; may be repeated"),
        ("--box", "L,T,R,B", "the left, top, right and bottom of a box around the object"),
    ):
        reading = partial(_numbers, pattern)
        parser.add_argument(flag, metavar=pattern, type=reading, action="append", help=purpose)
    parser.add_argument("--cut-out", action="store_true", help="write the picture, with alpha")
    network = "SAM 2 or BiRefNet; default: the library's"
    parser.add_argument(
        "--part", metavar="FILE", action="append", dest="parts", default=[], help=network
    )
    add_output_options(parser)
    add_request_options(parser, rules.OF_DEVICE)


def run(args: Namespace) -> int:
    started, picture, notices = time.perf_counter(), expanded(args.picture), Notices()
    for flag, given in (("--box", args.box), ("--part", args.parts)):
        if len(given or ()) > 1:
            raise InputError(f"{flag} is given more than once. One run selects one object.")
    marks = Marks(args.at or (), args.not_at or (), args.box and args.box[0])
    request = Request(image=picture, **given_options(args))
    destination = Destination(args.output, several=False)
    destination.protect([picture], has_sheet=False)
    if args.cut_out and Path(args.output).suffix.lower() in (".jpg", ".jpeg"):
        raise InputError("A JPEG has no transparency. Give -o a .png, .webp or .tif.")
    with Engine() as engine:
        job = SelectJob(engine.selector(), request, marks)
        destination.check_size(lambda: job.photo.size)
        forecast, device = job.forecast(), engine.selector().device(request).name
        files, size = [], spell(job.photo.size)
        if not args.dry_run:
            label = f"{picture.stem} {'cut out' if args.cut_out else 'mask'}"
            written = destination.save_photo(job.run(cut=args.cut_out), label)
            files.append(written.path)
            job.notices += written.notices
        peak = engine.selector().peak_bytes
    is_refused = forecast.verdict == "cannot-run"
    for notice in filter(None, [*job.notices, "" if is_refused else forecast.advice]):
        notices.tell(notice)
    if args.json:
        show_json(
            {"files": [file.absolute() for file in files], "size": job.photo.size}
            | forecast_fields(forecast)
            | {"peak_bytes": peak, "device": device, "notices": notices.told}
        )
    elif args.dry_run:
        show_forecast({"Network": job.model.tool.variant, "Size": size, "Device": device}, forecast)
    else:
        show(str(files[0]))
        tell(f"{size}, {time.perf_counter() - started:.1f} s and {memory_size(peak)} on {device}")
    if is_refused:
        raise InputError(forecast.advice)
    return 0


def _numbers(pattern: str, text: str) -> list[float]:
    if len(numbers := parse.numbers(text.strip("() "))) != len(pattern.split(",")):
        raise ArgumentTypeError(f"{text!r:.80} is not {pattern}")
    return numbers
