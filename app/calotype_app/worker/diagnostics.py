"""The text behind "Copy diagnostics"."""

import json
import platform
from importlib.metadata import version
from pathlib import Path

from PySide6.QtCore import qVersion

import calotype
from calotype import CalotypeError, Request, log

LOG_LINES = 60


def diagnostics(engine: "calotype.Engine", request: Request, error: str) -> str:
    """Made for pasting in public, so without the prompts and the user's home folder."""
    settings = request.to_dict() | {"prompt": "(left out)", "negative": "(left out)"}
    try:
        chosen = engine.device(request).name
    except CalotypeError as problem:
        chosen = str(problem)
    lines = [
        f"Calotype {version('calotype')}, Python {platform.python_version()}, Qt {qVersion()}",
        platform.platform(),
        *map(str, engine.devices()),
        f"Chosen device: {chosen}",
        str(engine.memory()),
        f"Settings: {json.dumps(settings, ensure_ascii=False)}",
        error,
        f"The end of {log.path()}:",
        log.last_lines(LOG_LINES),
    ]
    home = str(Path.home())
    return "\n".join(lines).replace(home, "~").replace(json.dumps(home)[1:-1], "~")
