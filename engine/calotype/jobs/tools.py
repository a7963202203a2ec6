"""Finds the files that help a job: among its parts first, and then in the library."""

from dataclasses import replace
from pathlib import Path

from calotype import library
from calotype.adapters.control import IpAdapter
from calotype.errors import InputError, Message, OptionName, Remedy
from calotype.library import Offer, tools
from calotype.models.tools.upscalers import Upscaler, open_upscaler
from calotype.request import LANCZOS, Request

_KINDS = ("detector", "depth", "image-encoder")


class Tools:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._given: dict[str | Path, library.Entry] = {}
        if request.fix_faces or request.controls:
            entries = {
                p: library.examine(library.resolve(p, near=self._near)) for p in request.parts
            }
            self._given = {part: entry for part, entry in entries.items() if entry.kind in _KINDS}

    @property
    def for_the_model(self) -> Request:
        """The request without the parts that are tools."""
        parts = tuple(part for part in self._request.parts if part not in self._given)
        return replace(self._request, parts=parts)

    def upscaler(self) -> Upscaler | None:
        """The one that the request names."""
        name = self._request.upscaler
        if name is None or str(name).lower() == LANCZOS:
            return None
        return open_upscaler(library.resolve(name, "upscaler", near=self._near))

    def usual_upscaler(self) -> tuple[Upscaler | None, str]:
        """For a request that names none, and the notice that says which it is."""
        found = tools.upscaler(self._near)
        if isinstance(found, Path):
            chosen = f"The upscaler is {found.name}. Choose another with "
            return open_upscaler(found), Message(chosen, OptionName("upscaler"), ".")
        lacking = f"No upscaler is installed, so Lanczos is used. {found.name} would be sharper."
        return None, Message(lacking, Remedy.DOWNLOAD)

    def control(self, name: str | Path, family: str) -> Path:
        return library.resolve(name, "control", near=self._near, family=family)

    def detector(self) -> Path:
        return self._part("detector") or _present(tools.detector(self._near), "Face repair")

    def depth_model(self) -> Path:
        return self._part("depth") or _present(tools.depth_model(self._near), "A depth map")

    def image_encoder(self, adapter: IpAdapter) -> Path:
        if found := self._part("image-encoder") or tools.image_encoder(adapter):
            return _present(found, adapter.path.name)
        lacking = f"{adapter.path.name} needs the image encoder {adapter.wanted_encoder}."
        raise InputError(lacking, Remedy.GIVE_PART)

    @property
    def _near(self) -> Path | None:
        return None if self._request.model is None else library.resolve_model(self._request.model)

    def _part(self, kind: str) -> Path | None:
        return next((entry.path for entry in self._given.values() if entry.kind == kind), None)


def _present(found: Path | Offer, needer: str) -> Path:
    if isinstance(found, Path):
        return found
    raise InputError(f"{needer} needs {found.name}, which was not found.", Remedy.DOWNLOAD)
