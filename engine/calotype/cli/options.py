"""The flags of a request, made from the declarations of its options."""

from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from calotype.cli.terminal import flag
from calotype.errors import InputError, Message, OptionName
from calotype.request import OPTIONS, Control, Request, options, parse
from calotype.request.options import Group, Option

_GROUPS: dict[Group, str] = {
    "upscale": "upscaling",
    "model": "model",
    "picture": "picture (defaults follow the model)",
    "start": "starting from pictures",
    "finish": "finishing",
    "machine": "this run: device and memory",
}
#: Options that only tune another one.
_TUNING = {"hires_strength": "hires", "hires_steps": "hires", "face_strength": "fix_faces"}
#: Those that mean nothing to a picture that is only enlarged.
MODEL_OPTIONS = [
    *(name for name, each in OPTIONS.items() if each.group in ("model", "picture")),
    "controls",
]
_LONGEST_CHOICES = 24
_CONTROL_TEXTS, _CONTROL_AMOUNTS = ("map", "type"), ("strength", "start", "end")


def add_request_options(parser: ArgumentParser, names: Collection[str]) -> None:
    for name, title in _GROUPS.items():
        chosen = [each for each in OPTIONS.values() if each.group == name and each.name in names]
        group = parser.add_argument_group(title)
        for each in filter(lambda each: each.help, chosen):
            how = {"help": each.help, **_reading(each)}
            group.add_argument(flag(each.name), dest=each.name, default=SUPPRESS, **how)


def given_options(args: Namespace) -> dict[str, Any]:
    given = {name: getattr(args, name) for name in OPTIONS if name in args}
    if "controls" in given:
        given["controls"] = list(map(_control, given["controls"]))
    return given


def unheeded(given: Collection[str], requests: Sequence[Request]) -> Iterator[Message]:
    """Notices of flags that have no effect on any of the requests."""
    for name in filter(_TUNING.__contains__, given):
        if not any(getattr(request, _TUNING[name]) for request in requests):
            yield Message(
                OptionName(name), " has no effect without ", OptionName(_TUNING[name]), "."
            )
    if "schedule" in given and all(request.sigmas for request in requests):
        yield Message(OptionName("schedule"), " has no effect beside ", OptionName("sigmas"), ".")
    if all(each.upscale and not (each.redraw or each.fix_faces) for each in requests):
        for name in (name for name in MODEL_OPTIONS if name in given):
            yield Message(OptionName(name), " has no effect on a picture that is only enlarged.")


def _reading(option: Option) -> dict[str, Any]:
    if isinstance(option.kind, options.Switch):
        # The negative form matters where a file or --from would switch it on.
        return {"action": BooleanOptionalAction}
    if isinstance(option.kind, options.Choice):
        names = "|".join(option.kind.names)
        return {"metavar": names if len(names) <= _LONGEST_CHOICES else "NAME"}
    how: dict[str, Any] = {}
    if isinstance(option.kind, options.Several):
        how = {"action": "append", "help": f"{option.help}; may be repeated"}
    if spelling := parse.spelling(option):
        return {"metavar": spelling.pattern, "type": spelling.read, **how}
    return {"metavar": ("FILE PICTURE", "KEY=VALUE"), "nargs": "+", **how}


def _control(words: Sequence[str]) -> Control:
    if len(words) < 2:
        raise InputError("--control takes a file and then a picture.")
    keys = _CONTROL_TEXTS + _CONTROL_AMOUNTS
    settings: dict[str, Any] = {}
    for word in words[2:]:
        key, _, value = word.partition("=")
        if key not in keys or key in settings:
            raise InputError(
                f"--control cannot take {word!r:.80}. After the picture it takes each of "
                f"{', '.join(f'{key}=' for key in keys)} once. Put the prompt before it."
            )
        try:
            settings[key] = value if key in _CONTROL_TEXTS else parse.number(value)
        except ArgumentTypeError as error:
            raise InputError(f"--control's {key}: {error}.") from None
    return Control(words[0], words[1], **settings)
