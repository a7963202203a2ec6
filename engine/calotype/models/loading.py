"""Gathers a model's parts: those it holds, those the user gives and those that lie beside it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from calotype.errors import InputError, Message, Remedy
from calotype.models.base import Model, Part, Prediction, Role
from calotype.models.family import Family, Need, Overrides
from calotype.models.recognition.identity import Identity, identify
from calotype.models.registry import FAMILIES
from calotype.models.search import Search
from calotype.models.text import clip_encoders

_PLACES = {"lora": "Add it as a LoRA", "embedding": "Name it in the prompt"}
_KIND_TITLES = {"lora": "a LoRA", "embedding": "an embedding", "vae": "a VAE"}


class MissingPart(InputError):
    """A model lacks parts. `role` is the first of `needs`."""

    def __init__(
        self, path: Path, family: Family, needs: Sequence[Need], passed_over: Sequence[str] = ()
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
    """Reads headers only. `parts` replace the model's own; `candidates` are files, such as a
    library's, that may supply what is still missing once the model's folders are searched."""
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
    with chosen["denoiser"].blamed():
        model = family.build(chosen, Overrides(prediction, zero_terminal_snr))
    model.notices = (*(each for part in chosen.values() for each in part.notices), *notices)
    return model


def _chosen(
    path: Path, family: Family, needs: Sequence[Need], known: Mapping[Role, Part], search: Search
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


def _standing_in(part: Part, need: Need, family: Family) -> Message:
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
