"""How a record names an input picture, and the way back from there to a file.

It never holds the file's name, which may quote a prompt, nor any pixels but a plain mask's.
"""

import base64
import io
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from calotype.images import openraster
from calotype.provenance import identity, known_files
from calotype.provenance.identity import Content
from calotype.request.picture_data import PictureData, PictureFile
from calotype.system.files import data_folder, stamp_of, write_whole

MAX_CARRIED_BYTES = 24 << 10  # as base64, half of what a JPEG's EXIF can hold
MAX_KEPT_BYTES, MAX_KEPT_FILES = 2 << 30, 10_000
_MAX_CARRIED_PIXELS = 2**25
_PLAIN_SHARE = 0.9  # of a mask's pixels are black or white, unlike a photograph's


def entry_for(picture: PictureFile) -> dict[str, str]:
    """A picture without a file is given one in the data folder."""
    if isinstance(picture, PictureData):
        _keep(picture.data)
        return {"content": str(Content.of(picture.data))}
    facts = {"content": identity.identify(picture), "document": openraster.identity_of(picture)}
    return {name: str(fact) for name, fact in facts.items() if fact}


def carried_mask(mask: PictureFile) -> str | None:
    """As base64, if the user has no file of it, and it is small and shows only a shape."""
    with suppress(OSError, ValueError, Image.DecompressionBombError):
        if isinstance(mask, PictureData):
            data = mask.data
        elif mask.is_relative_to(data_folder()):
            with mask.open("rb") as file:
                data = file.read(MAX_CARRIED_BYTES + 1)
        else:
            return None
        if len(data) <= MAX_CARRIED_BYTES and _is_only_a_shape(data):
            return base64.b64encode(data).decode()
    return None


def picture_of(entry: Mapping[str, Any], near: Path | None) -> PictureFile | None:
    """The picture that an entry of any version names, unless it is gone or has changed."""
    if (content := Content.parse(entry.get("content"))) is None:
        return identity.locate_by_key(str(entry.get("key")), near)
    kept = (path for path in _kept_paths(content) if identity.holds(path, content))
    last = identity.last_seen(content)
    if found := (last if last and identity.holds(last, content) else next(kept, None)):
        return found
    with suppress(KeyError, TypeError, ValueError):
        data = base64.b64decode(entry["base64"], validate=True)
        if len(data) <= MAX_CARRIED_BYTES and Content.of(data) == content:
            return _keep(data) or PictureData(data, "the mask")
    return identity.locate(content, near)


def absence(noun: str, entry: Mapping[str, Any]) -> str:
    """A sentence that names the missing picture, as far as this computer knows it."""
    content = Content.parse(entry.get("content"))
    path = identity.last_seen(content) if content else known_files.path_of(str(entry.get("key")))
    name = path.name if path else entry.get("name")
    named = f"The {noun} {name!r:.120}" if name else f"The {noun}"
    where = f" It was in {path.absolute().parent}." if path else ""
    return f"{named} was not found, or has changed.{where}"


def _is_only_a_shape(data: bytes) -> bool:
    """Strokes on a copy of a photograph would show it, and so might a file's metadata."""
    with Image.open(io.BytesIO(data), formats=["PNG"]) as image:
        if image.width * image.height > _MAX_CARRIED_PIXELS or image.mode not in ("1", "L", "RGB"):
            return False
        counts = np.reshape(image.histogram(), (-1, 256))
        is_plain = (counts[:, 0] + counts[:, 255]).min() >= _PLAIN_SHARE * counts[0].sum()
        return bool(is_plain) and image.info.keys() <= {"dpi", "aspect"}


def _folder() -> Path:
    return data_folder() / "kept-inputs-v1"


def _kept_paths(content: Content) -> list[Path]:
    return list(_folder().glob(f"{content.sha256}.*"))


def _keep(data: bytes) -> Path | None:
    """None if the disk refuses it: the picture matters more than the way back to its inputs."""
    content = Content.of(data)
    with suppress(OSError, Image.DecompressionBombError):
        with Image.open(io.BytesIO(data)) as image:
            path = _folder() / f"{content.sha256}.{str(image.format).lower()}"
        if identity.holds(path, content):
            os.utime(path)  # so it is the last to go
        else:
            _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
            write_whole(path, data)
            _drop_oldest()
        return path
    return None


def _drop_oldest() -> None:
    stamps = ((stamp_of(path), path) for path in _folder().glob("[!.]*"))
    newest_first = sorted(((at.modified, at.size, path) for at, path in stamps if at), reverse=True)
    total = 0
    for count, (_, size, path) in enumerate(newest_first):
        total += size
        if count >= MAX_KEPT_FILES or (count and total > MAX_KEPT_BYTES):
            path.unlink(missing_ok=True)
