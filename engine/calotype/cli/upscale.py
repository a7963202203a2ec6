"""Enlarge pictures with an upscaler, and perhaps redraw them to add detail."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from calotype.cli.destination import Destination, add_output_options
from calotype.cli.notices import Notices
from calotype.cli.options import add_request_options, given_options
from calotype.cli.running import run_requests
from calotype.errors import InputError, Message, OptionName
from calotype.locations import expanded
from calotype.provenance import read_settings, restore
from calotype.request import OPTIONS, Request

_OWN = ("upscaler", "scale", "redraw", "fix_faces", "face_strength")
_MACHINE = [name for name, each in OPTIONS.items() if each.group == "machine" and name != "count"]
_FOR_REDRAWING = [
    *(name for name, each in OPTIONS.items() if each.group in ("model", "picture")),
    "controls",
]
_FROM_THE_PICTURE = [
    *(name for name, each in OPTIONS.items() if each.group == "model"),
    *("prompt", "negative", "steps", "cfg", "guidance", "sampler", "schedule", "clip_skip"),
]


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "calotype upscale PICTURE... [--upscaler FILE|NAME] [--scale X] [options]"
    parser.add_argument("pictures", nargs="+", metavar="PICTURE")
    add_output_options(parser)
    parser.add_argument("--prompt", metavar="TEXT", default=SUPPRESS, help="for --redraw")
    names = {*_OWN, *_MACHINE, *_FOR_REDRAWING} - {"size", "seamless"}
    add_request_options(parser, names)


def run(args: Namespace) -> int:
    given, notices = given_options(args), Notices()
    uses_model = "redraw" in given or given.get("fix_faces")
    if not uses_model:
        for name in (name for name in _FOR_REDRAWING if name in given and name != "parts"):
            notices.tell(Message(OptionName(name), " has no effect without --redraw."))
    pictures = list(map(expanded, args.pictures))
    destination = Destination(args.output, several=len(pictures) > 1)
    if destination.would_replace(pictures[0]):
        raise InputError(f"-o {args.output} is the original, which is kept. Choose another name.")
    requests = []
    for picture in pictures:
        own = _own_settings(picture, notices) if uses_model and "model" not in given else {}
        requests.append(Request(**own | given, image=picture, upscale=True))
    run_requests(requests, args, destination, notices)
    return 0


def _own_settings(picture: Path, notices: Notices) -> dict[str, Any]:
    """Those that a picture was made with, which suit it best for redrawing."""
    if read_settings(picture) is None:
        return {}
    restored = restore(picture)
    notices.tell(f"{picture.name} is redrawn with its own model and settings, where none is given.")
    if restored.notices:
        notices.tell(restored.notice)
    return {name: getattr(restored.request, name) for name in _FROM_THE_PICTURE}
