"""From what someone typed, or a picture's settings say, to a file."""

import difflib
import os
from contextlib import suppress
from pathlib import Path

from calotype.errors import InputError, Message, Remedy
from calotype.library import hashes
from calotype.library.contents import Contents, Wanted
from calotype.library.entries import Entry
from calotype.library.scanning import known, scan
from calotype.locations import expanded
from calotype.models import MissingPart, open_model
from calotype.models.family import Need

_NOUNS = {
    "model": "model",
    "part": "text encoder or VAE",
    "lora": "LoRA",
    "embedding": "embedding",
    None: "model or LoRA",
}
_SHORTEST_HASH = 8


def resolve(given: str | Path, wanted: Wanted | None = None) -> Path:
    """The user's own FILE, FOLDER or NAME."""
    path = expanded(given)
    if str(given) and (path.is_absolute() or os.path.lexists(path)):
        return path  # opening it says what is wrong with it, if anything
    name = str(given)
    matches = _present(known().named(name, wanted))
    if not matches:
        contents = scan()
        matches = _present(contents.named(name, wanted))
        if not matches:
            raise InputError(_not_found(name, wanted, contents))
    if len(matches) > 1:
        files = ", ".join(str(entry.path) for entry in matches[:4])
        raise InputError(f"{name!r} could mean several files: {files}. Give the file's path.")
    return matches[0].path


def find(name: str, wanted: Wanted, hash_prefix: str = "") -> Path | None:
    """A stranger's name for a file, looked up among the library's files and nowhere else.

    The hash picks among files of one name, and finds a renamed file whose hash is remembered.
    """
    contents = known()
    last = name.replace("\\", "/").rpartition("/")[2]
    matches = _present(contents.named(name, wanted) or contents.named(last, wanted))
    prefix = hash_prefix.lower()
    if len(prefix) >= _SHORTEST_HASH and len(matches) != 1:
        for entry in matches or _present(contents.of(wanted)):
            digests = _computed_hash(entry) if matches else hashes.remembered(entry.path)
            if any(digest.startswith(prefix) for digest in digests):
                return entry.path
    return matches[0].path if matches else None


def missing_parts(model: Entry) -> tuple[Need, ...]:
    """What a model needs that is neither in it, beside it nor in the library."""
    if not model.complete:
        try:
            open_model(model.path, candidates=known().spare_parts())
        except MissingPart as missing:
            return missing.needs
    return ()


def _present(entries: tuple[Entry, ...]) -> list[Entry]:
    return [entry for entry in entries if os.path.lexists(entry.path)]


def _computed_hash(entry: Entry) -> tuple[str, ...]:
    with suppress(InputError):
        return ((hashes.lora_hash if entry.kind == "lora" else hashes.sha256)(entry.path),)
    return ()


def _not_found(name: str, wanted: Wanted | None, contents: Contents) -> str:
    for path, problem in contents.problems.items():
        if name.casefold() in (path.name.casefold(), path.stem.casefold()):
            return problem
    if others := contents.named(name):
        return f"{name!r} is listed as {others[0].summary!r}. Choose a {_NOUNS[wanted]} instead."
    names = {entry.name.casefold(): entry.name for entry in contents.of(wanted)}
    close = [each for each in names if name and name.casefold() in each]
    close = close or difflib.get_close_matches(name.casefold()[:200], names)
    advice = f"Did you mean {names[close[0]]!r}?" if close else Remedy.CHOOSE_MODEL
    return Message(
        f"The file {name!r} does not exist, and no {_NOUNS[wanted]} in your model folders has "
        "that name. ",
        advice,
    )
