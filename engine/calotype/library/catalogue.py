"""What Calotype offers to download: starter sets, and the parts that a model may lack."""

import glob
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, Literal
from urllib.parse import unquote

from calotype.errors import InputError, Remedy
from calotype.events import DeviceInfo
from calotype.library.folders import download_folder
from calotype.library.index import Contents, Entry
from calotype.models.family import PartRequirement
from calotype.system.files import asset

_HUB_FILE = re.compile(
    r"(?:https://huggingface\.co/)?(\w[\w.-]*/\w[\w.-]*)/(?:(?:resolve|blob)/(\w[\w.-]*)/)?"
    r"((?:\w[\w .+()-]*/)*\w[\w .+()-]*"
    r"\.(?:safetensors|sft|gguf|ckpt|pth|pt|bin|onnx))(?:\?download=true)?"
)
_USABLE_SHARE = 0.9  # of a device's memory; the rest is the desktop's


@dataclass(frozen=True, kw_only=True)
class RemoteFile:
    """A file of a repository on the hub, or else one behind a plain link."""

    repo: str = ""
    file: str = ""
    revision: str = "main"
    url: str = ""
    sha256: str = ""  # what must arrive; required with a plain link
    saved_as: str  # within the download folder
    title: str
    size: int = 0  # for showing; the hub's own figure decides
    licence: str = ""
    restriction: str = ""  # what its licence forbids, to be shown before the download
    role: str = "denoiser"  # a part's role, or the kind of a tool such as "upscaler"
    kind: str = ""  # a part's kind, width and variant
    width: int = 0
    variant: str | None = None  # None where any will do
    families: Sequence[str] = ()  # given where tensors do not tell the parts of two families apart

    @property
    def optional(self) -> bool:
        return self.role == "tiny_vae"

    @property
    def destination(self) -> Path:
        return download_folder() / self.saved_as

    @property
    def partials(self) -> list[Path]:
        """What earlier attempts left."""
        pattern = f"{glob.escape(self.destination.name)}.{'?' * 8}.part"
        return list(self.destination.parent.glob(pattern))

    def meets(self, family: str, need: PartRequirement) -> bool:
        alike = (self.role, self.kind, self.width) == (need.role, need.kind, need.width)
        return alike and family in (self.families or (family,))

    def location(self, contents: Contents) -> Path | None:
        """Where the user has this file already, or a part that does the same work."""
        if self.destination.is_file():
            return self.destination
        return next((e.path for e in contents.entries if self._is(e) and e.path.exists()), None)

    def _is(self, entry: Entry) -> bool:
        has_its_name = self.size > 0 and entry.path.name == PurePosixPath(self.saved_as).name
        if not self.kind:
            return has_its_name and self.role in (*entry.roles, entry.kind)
        alike = (self.role, self.width) in entry.parts and self.variant in (None, entry.variant)
        return alike and "denoiser" not in entry.roles and (has_its_name or not self.families)


@dataclass(frozen=True, kw_only=True)
class Download:
    """Files that are downloaded together. A starter set's first file is its model."""

    name: str
    title: str
    files: tuple[RemoteFile, ...]
    summary: str = ""
    family: str | None = None
    recommended: bool = False
    memory: int = 0  # on the device, for its hungriest stage at the default size

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def licence(self) -> str:
        essential = [file for file in self.files if not file.optional] or self.files
        return ", ".join(dict.fromkeys(file.licence for file in essential))

    @property
    def restrictions(self) -> tuple[str, ...]:
        """Sentences to show before the download."""
        restricted = (file for file in self.files if file.restriction)
        return tuple(dict.fromkeys(f"{file.licence}: {file.restriction}" for file in restricted))

    @property
    def begun(self) -> bool:
        """Not by a part alone, which another set may share."""
        first = self.files[0]
        has_first = bool(first.partials) or first.destination.is_file()
        return has_first and any(file.partials for file in self.files)

    def lacking(self, contents: Contents) -> tuple[RemoteFile, ...]:
        return tuple(file for file in self.files if not file.location(contents))

    def model(self, contents: Contents) -> Path | None:
        """The file to choose as the model, once nothing essential is lacking."""
        if all(file.optional for file in self.lacking(contents)):
            return self.files[0].location(contents)
        return None

    def fit(self, device_bytes: int) -> Literal["fits", "streams"]:
        """An estimate for before the download. Afterwards the forecast is exact."""
        return "fits" if self.memory <= device_bytes * _USABLE_SHARE else "streams"


def starter_sets() -> tuple[Download, ...]:
    """The recommended one is first."""
    return _catalogue()[0]


def recommended(device: DeviceInfo | None) -> Download:
    """The first starter set that fits this GPU and restricts nothing, or else the smallest."""
    free = [each for each in starter_sets() if not each.restrictions]
    if device is None:
        return free[0]
    fitting = (each for each in free if each.fit(device.total_bytes) == "fits")
    smallest = min(free, key=lambda each: each.memory)
    return smallest if device.kind == "cpu" else next(fitting, smallest)


def single_parts() -> tuple[Download, ...]:
    files = _catalogue()[1].items()
    return tuple(
        Download(name=name, title=file.title, files=(file,))
        for name, file in files
        if file.role != "denoiser"
    )


def supplying(family: str, needs: Sequence[PartRequirement]) -> Download | None:
    """The download that meets these needs, as far as the catalogue can."""
    parts = single_parts()
    return joined([part for need in needs for part in parts if part.files[0].meets(family, need)])


def joined(offers: Sequence[Download]) -> Download | None:
    """As one download."""
    if len(offers) < 2:
        return offers[0] if offers else None
    return Download(
        name=" ".join(offer.name for offer in offers),
        title=" and ".join(offer.title for offer in offers),
        files=tuple(file for offer in offers for file in offer.files),
    )


def listed(name: str) -> Download | None:
    return next((o for o in (*starter_sets(), *single_parts()) if o.name == name.lower()), None)


def offer_named(name: str) -> Download:
    """A name from the catalogue, or any model file on the hub as OWNER/REPO/FILE or its link."""
    if offer := listed(name):
        return offer
    if address := _HUB_FILE.fullmatch(unquote(name)):
        repo, revision, file = address.groups()
        remote = RemoteFile(
            repo=repo, file=file, revision=revision or "main", saved_as=f"{repo}/{file}", title=file
        )
        return Download(name=name, title=f"{repo}/{file}", files=(remote,))
    if "://" in name:
        raise InputError(
            "A link must lead to one model file on huggingface.co. Fetch any other with your "
            f"browser, and put the file in {download_folder()} or another model folder."
        )
    sets = ", ".join(offer.name for offer in starter_sets())
    raise InputError(
        f"There is no download called {name!r}. Choose {sets}, a single part, or a "
        "model file on huggingface.co as OWNER/REPO/FILE.",
        Remedy.CHOOSE_MODEL,
    )


@cache
def _catalogue() -> tuple[tuple[Download, ...], Mapping[str, RemoteFile]]:
    table: dict[str, Any] = {"files": {}, "sets": {}}
    for file in sorted(asset("catalogue").glob("*.toml")):
        for group, rows in tomllib.loads(file.read_text(encoding="utf-8")).items():
            if group in table:
                table[group] |= rows
    files = {
        name: RemoteFile(**row | {"families": tuple(row.get("families", ()))})
        for name, row in table["files"].items()
    }
    sets = tuple(
        Download(**row | {"name": name, "files": tuple(files[file] for file in row["files"])})
        for name, row in table["sets"].items()
    )
    return tuple(sorted(sets, key=lambda offer: not offer.recommended)), files
