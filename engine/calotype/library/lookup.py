"""The one way from a name to a file, for options, prompts and pictures alike."""

import difflib
import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import cast

from calotype import demo
from calotype.errors import InputError, Message, NotInstalled, Remedy
from calotype.formats.shards import TORCH_SUFFIXES, display_name
from calotype.library import catalogue, hashes
from calotype.library.folders import USUAL_FOLDERS, Wanted
from calotype.library.index import Contents, Entry, examine, kinds_of
from calotype.library.scanner import known, scan
from calotype.library.walk import files_near, files_next_to
from calotype.models import MissingPart, open_model
from calotype.models.family import PartRequirement
from calotype.models.loading.identity import Kind
from calotype.system.files import expanded, stamp_of

NOUNS: dict[Wanted | None, str] = {
    "model": "model",
    "part": "text encoder or VAE",
    "lora": "LoRA",
    "embedding": "embedding",
    "upscaler": "upscaler",
    "control": "ControlNet or IP-Adapter",
    "image-encoder": "image encoder",
    "detector": "face detector",
    "depth": "depth estimator",
    "selector": "object selector",
    "background-remover": "background remover",
    None: "model or LoRA",
}
_SHORTEST_HASH = 8
_CIVITAI_ADDRESS = re.compile(r"urn:air:.*:civitai:\d+@(\d+)")


@dataclass(frozen=True)
class Found:
    path: Path
    doubt: str = ""  # a sentence for the user, where the choice is a guess


def resolve(
    given: str | Path,
    wanted: Wanted | None = None,
    *,
    near: Path | None = None,
    family: str | None = None,
) -> Path:
    """The user's own FILE, FOLDER or NAME, for the model at `near` of this `family`."""
    name, path = str(given), expanded(given)
    if name == demo.NAME and not path.is_file():
        return demo.model_path()
    if name and (path.is_absolute() or os.path.lexists(path)):
        return path  # opening it says what is wrong with it, if anything

    def matching(contents: Contents) -> list[Entry]:
        return _named([name], wanted, contents, near) or _downloaded(name, wanted, contents)

    if not (matches := matching(known())):
        contents = scan()  # a file may have been completed in place
        if not (matches := matching(contents)):
            raise NotInstalled(_not_found(name, wanted, contents))
    if len(matches := _fittest(matches, family)) > 1:
        raise InputError(f"{name!r} could mean several files: {_paths(matches)}. Give its path.")
    return matches[0].path


def resolve_model(given: str | Path | None) -> Path:
    return demo.model_path() if given is None else resolve(given, "model")


def find(
    name: str,
    wanted: Wanted,
    hash_prefix: str = "",
    *,
    version_id: str = "",
    near: Path | None = None,
    family: str | None = None,
) -> Found | None:
    """A name from a prompt or a picture. It may be a stranger's, so it is never opened as a path.

    A hash or Civitai's number picks among files of one name, and finds a renamed file.
    """
    contents, prefix = known(), hash_prefix.lower()
    if address := _CIVITAI_ADDRESS.fullmatch(name):
        version_id = address[1]
    entries = contents.of(wanted)
    for entry in _present(each for each in entries if version_id and each.version_id == version_id):
        return Found(entry.path)

    parts = name.replace("\\", "/").split("/")[-4:]  # their folders need not be ours
    endings = ["/".join(parts[start:]) for start in range(len(parts))]
    matches = _named(endings, wanted, contents, near)
    if len(prefix) >= _SHORTEST_HASH and len(matches) != 1:
        for entry in matches or _present(entries):
            digests = _computed_hash(entry) if matches else hashes.remembered(entry.path)
            if any(digest.startswith(prefix) for digest in (*digests, entry.declared_hash)):
                return Found(entry.path)

    best = _fittest(matches or _present(contents.resembling(parts[-1], wanted)), family)
    if not best:
        return None
    chosen, *equals = best
    doubt = f"The {NOUNS[wanted]} {name!r:.120} is taken to be {chosen.path}"
    if equals:
        return Found(chosen.path, f"{doubt}, though it could also be {_paths(equals)}.")
    if not matches:
        return Found(chosen.path, f"{doubt}, whose name is like it.")
    own = [*hashes.remembered(chosen.path), *filter(None, [chosen.declared_hash])] if prefix else []
    if own and not any(digest.startswith(prefix) for digest in own):
        return Found(chosen.path, f"{doubt}, which may be another version: its hash differs.")
    return Found(chosen.path)


def installed(wanted: Wanted, near: Path | None = None) -> list[Path]:
    """All of a kind: in the library, and then in the usual folders near a model."""
    paths = [entry.path for entry in _present(known().of(wanted))]
    for path in files_near(near, wanted) if near else ():
        with suppress(InputError):
            if path not in paths and examine(path).kind in kinds_of(wanted):
                paths.append(path)
    return paths


