"""Small versioned JSON files that are replaced whole."""

import json
import os
import uuid
from pathlib import Path
from typing import Any


def load(path: Path, version: object) -> dict[str, Any] | None:
    """None unless the file is there, intact and of this version."""
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) and record.get("version") == version else None


def save(path: Path, version: object, **fields: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with unfinished.open("w", encoding="ascii") as file:
            json.dump({"version": version, **fields}, file, indent=1)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
