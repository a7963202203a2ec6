"""Picks the language model that writes: the model's own encoder, another, or a download."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

from calotype.errors import InputError, NotInstalled, Remedy
from calotype.library.catalogue import Download, joined, single_parts
from calotype.library.index import examine
from calotype.library.lookup import resolve, spare_parts
from calotype.library.scanner import known
from calotype.library.walk import files_near
from calotype.models import identify
from calotype.models.base import Part
from calotype.models.loading.parts import Search
from calotype.models.text import qwen_tower
from calotype.models.text.qwen3_parts import PLAIN, VL
from calotype.models.text.writers import KINDS, SEEING, llama_in, objection, tower_among

_USUAL_WIDTH = 2560  # of the 4B models; smaller ones write poorly, and larger ones slowly
_BASE_WIDTH = 1024  # Anima's encoder, which is the Base release whatever its file is called

Choice = tuple[Part, Part | None]  # with its vision tower, where one is wanted


class NoWriter(NotInstalled):
    def __init__(self, offer: Download, *, sees: bool) -> None:
        task = "Describing a picture" if sees else "Writing a prompt"
        names = " and ".join(offer.name.split())
        super().__init__(f"{task} needs a download: {names}.", Remedy.DOWNLOAD)
        self.offer = offer


def named_writer(names: Sequence[str | Path], model: Path | None, *, sees: bool) -> Choice:
    """From files that were given for nothing but writing."""
    parts = [part for name in names for part in _parts_in(resolve(name, "part", near=model))]
    able = [part for part in parts if not objection(part)]
    if not able:
        why = objection(parts[0]) if parts else "it is no language model"
        raise InputError(f"{names[0]} cannot write prompts: {why}. Choose a Qwen3 text encoder.")
    if len(able) > 1:
        raise InputError(f"{able[0].path} and {able[1].path} can both write. Give only one.")
    (part,) = able
    if not sees:
        return part, None
    if part.kind not in SEEING:
        raise InputError(f"{part.path.name} cannot see pictures. Choose a Qwen3-VL text encoder.")
    if tower := _tower(part, parts):
        return part, tower
    lacking = qwen_tower.need(part.kind, part.width).description
    raise NotInstalled(f"To see pictures, {part.path.name} needs {lacking}.", Remedy.GIVE_PART)


def found_writer(own: Sequence[Part], model: Path | None, *, sees: bool) -> Choice:
    """`own` are the model's parts. Raises NoWriter with the download that would do."""
    blind = []
    for part in chain(own, _installed(model)):
        if (
            part.kind not in (SEEING if sees else KINDS)
            or part.width == _BASE_WIDTH
            or objection(part)
        ):
            continue
        if not sees:
            return part, None
        if tower := _tower(part, own):
            return part, tower
        blind.append((part.kind, part.width))
    towers = [offers for kind, width in blind if (offers := _offers(qwen_tower.role(kind), width))]
    usual = _offers(VL if sees else PLAIN) + (_offers(qwen_tower.role(VL)) if sees else [])
    offer = joined(towers[0] if towers else usual)
    assert offer is not None
    raise NoWriter(offer, sees=sees)


def _parts_in(path: Path) -> list[Part]:
    llama = llama_in(path)
    return [llama] if llama else list(identify(path).parts.values())


def _installed(model: Path | None) -> Iterator[Part]:
    entries = list(known().of("part"))
    for path in files_near(model, "part") if model else ():
        with suppress(InputError):
            entries.append(examine(path))
    parts = []
    for entry in sorted(entries, key=lambda entry: entry.size):
        with suppress(InputError):  # a damaged file is no candidate
            parts += _parts_in(entry.path) if set(entry.roles).intersection(KINDS) else []
    yield from sorted(parts, key=lambda part: part.width < _USUAL_WIDTH)


def _tower(part: Part, others: Sequence[Part]) -> Part | None:
    need = qwen_tower.need(part.kind, part.width)
    return tower_among(part, others) or Search(part.path, spare_parts(part.path)).best(need)


def _offers(role: str, width: int = _USUAL_WIDTH) -> list[Download]:
    return [o for o in single_parts() if (o.files[0].role, o.files[0].width) == (role, width)][:1]