def holdings(model: str | Path | None) -> int:
    """A number that changes with the files that a job for this model could find by name."""
    contents = known()
    unsettled = set(contents.problems)  # such as a file that is still being copied
    with suppress(InputError):
        near = resolve_model(model)
        unsettled.update(files_next_to(near), *(files_near(near, kind) for kind in USUAL_FOLDERS))
    listed = frozenset(entry.path for entry in contents.entries)
    return hash((listed, frozenset((path, stamp_of(path)) for path in unsettled)))


def spare_parts(model: Path) -> tuple[Path, ...]:
    """The `candidates` from which `open_model` supplies what a model lacks."""
    return tuple(dict.fromkeys([*files_near(model, "part"), *known().spare_parts()]))


def missing_parts(model: Entry) -> tuple[PartRequirement, ...]:
    """What a model needs that is neither in it, near it nor in the library."""
    if not model.complete:
        try:
            open_model(model.path, candidates=spare_parts(model.path))
        except MissingPart as missing:
            return missing.needs
    return ()


def _named(
    names: Sequence[str], wanted: Wanted | None, contents: Contents, near: Path | None
) -> list[Entry]:
    """Under the first name that is in the library or near the model; else among the demo's."""

    @cache
    def around() -> list[Path]:
        if near is None or wanted is None:
            return []
        return files_near(near, wanted) + (files_next_to(near) if wanted == "lora" else [])

    for name in names:
        if matches := _present(contents.named(name, wanted)) or _among(around(), name, wanted):
            return matches
    built_in = [demo.model_path()] if wanted in ("model", None) else []
    built_in += demo.lora_paths() if wanted in ("lora", None) and near is None else ()
    built_in += [demo.control_path()] if wanted in ("control", None) else ()
    return _among(built_in, names[-1], wanted)


def _downloaded(name: str, wanted: Wanted | None, contents: Contents) -> list[Entry]:
    """The file that `calotype download NAME` fetches."""
    offer = None if left_out(name, contents) else catalogue.listed(name)
    path = offer and offer.files[0].location(contents)
    return [entry for entry in contents.of(wanted) if entry.path == path]


def _among(files: list[Path], name: str, wanted: Wanted | None) -> list[Entry]:
    """Only the headers of namesakes are read, to tell them apart."""
    kind = cast(Kind, kinds_of(wanted or "lora")[0])
    unread = Contents(tuple(Entry(path, display_name(path), kind, 0) for path in files))
    matches = list(unread.named(name))
    return matches if len(matches) == 1 else list(map(_examined, matches))


def _examined(unread: Entry) -> Entry:
    with suppress(InputError):  # whoever opens it is told
        return examine(unread.path)
    return unread


def _fittest(matches: list[Entry], family: str | None) -> list[Entry]:
    preferences: list[Callable[[Entry], bool]] = [
        lambda entry: family is None or entry.family in (family, None),
        lambda entry: family is None or entry.family == family,
        # Many files are published both as safetensors and as a torch file.
        lambda entry: entry.path.suffix.lower() not in TORCH_SUFFIXES,
    ]
    for is_preferred in preferences:
        matches = list(filter(is_preferred, matches)) or matches
    return matches


def _present(entries: Iterable[Entry]) -> list[Entry]:
    return [entry for entry in entries if os.path.lexists(entry.path)]


def _paths(entries: Sequence[Entry]) -> str:
    return ", ".join(str(entry.path) for entry in entries[:4])


def _computed_hash(entry: Entry) -> tuple[str, ...]:
    with suppress(InputError):
        return ((hashes.lora_hash if entry.kind == "lora" else hashes.sha256)(entry.path),)
    return ()


def left_out(name: str, contents: Contents) -> str | None:
    """Why the library does not list a file of this name, if it has one."""
    last = name.replace("\\", "/").rpartition("/")[2].casefold()
    for path, problem in contents.problems.items():
        if last in (path.name.casefold(), path.stem.casefold()):
            return problem
    return None


def _not_found(name: str, wanted: Wanted | None, contents: Contents) -> str:
    if problem := left_out(name, contents):
        return problem
    noun = NOUNS[wanted]
    if others := contents.named(name):
        article = "an" if noun[0] in "aeiou" else "a"
        return f"{name!r} is listed as {others[0].summary!r}. Choose {article} {noun} instead."
    offer = None if wanted in ("lora", "embedding") else catalogue.listed(name)
    if offer and not offer.files[0].location(contents):
        return Message(f"{offer.name} has not been downloaded. ", Remedy.DOWNLOAD)
    names = {entry.name.casefold(): entry.name for entry in contents.of(wanted)}
    close = [each for each in names if name and name.casefold() in each]
    close = close or difflib.get_close_matches(name.casefold()[:200], names)
    advice = f"Did you mean {names[close[0]]!r}?" if close else Remedy.CHOOSE_MODEL
    return Message(
        f"The file {name!r} does not exist, and no {noun} in your model folders has that name. ",
        advice,
    )
