"""Enlarge pictures with an upscaler, and perhaps redraw them to add detail."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from calotype.cli.destination import Destination, add_output_options
from calotype.cli.options import add_request_options, given_options, ignored_flags, require_files
from calotype.cli.results import run_requests
from calotype.cli.terminal import Notices
from calotype.prompts.tags import without_lora_tags
from calotype.prompts.templates import styled
from calotype.provenance import restore_original
from calotype.request import Request, rules
from calotype.system.files import expanded

_OWN = ("upscaler", "scale", "redraw", "fix_faces", "face_strength")
_REDRAWS_WITH = ("model", "parts", "loras")


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "calotype upscale PICTURE... [--upscaler FILE|NAME] [--scale X] [options]"
    parser.add_argument("pictures", nargs="+", metavar="PICTURE")
    add_output_options(parser)
    parser.add_argument("--prompt", metavar="TEXT", default=SUPPRESS, help="for --redraw")
    names = {*_OWN, *rules.in_scope("machine"), *rules.MODEL_OPTIONS} - {"size", "seamless"}
    add_request_options(parser, names)


def run(args: Namespace) -> int:
    given, notices = given_options(args), Notices()
    pictures = list(map(expanded, args.pictures))
    destination = Destination(args.output, several=len(pictures) > 1)
    uses_model = given.get("redraw") or given.get("fix_faces")
    requests = []
    for picture in pictures:
        own = _own_settings(picture, given, notices) if uses_model else Request()
        requests.append(rules.follow_up(own, picture, upscale=True, **given))
    for notice in ignored_flags(given, requests):
        notices.tell(notice)
    run_requests(requests, args, destination, notices)
    return 0


def _own_settings(picture: Path, given: dict[str, Any], notices: Notices) -> Request:
    """Those that a picture was made with suit it best. Another model gets only its prompts."""
    if (restored := restore_original(picture)) is None:
        return Request()
    if "model" in given:
        if not given.keys() >= {"prompt", "negative"}:
            notices.tell(f"{picture.name} is redrawn with its own prompts, where none is given.")
        texts = styled(restored.request)
        prompt, negative = (without_lora_tags(text, lambda _: True) for text in texts)
        return Request(prompt=prompt, negative=negative)
    absent = {name: gone for name, gone in restored.uninstalled.items() if name in _REDRAWS_WITH}
    require_files(f"{picture.name} cannot be redrawn as it was made.", absent, given)
    notices.tell(f"{picture.name} is redrawn with its own model and settings, where none is given.")
    if restored.notices:
        notices.tell(restored.notice)
    return restored.request
