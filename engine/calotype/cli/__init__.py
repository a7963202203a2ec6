"""The command line. Each command is a module with `add_arguments(parser)` and `run(args)`."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from calotype.cli.terminal import OutputFailed, flush, tell
from calotype.errors import CalotypeError, Cancelled, InputError, Message, Remedy
from calotype.request.synonyms import meant
from calotype.system import log

COMMANDS = {
    "generate": ("calotype.cli.generate", "make pictures from a prompt"),
    "upscale": ("calotype.cli.upscale", "enlarge pictures, and perhaps add detail"),
    "select": ("calotype.cli.select", "mask or cut out an object, or remove the background"),
    "prompt": ("calotype.cli.prompt", "write a full prompt from an idea, or describe a picture"),
    "serve": ("calotype.cli.serve", "let other programs make pictures, over HTTP"),
    "inspect": ("calotype.cli.inspect", "say what a model, a LoRA or a picture holds"),
    "devices": ("calotype.cli.devices", "list the GPUs and test each"),
    "models": ("calotype.cli.models", "list the models that you have and those you can download"),
    "styles": ("calotype.cli.styles", "list, save and import prompt styles"),
    "download": ("calotype.cli.download", "download a model with all its parts"),
    "convert": ("calotype.cli.convert", "quantise a model into GGUF or int8"),
    "bench": ("calotype.cli.bench", "measure speed at full size, with no model file"),
}
_REFUSED, _INTERRUPTED, _PIPE_CLOSED = 2, 130, 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        message = message.removeprefix("argument ").rstrip(".")
        raise InputError(f"{message}{'.' * (not message.endswith('?'))} See `{self.prog} -h`.")

    def refuse(self, word: str) -> NoReturn:
        name = word.partition("=")[0].lstrip("-").replace("-", "_")
        flags = {flag[2:].replace("-", "_"): flag for flag in self._option_string_actions}
        if not word.startswith("-"):
            advice = "Put quotes around text that has spaces"
        elif name in ("p", "prompt") and "prompts" in flags:
            advice = "The prompt takes no flag"
        else:
            advice = f"Did you mean {flags[ours]}?" if (ours := meant(name, flags)) else ""
        self.error(f"Unexpected {word!r}. {advice}".rstrip())


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 2 after one plain message, 130 after Ctrl+C."""
    log.start()
    try:
        status = _run(list(sys.argv[1:] if argv is None else argv))
        flush()
    except (KeyboardInterrupt, Cancelled):
        tell("Stopped.")
        return _INTERRUPTED
    except CalotypeError as error:
        tell(Message("calotype: ", error.message, _way_to_parts(error)))
        return _REFUSED
    except BrokenPipeError:  # the reader, such as `head`, has all it wants
        _discard_output()
        return _PIPE_CLOSED
    except OutputFailed as error:
        _discard_output()
        tell(f"calotype: The result cannot be printed: {error}.")
        return _REFUSED
    return status


def _way_to_parts(error: CalotypeError) -> str:
    """The command that fetches what a model lacks, if that is the error."""
    if error.message.remedy is not Remedy.GIVE_PART:  # spares the others these imports
        return ""
    from calotype.library import MissingPart, supplying

    supply = isinstance(error, MissingPart) and supplying(error.family, error.needs)
    return f" `calotype download {supply.name}` fetches {supply.title}." if supply else ""


def _discard_output() -> None:
    """Else Python would try to flush it again on its way out."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _run(argv: list[str]) -> int:
    parser = _Parser(
        prog="calotype",
        description="Local image generation on any GPU. Without a command, the window opens.",
        epilog='Try: calotype generate "snowy mountains at sunset" -o mountains.png',
    )
    parser.add_argument("--version", action="store_true", help="print the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    command = None
    for name, (module, summary) in COMMANDS.items():
        options = commands.add_parser(name, help=summary, allow_abbrev=False)
        if argv[:1] == [name]:  # the others' imports would only delay this one
            command = import_module(module)
            options.description = (command.__doc__ or summary).strip()
            command.add_arguments(options)
    try:
        args, surplus = parser.parse_known_args(argv)
    except SystemExit:  # after --help
        return 0
    if surplus:
        commands.choices.get(args.command, parser).refuse(surplus[0])
    if command:
        return int(command.run(args))
    if args.version:
        from importlib.metadata import version

        print(f"Calotype {version('calotype')}")
    else:
        parser.print_help()
    return 0
