"""The flags of a request, made from the declarations of its options."""

from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Collection
from typing import Any

from calotype import options
from calotype.cli import values
from calotype.cli.wording import flag
from calotype.options import Group, Kind, Option
from calotype.request import OPTIONS, LoraKind

_GROUPS: dict[Group, str] = {
    "model": "model",
    "picture": "picture (defaults follow the model)",
    "start": "starting from pictures",
    "finish": "finishing",
    "upscale": "upscaling",
    "machine": "this run: device and memory",
}
#: How a value is shown in the help and read, by its kind or by its option's name.
_SPELLINGS: dict[type[Kind] | str, tuple[str, Any]] = {
    options.Whole: ("N", values.whole),
    options.Seed: ("N", values.seed),
    options.ByteCount: ("SIZE", values.byte_count),
    options.Number: ("X", values.number),
    options.Device: ("auto|cpu|gpu|INDEX", values.device),
    options.Text: ("TEXT", str),
    options.File: ("FILE", str),
    options.Picture: ("FILE", str),
    options.Levels: ("A,B,...", values.numbers),
    LoraKind: ("FILE[:STRENGTH]", values.lora),
    "model": ("FILE|FOLDER|NAME", str),
    "upscaler": ("FILE|NAME", str),
    "size": ("WxH", values.size),
    "variation": ("SEED:AMOUNT", values.variation),
    "extend": ("LEFT,TOP,RIGHT,BOTTOM", values.margins),
    "mask_blur": ("PX", values.whole),
    "redraw": ("STRENGTH", values.number),
}
_LONGEST_CHOICES = 24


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
        given["controls"] = list(map(values.control, given["controls"]))
    return given


def _reading(option: Option) -> dict[str, Any]:
    kind, how = option.kind, {}
    if isinstance(kind, options.Switch):
        # The negative form matters where a file or --from would switch it on.
        return {"action": BooleanOptionalAction}
    if isinstance(kind, options.Choice):
        names = "|".join(kind.names)
        return {"metavar": names if len(names) <= _LONGEST_CHOICES else "NAME"}
    if option.name == "controls":
        return {"action": "append", "nargs": "+", "metavar": ("FILE PICTURE", "KEY=VALUE")}
    if isinstance(kind, options.Several):
        kind, how = kind.item, {"action": "append", "help": f"{option.help}; may be repeated"}
    metavar, read = _SPELLINGS.get(option.name) or _SPELLINGS[type(kind)]
    return {"metavar": metavar, "type": read, **how}
