"""Make pictures from a prompt."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from calotype import explore
from calotype.cli.destination import Destination, add_output_options
from calotype.cli.options import add_request_options, given_options, ignored_flags, require_files
from calotype.cli.results import run_requests
from calotype.cli.terminal import Notices
from calotype.errors import InputError, Message, OptionName
from calotype.provenance.metadata import settings_in_text
from calotype.provenance.restoration import required_settings, restore_picture
from calotype.request import OPTIONS, Request, rules
from calotype.system.files import expanded


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "calotype generate [PROMPT] [-o FILE] [--model FILE|FOLDER|NAME] [options]"
    parser.add_argument(
        "prompt", nargs="?", metavar="PROMPT", default=SUPPRESS, help="what to draw, in quotes"
    )
    add_output_options(parser)
    many = parser.add_argument_group("where the settings come from")
    many.add_argument(
        "--from", dest="source", metavar="PICTURE", help="its settings; other flags override them"
    )
    many.add_argument(
        "--prompts",
        metavar="FILE|-",
        help="one prompt a line, each after PROMPT or at its {prompt}",
    )
    many.add_argument(
        "--wildcards", action="store_true", help="expand {a|b} and __name__, by the seed"
    )
    many.add_argument(
        "--combinations", action="store_true", help="as --wildcards, but make every combination"
    )
    many.add_argument(
        "--grid",
        action="append",
        default=[],
        metavar="OPTION=A,B,...",
        help="a labelled sheet over an option, or over lora:NAME; may be given twice",
    )
    add_request_options(parser, [name for name, each in OPTIONS.items() if each.group != "upscale"])


def run(args: Namespace) -> int:
    notices = Notices()
    axes = list(map(explore.Axis.parse, args.grid))
    given = given_options(args)
    requests = explore.with_style_texts([_request(given, args, axes, notices)])
    folders = [Path("wildcards")]
    if args.prompts is not None:
        template = "" if settings_in_text(text := given.get("prompt", "")) else text
        requests = explore.from_prompts(requests[0], explore.read_prompts(args.prompts), template)
        folders.insert(0, expanded(args.prompts).parent / "wildcards")
    sheet = None
    if args.combinations:
        requests = explore.with_wildcards(requests, folders, combinations=True)
    if axes:
        grid = explore.grid(requests, axes)
        requests, sheet = grid.requests, explore.Sheet(grid)
    if args.wildcards and not args.combinations:
        requests = explore.with_wildcards(requests, folders)
    for notice in ignored_flags(given, requests):
        notices.tell(notice)
    several = sheet is not None or sum(request.count for request in requests) > 1
    run_requests(requests, args, Destination(args.output, several=several), notices, sheet)
    return 0


def _request(
    given: dict[str, Any], args: Namespace, axes: list[explore.Axis], notices: Notices
) -> Request:
    varied = [axis.option for axis in axes] + ["prompt"] * (args.prompts is not None)
    if "prompt" in given and any(axis.option == "prompt" for axis in axes):
        raise InputError("Give only one of a prompt and a grid of prompts.")
    settings = settings_in_text(given.get("prompt", ""))
    if settings and args.source is not None:
        raise InputError("Give either a block of generation text or --from, not both.")
    if settings:
        notices.tell("The prompt is a block of generation text, so its settings are used.")
        given = {name: value for name, value in given.items() if name != "prompt"}
    elif args.source is not None:
        settings = required_settings(args.source)
    elif "prompt" not in (*given, *varied):
        raise InputError("Give a PROMPT, --prompts or --from. See `calotype generate -h`.")
    for name in (a.option for a in axes if not isinstance(given.get(a.option, []), list)):
        notices.tell(Message(OptionName(name), " has no effect, since the grid varies it."))
    # Other options may need one that only the grid gives, as --strength needs an image.
    needed = {other for each in OPTIONS.values() for other in each.needs}
    given = given | {axis.option: axis.values[0] for axis in axes if axis.option in needed}
    if settings is None:
        return Request(**given)
    # The model that is given also tells where to look for the LoRAs that the settings name.
    pictures = {name: value for name, value in given.items() if name in ("image", "mask")}
    near = None if args.source is None else expanded(args.source).parent
    restored = restore_picture(settings, Request(model=given.get("model")), pictures, near=near)
    absent = {**restored.missing}
    for name, gone in restored.uninstalled.items():
        absent[name] = (*gone, *absent.get(name, ()))
    require_files(f"{args.source} cannot be made again.", absent, {*given, *varied})
    restored = restored.without_missing()
    if restored.notices:
        notices.tell(restored.notice)
    return rules.edited(restored.request, given, later=varied, tell=notices.tell)
