"""Gathers a model's parts: those it holds, those the user gives and those that lie beside it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from calotype.errors import InputError, Remedy
from calotype.formats.shards import SUFFIXES
from calotype.models.base import ROLE_TITLES, Model, Part, Prediction, Role
from calotype.models.family import Family, Need, Overrides
from calotype.models.recognition.identity import Identity, identify
from calotype.models.registry import FAMILIES
from calotype.models.sections import has_diffusers_name

# Lower-case names of the folders in which ComfyUI, Forge and A1111 keep each kind of part.
_TEXT_FOLDERS = ("text_encoders", "text_encoder", "text_encoder_2", "clip")
_PART_FOLDERS: dict[Role, tuple[str, ...]] = {
    "vae": ("vae",),
    "tiny_vae": ("vae_approx", "vae-taesd", "taesd", "vae"),
}
_LEVELS_UP = 3  # models/checkpoints/some/folder/model.safetensors still finds models/vae
_MAX_TINY_BYTES = 32 << 20
_PLACES = {"lora": "Add it as a LoRA", "embedding": "Name it in the prompt"}
_KIND_TITLES = {"lora": "a LoRA", "embedding": "an embedding", "vae": "a VAE"}


class MissingPart(InputError):
    """A model lacks parts. `role` is the first of `needs`."""

    def __init__(self, path: Path, family: Family, needs: Sequence[Need]) -> None:
        wanted = " and ".join(need.description for need in needs)
        super().__init__(
            f"{path} is a {family.title} model that also needs {wanted}.",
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
    given = _with_clips_placed(given, needs)
    known = _with_clips_placed(identity.parts, needs) | given
    for role in given.keys() - {need.role for need in needs}:
        raise InputError(
            f"{given[role].path} is a {ROLE_TITLES[role]}, which {family.title} models do not "
            "use. Leave it out."
        )

    chosen: dict[Role, Part] = {"denoiser": known["denoiser"]}
    missing = []
    search = _Search(path, candidates)
    for need in needs:
        part = known.get(need.role)
        if part and not need.accepts(part):
            raise InputError(
                f"The {ROLE_TITLES[part.role]} in {part.path} does not fit {path.name}: it has "
                f"{part.width} channels, not {need.width}. Use {need.description}."
            )
        if part := part or search.best(need):
            chosen[need.role] = part
        elif not need.optional and not (need.role == "vae" and "tiny_vae" in known):
            missing.append(need)
    if missing:
        raise MissingPart(path, family, missing)
    with chosen["denoiser"].blamed():
        return family.build(chosen, Overrides(prediction, zero_terminal_snr))


def _given_parts(paths: Sequence[Path]) -> dict[Role, Part]:
    given: dict[Role, Part] = {}
    for path in paths:
        identity = identify(path)
        if identity.kind not in ("vae", "text-encoder"):
            raise InputError(
                f"{path} is {_title(identity)}, but a part must be a text encoder or a VAE. "
                f"{_PLACES.get(identity.kind, 'Choose it as the model')} instead."
            )
        for role, part in identity.parts.items():
            if role in given and given[role].path != part.path:
                given[role] = _joined_halves(given[role], part)
            else:
                given[role] = part
    return given


def _joined_halves(first: Part, second: Part) -> Part:
    """Tiny autoencoders also come as an encoder file and a decoder file."""
    if first.width != second.width or first.tensors.keys() & second.tensors.keys():
        raise InputError(
            f"{first.path} and {second.path} are both a {ROLE_TITLES[first.role]}. Give only one."
        )
    return replace(first, tensors={**first.tensors, **second.tensors})


def _with_clips_placed(parts: Mapping[Role, Part], needs: Sequence[Need]) -> dict[Role, Part]:
    """A CLIP of an unpublished size does not show which one it is; the family does."""
    needed = {need.role for need in needs}
    clips = {need.width: need.role for need in needs if need.role.startswith("clip")}
    placed = {}
    for role, part in parts.items():
        if (
            role.startswith("clip")
            and role not in needed
            and clips.get(part.width, role) not in parts
        ):
            part = replace(part, role=clips[part.width])
        placed[part.role] = part
    return placed


def _title(identity: Identity) -> str:
    return _KIND_TITLES.get(identity.kind, f"a {identity.kind.replace('-', ' ')}")


class _Search:
    """Looks for parts near a model, reading each header at most once."""

    def __init__(self, model: Path, candidates: Sequence[Path]) -> None:
        self._model = model.absolute()
        self._candidates = candidates
        self._seen: dict[Path, Identity | None] = {self._model: None}

    def best(self, need: Need) -> Part | None:
        ranked = [(need.rank(_telling_name(file)), file) for file in self._files(need.role)]
        for rank, file in sorted(ranked, key=lambda entry: -entry[0]):
            part = self._part(file, need.role) if rank >= 0 else None
            # An encoder file alone is of no use where a decoder is wanted.
            if part and need.accepts(part) and part.variant != "encoder":
                return part
        return None

    def _files(self, role: Role) -> Iterator[Path]:
        names = _PART_FOLDERS.get(role, _TEXT_FOLDERS)
        yield from _entries(self._model.parent)
        for root in self._model.parents[: _LEVELS_UP + 1]:
            for folder in _entries(root):
                if folder.name.lower() in names:
                    for entry in _entries(folder):
                        yield entry
                        yield from _entries(entry)
        yield from self._candidates

    def _part(self, file: Path, role: Role) -> Part | None:
        if file.suffix.lower() not in SUFFIXES:
            return None
        if file not in self._seen:
            try:
                if role == "tiny_vae" and file.stat().st_size > _MAX_TINY_BYTES:
                    return None
                self._seen[file] = identify(file)
            except (InputError, OSError):
                self._seen[file] = None  # a stranger's fault is not this model's
        identity = self._seen[file]
        return identity.parts.get(role) if identity and "denoiser" not in identity.parts else None


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def _telling_name(file: Path) -> str:
    return (file.parent.name if has_diffusers_name(file) else file.name).lower()
