"""Picks the file for a job's purpose: one that the user has, or else the download that would do."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Literal, TypeVar

from calotype import demo
from calotype.adapters.controls import IpAdapter, open_control
from calotype.errors import InputError, Message, NotInstalled, OptionName, Remedy
from calotype.formats.shards import display_name
from calotype.library.catalogue import Download, joined, single_parts
from calotype.library.folders import Wanted
from calotype.library.index import Entry, examine
from calotype.library.lookup import installed, resolve, resolve_model
from calotype.library.walk import files_next_to
from calotype.models import identify
from calotype.models.base import Part
from calotype.models.control import ControlFile
from calotype.models.tools.image_encoder import USUAL_ENCODER, open_image_encoder
from calotype.models.tools.upscalers import Upscaler, open_upscaler
from calotype.request import AS_REFERENCE, LANCZOS, Request
from calotype.request.request import MAX_PARTS
from calotype.system.files import Stamp, stamp_of

Keep = Literal["edges", "depth", "style"]
Map = Literal["none", "canny", "depth"]

#: Only its name tells which map a ControlNet was trained on. The best words are first.
_NAMES = {
    "edges": ("canny", "union", r"(?<!soft)(?<!soft[-_ ])edge|line[-_ ]?art|mistoline"),
    "depth": ("depth", "union"),
}
_READY_MADE = "pose|scribble|soft[-_ ]?edge|tile|seg|normal|paint"
_FOR_DRAWINGS = re.compile(r"anim[ae]|manga|toon|comic|line[-_ ]?art|pixel[-_ ]?art", re.IGNORECASE)
_MAPS: Mapping[Keep, Map] = {"edges": "canny", "depth": "depth", "style": "none"}
_Opened = TypeVar("_Opened")
TOOL_KINDS: tuple[Wanted, ...] = ("detector", "depth", "image-encoder")


@dataclass(frozen=True)
class ControlChoice:
    """The first three are for a `Control`."""

    file: Path | str  # or where it will be once it is downloaded
    map: Map
    type: str | None
    lacking: Download | None  # what must be downloaded first


@dataclass(frozen=True)
class ControlFacts:
    kind: str
    misfit: Message | None  # why it cannot steer the model
    types: tuple[str, ...]  # a ControlNet that has any needs one for a ready-made map
    lacking: Download | None


def upscaler(near: Path | None = None) -> Path | Download:
    """One for any picture, of the strongest architecture, at the largest usual scale.

    Only its name tells that one is for drawings, and would wipe out a photograph's texture.
    """

    def merit(name: str, variant: str) -> tuple[bool, bool, bool]:
        return not _FOR_DRAWINGS.search(name), variant.startswith("RRDB"), variant.endswith(" 4×")

    found = _opened(identify, installed("upscaler", near))
    enlarging = [each for each in found if not each.variant.endswith(" 1×")]
    best = max(enlarging, key=lambda each: merit(each.path.name, each.variant), default=None)
    return best.path if best else offers_for("upscaler")[0]


def _first(kind: Wanted, near: Path | None = None) -> Path | Download:
    return next(iter(installed(kind, near)), None) or offers_for(kind)[0]


detector = partial(_first, "detector")
depth_model = partial(_first, "depth")
selector = partial(_first, "selector")
background_remover = partial(_first, "background-remover")


def image_encoder(adapter: IpAdapter | None) -> Path | Download | None:
    """For that adapter, or for one of the catalogue's. None if no known file would do."""
    (offer,) = offers_for("image-encoder")
    near = adapter.path if adapter else None
    paths = [*installed("image-encoder", near), *(_beside(near) if near else ())]
    for encoder in _opened(open_image_encoder, paths):
        if adapter.works_with(encoder) if adapter else encoder.variant == USUAL_ENCODER:
            return encoder.path
    return offer if adapter is None or adapter.wanted_encoder == USUAL_ENCODER else None


def control(denoiser: Part, keep: Keep) -> Path | Download | None:
    """None if nothing that is known can do that for this model."""
    paths = [*installed("control", denoiser.path), demo.control_path()]
    fitting = [each for each in _opened(open_control, paths) if _fits(each, denoiser)]
    is_demo = demo.is_demo(denoiser.path)  # no published control has its sizes
    kind = "ip-adapter" if keep == "style" else "controlnet"
    offers = [o for o in offers_for(kind) if denoiser.family in o.files[0].families and not is_demo]
    choices: list[tuple[str, Path | Download]] = [
        (f"{display_name(each.path)} {each.tool.variant}", each.path)
        for each in fitting
        if each.kind == kind
    ]
    for group in (choices, [(offer.name, offer) for offer in offers]):
        for pattern in _NAMES.get(keep, ("^(?!.*face)",)):
            for name, choice in group:
                if re.search(pattern, name, re.IGNORECASE):
                    return choice
    return None


def control_choice(model: Path, keep: Keep, *, edits: bool = False) -> ControlChoice | None:
    """How to keep that of a picture. A model that `edits` by instruction is shown the map."""
    found = AS_REFERENCE if edits else control(_denoiser(model), keep)
    if found is None:
        return None
    needed = [found, depth_model(model) if keep == "depth" else None]
    if keep == "style" and not edits:
        adapter = open_control(found) if isinstance(found, Path) else None
        needed.append(image_encoder(adapter if isinstance(adapter, IpAdapter) else None))
    file = found.files[0].destination if isinstance(found, Download) else found
    return ControlChoice(file, _MAPS[keep], "style" if keep == "style" else None, _lacking(*needed))


