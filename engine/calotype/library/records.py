"""Small files of versioned JSON, which are replaced whole."""

import json
from pathlib import Path
from typing import Any

from calotype import storage


def load(path: Path, version: object) -> dict[str, Any] | None:
    """None unless the file is there, intact and of this version."""
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) and record.get("version") == version else None


def save(path: Path, version: object, **fields: object) -> None:
    storage.write(path, json.dumps({"version": version, **fields}, indent=1).encode())
