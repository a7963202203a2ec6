"""Make pictures from a prompt."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from calotype import explore
from calotype.cli.destination import Destination, add_output_options
from calotype.cli.notices import Notices
from calotype.cli.options import add_request_options, given_options, overridden
from calotype.cli.running import run_requests
from calotype.errors import InputError
from calotype.locations import expanded
from calotype.provenance import is_generation_text, restore, restore_text
from calotype.request import OPTIONS, Request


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
    many.add_argument("--prompts", metavar="FILE|-", help="one prompt a line")
    many.add_argument(
        "--wildcards", action="store_true", help="expand {a|b} and __name__, by the seed"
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
    requests = [_request(args, notices, axes)]
    folders = [Path("wildcards")]
    if args.prompts is not None:
        requests = explore.from_prompts(requests[0], explore.read_prompts(args.prompts))
        folders.insert(0, expanded(args.prompts).parent / "wildcards")
    sheet = None
    if axes:
        grid = explore.grid(requests, axes)
        requests, sheet = grid.requests, explore.Sheet(grid)
    if args.wildcards:
        requests = explore.with_wildcards(requests, folders)
    several = sheet is not None or sum(request.count for request in requests) > 1
    run_requests(requests, args, Destination(args.output, several=several), notices, sheet)
    return 0


def _request(args: Namespace, notices: Notices, axes: list[explore.Axis]) -> Request:
    given = given_options(args)
    if "prompt" in given and args.prompts is not None:
        raise InputError("Give either a prompt or --prompts, not both.")
    restored = None
    if args.source is not None:
        restored = restore(expanded(args.source), _basis(given))
    elif is_generation_text(given.get("prompt", "")):
        restored = restore_text(given.pop("prompt"), _basis(given))
        notices.tell("The prompt is a block of generation text, so its settings are used.")
    if restored:
        if restored.notices:
            notices.tell(restored.notice)
        return overridden(restored.request, given)
    varies_prompt = args.prompts is not None or any(axis.option == "prompt" for axis in axes)
    if "prompt" not in given and not varies_prompt:
        raise InputError("Give a PROMPT, --prompts or --from. See `calotype generate -h`.")
    return Request(**given)


def _basis(given: dict[str, Any]) -> Request:
    """The model that is given also tells where to look for the LoRAs that settings name."""
    return Request(model=given.get("model"))