def control_facts(file: Path, model: Path) -> ControlFacts:
    """Raises InputError for a file that is no usable control."""
    opened = open_control(file)
    misfit = opened.misfit(_denoiser(model))
    if isinstance(opened, IpAdapter):
        return ControlFacts(opened.kind, misfit, ("style",), _lacking(image_encoder(opened)))
    return ControlFacts(opened.kind, misfit, tuple(opened.types), None)


def _denoiser(model: Path) -> Part:
    if denoiser := identify(model).parts.get("denoiser"):
        return denoiser
    raise InputError(f"{model} is no checkpoint or denoiser.", Remedy.CHOOSE_MODEL, file=model)


def _lacking(*needed: object) -> Download | None:
    return joined([each for each in needed if isinstance(each, Download)])


def _fits(file: ControlFile, denoiser: Part) -> bool:
    with suppress(InputError):
        return file.misfit(denoiser) is None
    return False


def _beside(adapter: Path) -> list[Path]:
    """Where its authors keep the encoder, and then the files in its own folder."""
    folders = (adapter.parent, adapter.parent.parent / "models")
    kept = [folder / "image_encoder" for folder in folders if (folder / "image_encoder").is_dir()]
    return kept + files_next_to(adapter)


def _opened(open_file: Callable[[Path], _Opened], paths: Iterable[Path]) -> Iterator[_Opened]:
    """A damaged file is no candidate. The user hears of it on choosing it."""
    for path in paths:
        with suppress(InputError):
            yield open_file(path)


def offers_for(role: str) -> list[Download]:
    return [offer for offer in single_parts() if offer.files[0].role == role]


def has_use(kind: str, request: Request) -> bool:
    """Whether anything that the request asks for could need a tool of that kind."""
    return request.fix_faces if kind == "detector" else bool(request.controls)


@lru_cache(MAX_PARTS)
def _examined(path: Path, _version: Stamp | None) -> Entry:
    """Kept, since every forecast and every frame of live painting asks."""
    return examine(path)


class Tools:
    """A request's tools. Some may be among its parts, as a picture's record lists them there."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self.given: dict[str | Path, Entry] = {}
        for part in request.parts:
            with suppress(InputError, OSError):  # opening the model says what is wrong with it
                path = self._resolved(part)
                if (entry := _examined(path, stamp_of(path))).kind in TOOL_KINDS:
                    self.given[part] = entry

    @property
    def for_the_model(self) -> Request:
        """The request without the parts that are tools."""
        parts = tuple(part for part in self._request.parts if part not in self.given)
        return replace(self._request, parts=parts)

    def idle_notices(self) -> Iterator[str]:
        for entry in self.given.values():
            if not has_use(entry.kind, self._request):
                why = "face repair is off" if entry.kind == "detector" else "there is no control"
                yield f"{entry.path.name} is not used, since {why}."

    def upscaler(self) -> Upscaler | None:
        """The one that the request names."""
        name = self._request.upscaler
        if name is None or str(name).lower() == LANCZOS:
            return None
        return open_upscaler(resolve(name, "upscaler", near=self._near))

    def usual_upscaler(self) -> tuple[Upscaler | None, str]:
        """For a request that names none, and the notice that says which it is."""
        found = upscaler(self._near)
        if isinstance(found, Path):
            chosen = f"The upscaler is {found.name}. Choose another with "
            return open_upscaler(found), Message(chosen, OptionName("upscaler"), ".")
        lacking = f"No upscaler is installed, so Lanczos is used. {found.name} would be sharper."
        return None, Message(lacking, Remedy.DOWNLOAD)

    def control(self, name: str | Path, family: str) -> Path:
        return resolve(name, "control", near=self._near, family=family)

    def detector(self) -> Path:
        return self._part("detector") or present(detector(self._near), "Face repair")

    def depth_model(self) -> Path:
        return self._part("depth") or present(depth_model(self._near), "A depth map")

    def image_encoder(self, adapter: IpAdapter) -> Path:
        if found := self._part("image-encoder") or image_encoder(adapter):
            return present(found, adapter.path.name)
        lacking = f"{adapter.path.name} needs the image encoder {adapter.wanted_encoder}."
        raise NotInstalled(lacking, Remedy.GIVE_PART)

    @property
    def _near(self) -> Path | None:
        return None if self._request.model is None else resolve_model(self._request.model)

    def _resolved(self, part: str | Path) -> Path:
        with suppress(NotInstalled):
            return resolve(part, "part", near=self._near)
        return resolve(part)

    def _part(self, kind: str) -> Path | None:
        return next((entry.path for entry in self.given.values() if entry.kind == kind), None)


def present(found: Path | Download, needer: str) -> Path:
    if isinstance(found, Path):
        return found
    raise NotInstalled(f"{needer} needs {found.name}, which was not found.", Remedy.DOWNLOAD)


def map_by_name(name: str) -> Map | None:
    """The map that a ControlNet of this name follows. None where the name does not tell."""
    for keep in ("depth", "edges"):
        if any(re.search(words, name, re.I) for words in _NAMES[keep] if words != "union"):
            return _MAPS[keep]
    return "none" if re.search(_READY_MADE, name, re.IGNORECASE) else None
