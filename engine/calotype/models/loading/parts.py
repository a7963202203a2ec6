"""Gathers a model's parts: those it holds, those the user gives and those that lie near it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from calotype.errors import InputError, Message, NotInstalled, Remedy
from calotype.formats.shards import SUFFIXES, TORCH_SUFFIXES
from calotype.models.autoencoders import check_decoder
from calotype.models.base import Model, Part, Prediction, Role
from calotype.models.family import FAMILIES, Family, Overrides, PartRequirement
from calotype.models.loading.identity import Identity, identify
from calotype.models.sections import has_diffusers_name
from calotype.models.text import clip_encoders

_MAX_TINY_BYTES = 32 << 20
_MOST_REASONS = 2
_PLACES = {"lora": "Add it as a LoRA", "embedding": "Name it in the prompt"}
_KIND_TITLES = {"lora": "a LoRA", "embedding": "an embedding", "vae": "a VAE"}


class Search:
    """Reads each header at most once."""

    def __init__(self, model: Path, candidates: Sequence[Path]) -> None:
        self._model = model.absolute()
        self._candidates = candidates
        self._seen: dict[Path, Identity | InputError] = {}

    def best(self, need: PartRequirement) -> Part | None:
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

    def broken(self, need: PartRequirement) -> list[str]:
        """What is wrong with the files that are named like this part and cannot be read."""
        found = map(self._identity, self._named_like(need))
        return [str(each) for each in found if isinstance(each, InputError)][:_MOST_REASONS]

    def passed_over(self, need: PartRequirement) -> list[str]:
        """Why the files that are named like this part were not taken."""
        reasons = self.broken(need)
        for file in self._named_like(need):
            if isinstance(found := self._identity(file), Identity) and _is_spare(found):
                part = found.parts.get(need.role) or next(iter(found.parts.values()))
                reasons += [f"{file} does not fit: {why}."] if (why := need.misfit(part)) else []
        return reasons[:_MOST_REASONS]

    def _named_like(self, need: PartRequirement) -> list[Path]:
        return [f for f in self._ranked(need) if re.search(need.usual_names, _telling_name(f))]

    def _ranked(self, need: PartRequirement) -> list[Path]:
        ranks = {file: need.rank(_telling_name(file)) for file in self._files(need.role)}
        allowed = (file for file in ranks if ranks[file] >= 0)
        return sorted(allowed, key=lambda f: (-ranks[f], f.suffix.lower() in TORCH_SUFFIXES))

    def _files(self, role: Role) -> Iterator[Path]:
        for file in (*_entries(self._model.parent), *self._candidates):
            is_model_file = file.suffix.lower() in SUFFIXES and file != self._model
            if is_model_file and (role != "tiny_vae" or _size(file) <= _MAX_TINY_BYTES):
                yield file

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


class MissingPart(NotInstalled):
    """A model lacks parts. `role` is the first of `needs`."""

    def __init__(
        self,
        path: Path,
        family: Family,
        needs: Sequence[PartRequirement],
        passed_over: Sequence[str] = (),
    ) -> None:
        wanted = " and ".join(need.description for need in needs)
        super().__init__(
            f"{path} is a {family.title} model that also needs {wanted}.",
            *(f" {reason}" for reason in passed_over),
            Remedy.GIVE_PART,
            file=path,
        )
        self.family = family.name
        self.needs = tuple(needs)
        self.role = needs[0].role


def open_model(
    path: Path,
    parts: Sequence[Path] = (),
    *,
    prediction: Prediction | None = None,
    zero_terminal_snr: bool | None = None,
    candidates: Sequence[Path] = (),
) -> Model:
    """Reads headers only. `parts` replace the model's own; `candidates` are files that may
    supply what is still missing and does not lie beside the model: see `library.spare_parts`."""
    identity = identify(path)
    if "denoiser" not in identity.parts:
        raise InputError(
            f"{path} is {_title(identity)}, not a model that makes pictures. "
            "Choose a checkpoint or a denoiser as the model."
        )
    family = FAMILIES[str(identity.family)]
    given = _given_parts(parts)
    needs = family.needs({**identity.parts, **given})
    given = clip_encoders.placed(given, needs)
    known = clip_encoders.placed(identity.parts, needs) | given
    for role in given.keys() - {need.role for need in needs}:
        raise InputError(
            f"{given[role].path} is a {given[role].title}, which {family.title} models do not "
            "use. Leave it out."
        )

    chosen, notices = _chosen(path, family, needs, known, Search(path, candidates))
    with chosen["denoiser"].reporting_file_errors():
        model = family.build(chosen, Overrides(prediction, zero_terminal_snr))
    model.notices = (*(each for part in chosen.values() for each in part.notices), *notices)
    return model


def _chosen(
    path: Path,
    family: Family,
    needs: Sequence[PartRequirement],
    known: Mapping[Role, Part],
    search: Search,
) -> tuple[dict[Role, Part], list[str]]:
    chosen = {"denoiser": known["denoiser"]}
    notices: list[str] = []
    missing = []
    for need in needs:
        part = known.get(need.role)
        if part and (misfit := need.misfit(part)):
            raise InputError(
                f"The {part.title} in {part.path} does not fit {path.name}: {misfit}. "
                f"Use {need.description}.",
                file=part.path,
            )
        if part := part or search.best(need):
            chosen[need.role] = part
            notices += [_standing_in(part, need, family)] if need.is_stand_in(part) else []
        elif need.optional:
            notices += [f"{need.description} is left out. {why}" for why in search.broken(need)]
        elif not (need.role == "vae" and "tiny_vae" in known):
            missing.append(need)
    if missing:
        reasons = [reason for need in missing for reason in search.passed_over(need)]
        raise MissingPart(path, family, missing, list(dict.fromkeys(reasons)))
    return chosen, notices


def _standing_in(part: Part, need: PartRequirement, family: Family) -> Message:
    return Message(
        f"{part.path.name} seems to be {part.variant}, and stands in for {need.variant}, which "
        f"{family.title} was trained with. Pictures may follow the prompt less well.",
        file=part.path,
    )


def _given_parts(paths: Sequence[Path]) -> dict[Role, Part]:
    given: dict[Role, Part] = {}
    for path in paths:
        identity = identify(path)
        if identity.kind not in ("vae", "text-encoder"):
            raise InputError(
                f"{path} is {_title(identity)}, but a part must be a text encoder or a VAE. "
                f"{_advice(identity)}"
            )
        for role, part in identity.parts.items():
            if role in given and given[role].path != part.path:
                given[role] = _joined_halves(given[role], part)
            else:
                given[role] = part
    return given


def _joined_halves(first: Part, second: Part) -> Part:
    """Tiny autoencoders also come as an encoder file and a decoder file."""
    alike = (first.kind, first.width) == (second.kind, second.width)
    if not alike or first.tensors.keys() & second.tensors.keys():
        raise InputError(f"{first.path} and {second.path} are both a {first.title}. Give only one.")
    return replace(
        first,
        tensors={**first.tensors, **second.tensors},
        other_paths=(*first.other_paths, second.path),
    )


def _title(identity: Identity) -> str:
    if identity.tool:
        return identity.tool.title
    return _KIND_TITLES.get(identity.kind, f"a {identity.kind.replace('-', ' ')}")


def _advice(identity: Identity) -> str:
    if identity.tool:
        return "Leave it out."
    return f"{_PLACES.get(identity.kind, 'Choose it as the model')} instead."
