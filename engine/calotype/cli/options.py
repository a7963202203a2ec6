"""The flags of a request, made from the declarations of its options."""

from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from calotype.cli.terminal import flag
from calotype.errors import InputError, Message, OptionName
from calotype.request import OPTIONS, Control, Region, Request, options, parse, rules
from calotype.request.options import Group, Option

_GROUPS: dict[Group, str] = {
    "upscale": "upscaling",
    "model": "model",
    "picture": "picture (defaults follow the model)",
    "start": "starting from pictures",
    "finish": "finishing",
    "machine": "this run: device and memory",
}
_LONGEST_CHOICES = 24
_MAY_BE_DROPPED = ("parts", "loras", "controls", "regions")
_CONTROL_KEYS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(("map", "type"), str),
    **dict.fromkeys(("strength", "start", "end"), parse.number),
    **dict.fromkeys(("low", "high"), parse.whole),
}


def add_request_options(parser: ArgumentParser, names: Collection[str]) -> None:
    for name, title in _GROUPS.items():
        chosen = [each for each in OPTIONS.values() if each.group == name and each.name in names]
        group = parser.add_argument_group(title)
        for each in filter(lambda each: each.help, chosen):
            how = {"help": each.help, **_reading(each)}
            group.add_argument(flag(each.name), dest=each.name, default=SUPPRESS, **how)
            if each.name in _MAY_BE_DROPPED:
                group.add_argument(
                    _negated(each.name),
                    dest=each.name,
                    default=SUPPRESS,
                    action="store_const",
                    const=[],
                    help="leave out those of a picture's settings",
                )


def require_files(
    refusal: str, absent: Mapping[str, Sequence[str]], given: Collection[str]
) -> None:
    """`absent` has notices by option. Without those files, the result would be another picture."""
    parts: list[str | OptionName] = []
    replaced = {*given, *(other for name in given for other in rules.reset_by(name))}
    for name in (name for name in absent if name not in replaced):
        without = f" or {_negated(name)}" * (name in _MAY_BE_DROPPED)
        parts += [" ", " ".join(absent[name]), " Put it back, or give ", OptionName(name)]
        parts.append(f"{without}.")
    if parts:
        raise InputError(refusal, *parts)


def _negated(name: str) -> str:
    return flag(name).replace("--", "--no-")


def given_options(args: Namespace) -> dict[str, Any]:
    given = {name: getattr(args, name) for name in OPTIONS if name in args}
    if "controls" in given:
        given["controls"] = list(map(_control, given["controls"]))
    if "regions" in given:
        given["regions"] = [Region(*words) for words in given["regions"]]
    return given


def ignored_flags(given: Collection[str], requests: Sequence[Request]) -> list[Message]:
    """Notices of the flags that have no effect on any of the requests."""
    first, *others = (rules.ignored(request, given) for request in requests)
    return [notice for name, notice in first.items() if all(name in each for each in others)]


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
    if option.name == "regions":
        return {"metavar": ("MASK", "PROMPT"), "nargs": 2, **how}
    return {"metavar": ("FILE PICTURE", "KEY=VALUE"), "nargs": "+", **how}


def _control(words: Sequence[str]) -> Control:
    if len(words) < 2:
        raise InputError("--control takes a file and then a picture.")
    keys = _CONTROL_KEYS
    settings: dict[str, Any] = {}
    for word in words[2:]:
        key, _, value = word.partition("=")
        if key not in keys or key in settings:
            raise InputError(
                f"--control cannot take {word!r:.80}. After the picture it takes each of "
                f"{', '.join(f'{key}=' for key in keys)} once. Put the prompt before it."
            )
        try:
            settings[key] = keys[key](value)
        except ArgumentTypeError as error:
            raise InputError(f"--control's {key}: {error}.") from None
    return Control(words[0], words[1], **settings)
