"""The rotating log file that the window and the command line keep. Prompts are never logged."""

import logging
from collections import deque
from contextlib import suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path

from calotype.system.files import data_folder

_FILE_BYTES = 1 << 20
_OLD_FILES = 2
_LOGGERS = ("calotype", "calotype_app")


class _QuietHandler(RotatingFileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A log that cannot be written is no reason to trouble the user."""


def path() -> Path:
    return data_folder() / "logs" / "calotype.log"


def start() -> None:
    """For programs only: a script that imports Calotype sets up its own logging."""
    with suppress(OSError):
        path().parent.mkdir(parents=True, exist_ok=True)
    handler = _QuietHandler(
        path(), maxBytes=_FILE_BYTES, backupCount=_OLD_FILES, encoding="utf-8", delay=True
    )
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    stop()
    for logger in map(logging.getLogger, _LOGGERS):
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)


def stop() -> None:
    for logger in map(logging.getLogger, _LOGGERS):
        for handler in [each for each in logger.handlers if isinstance(each, _QuietHandler)]:
            logger.removeHandler(handler)
            handler.close()


def last_lines(count: int = 200) -> str:
    try:
        with path().open(encoding="utf-8", errors="replace") as file:
            return "".join(deque(file, count))
    except OSError:
        return ""
