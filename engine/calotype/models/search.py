"""Looks for the parts that a model lacks: beside it, in other programs' folders, in a library."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from calotype.errors import InputError
from calotype.formats.shards import SUFFIXES, TORCH_SUFFIXES
from calotype.models.autoencoders import check_decoder
from calotype.models.base import Part, Role
from calotype.models.family import Need
from calotype.models.recognition.identity import Identity, identify
from calotype.models.sections import has_diffusers_name

# Lower-case names of the folders in which ComfyUI, Forge and A1111 keep each kind of part.
_TEXT_FOLDERS = ("text_encoders", "text_encoder", "text_encoder_2", "clip")
_PART_FOLDERS: dict[Role, tuple[str, ...]] = {
    "vae": ("vae",),
    "tiny_vae": ("vae_approx", "vae-taesd", "taesd", "vae"),
}
_LEVELS_UP = 3  # models/checkpoints/some/folder/model.safetensors still finds models/vae
_MAX_TINY_BYTES = 32 << 20
_MOST_REASONS = 2


class Search:
    """Reads each header at most once."""

    def __init__(self, model: Path, candidates: Sequence[Path]) -> None:
        self._model = model.absolute()
        self._candidates = candidates
        self._seen: dict[Path, Identity | InputError] = {}

    def best(self, need: Need) -> Part | None:
        stand_in = None
        for file in self._ranked(need):
            found = self._identity(file)
            part = found.parts.get(need.role) if isinstance(found, Identity) else None
            # An encoder file alone is of no use where a decoder is wanted.
            if part and _is_spare(found) and need.accepts(part) and part.variant != "encoder":
                if not need.is_stand_in(part):
                    return part
                stand_in = stand_in or part
        return stand_in

    def broken(self, need: Need) -> list[str]:
        """What is wrong with the files that are named like this part and cannot be read."""
        found = map(self._identity, self._named_like(need))
        return [str(each) for each in found if isinstance(each, InputError)][:_MOST_REASONS]

    def passed_over(self, need: Need) -> list[str]:
        """Why the files that are named like this part were not taken."""
        reasons = self.broken(need)
        for file in self._named_like(need):
            if isinstance(found := self._identity(file), Identity) and _is_spare(found):
                part = found.parts.get(need.role) or next(iter(found.parts.values()))
                reasons += [f"{file} does not fit: {why}."] if (why := need.misfit(part)) else []
        return reasons[:_MOST_REASONS]

    def _named_like(self, need: Need) -> list[Path]:
        return [f for f in self._ranked(need) if re.search(need.usual_names, _telling_name(f))]

    def _ranked(self, need: Need) -> list[Path]:
        ranks = {file: need.rank(_telling_name(file)) for file in self._files(need.role)}
        allowed = (file for file in ranks if ranks[file] >= 0)
        return sorted(allowed, key=lambda f: (-ranks[f], f.suffix.lower() in TORCH_SUFFIXES))

    def _files(self, role: Role) -> Iterator[Path]:
        for file in self._entries_near(_PART_FOLDERS.get(role, _TEXT_FOLDERS)):
            is_model_file = file.suffix.lower() in SUFFIXES and file != self._model
            if is_model_file and (role != "tiny_vae" or _size(file) <= _MAX_TINY_BYTES):
                yield file

    def _entries_near(self, folder_names: Sequence[str]) -> Iterator[Path]:
        yield from _entries(self._model.parent)
        for root in self._model.parents[: _LEVELS_UP + 1]:
            for folder in _entries(root):
                if folder.name.lower() in folder_names:
                    for entry in _entries(folder):
                        yield entry
                        yield from _entries(entry)
        yield from self._candidates

    def _identity(self, file: Path) -> Identity | InputError:
        if file not in self._seen:
            try:
                identity = identify(file)
                if (tiny := identity.parts.get("tiny_vae")) and tiny.variant != "encoder":
                    check_decoder(tiny)  # so that a mere preview cannot fail a job
                self._seen[file] = identity
            except InputError as error:
                self._seen[file] = InputError(error.message)  # without the frames that it holds
        return self._seen[file]


def _is_spare(found: Identity | InputError) -> bool:
    return isinstance(found, Identity) and found.kind in ("vae", "text-encoder")


def _size(file: Path) -> int:
    try:
        return file.stat().st_size
    except OSError:
        return 0  # opening it gives the reason


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def _telling_name(file: Path) -> str:
    return (file.parent.name if has_diffusers_name(file) else file.name).lower()
