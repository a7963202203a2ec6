"""The text behind "Copy diagnostics", which is made for pasting in public.

A picture's file name quotes its prompt, and any error may quote either. So text is not searched
for what is private: only what is known to be harmless is taken.
"""

import json
import platform
import re
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from PySide6.QtCore import qVersion

import calotype
from calotype import CalotypeError, Request
from calotype.request import OPTIONS
from calotype.request.options import Choice, DeviceChoice
from calotype.system import log

LOG_LINES = 60
_LEFT_OUT = "(left out)"
#: The keys whose text is one of a few words.
_CHOICES = {name for name, each in OPTIONS.items() if isinstance(each.kind, Choice | DeviceChoice)}
_CHOICES |= {"map", "type"}  # of a control
#: These log of devices and times alone.
_HARMLESS_LOGGERS = ("calotype.runtime.", "calotype.gpu.", "calotype_app.queue.runner")
_LOG_HEADING = re.compile(r"^(\d{4}-\d\d-\d\d [\d:,]+ [A-Z]+ (\S+):)", re.MULTILINE)
_TRACEBACK = re.compile(r'((?:^  File ".*\n(?:^  (?!File ").*\n)*)+)([\w.<>]*)', re.MULTILINE)
_FRAME = re.compile(r'^  File ".*?((?:\w+[/\\])?\w+\.py)", (line \d+, in \S+)$', re.MULTILINE)


def diagnostics(engine: "calotype.Engine", request: Request, error: str) -> str:
    """`error` is a traceback."""
    try:
        chosen = engine.device(request).name
    except CalotypeError as problem:
        chosen = str(problem)
    family = "unknown"
    with suppress(CalotypeError):
        family = engine.describe(request).family
    lines = [
        f"Calotype {version('calotype')}, Python {platform.python_version()}, Qt {qVersion()}",
        platform.platform(),
        *map(str, engine.devices()),
        f"Chosen device: {chosen}",
        str(engine.memory()),
        f"Model family: {family}",
        f"Settings: {json.dumps(_without_text(request.to_dict()))}",
        _places(error),
        "The end of the log:",
        _harmless(log.last_lines(LOG_LINES)),
    ]
    return "\n".join(lines).replace(str(Path.home()), "~")


def _without_text(value: object) -> object:
    match value:
        case dict():
            return {k: each if k in _CHOICES else _without_text(each) for k, each in value.items()}
        case list() | tuple():
            return list(map(_without_text, value))
    return _LEFT_OUT if value and isinstance(value, str) else value


def _places(text: str) -> str:
    """The frames and the exceptions' classes of its tracebacks, without their messages."""
    return "".join(
        "".join(f"\n  {file}, {line}" for file, line in _FRAME.findall(frames)) + f"\n{kind}"
        for frames, kind in _TRACEBACK.findall(text)
    )


def _harmless(logged: str) -> str:
    _, *parts = _LOG_HEADING.split(logged)
    return "\n".join(
        heading + (text.rstrip() if logger.startswith(_HARMLESS_LOGGERS) else _places(text))
        for heading, logger, text in zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    )
