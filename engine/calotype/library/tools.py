"""Picks the file for a job's purpose: one that the user has, or else the download that would do."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypeVar

from calotype import demo
from calotype.adapters.control import ControlFile, IpAdapter, open_control
from calotype.errors import InputError
from calotype.formats.naming import display_name
from calotype.library.catalogue import Offer, single_parts
from calotype.library.lookup import installed
from calotype.models import identify
from calotype.models.base import Part
from calotype.models.image_encoder import open_image_encoder

Keep = Literal["edges", "depth", "style"]

#: Only its name tells which map a ControlNet was trained on. The best words are first.
_NAMES = {
    "edges": ("canny", "union", r"(?<!soft)(?<!soft[-_ ])edge|line[-_ ]?art|mistoline"),
    "depth": ("depth", "union"),
}
#: For a model that edits by instruction, which takes the map as a reference.
_INSTRUCTIONS = {"edges": "the edge map", "depth": "the depth map", "style": "the style"}

_Opened = TypeVar("_Opened")


def upscaler(near: Path | None = None) -> Path | Offer:
    """The strongest architecture at the largest usual scale. One of 1× enlarges nothing."""

    def merit(variant: str) -> tuple[bool, bool]:
        return variant.startswith("RRDB"), variant.endswith(" 4×")

    found = _opened(identify, installed("upscaler", near))
    enlarging = [each for each in found if not each.variant.endswith(" 1×")]
    best = max(enlarging, key=lambda each: merit(each.variant), default=None)
    return best.path if best else _offers("upscaler")[0]


def detector(near: Path | None = None) -> Path | Offer:
    return next(iter(installed("detector", near)), None) or _offers("detector")[0]


def depth_model(near: Path | None = None) -> Path | Offer:
    return next(iter(installed("depth", near)), None) or _offers("depth")[0]


def image_encoder(adapter: IpAdapter) -> Path | Offer | None:
    """None if the user lacks the one that it needs, and the catalogue does too."""
    paths = [*installed("image-encoder", adapter.path), *_beside(adapter.path)]
    for encoder in _opened(open_image_encoder, paths):
        if adapter.works_with(encoder):
            return encoder.path
    offers = _offers("image-encoder")
    return next((offer for offer in offers if offer.title.startswith(adapter.wanted_encoder)), None)


def control(denoiser: Part, keep: Keep) -> Path | Offer | None:
    """None if nothing that is known can do that for this model."""
    paths = [*installed("control", denoiser.path), demo.control_path()]
    fitting = [each for each in _opened(open_control, paths) if _fits(each, denoiser)]
    is_demo = demo.is_demo(denoiser.path)  # no published control has its sizes
    kind = "ip-adapter" if keep == "style" else "controlnet"
    offers = [o for o in _offers(kind) if denoiser.family in o.files[0].families and not is_demo]
    choices: list[tuple[str, Path | Offer]] = [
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


def instruction(keep: Keep, reference: int) -> str:
    """What the prompt begins with when the picture is the reference of that number, from 1."""
    return f"Match {_INSTRUCTIONS[keep]} in image {reference}."


def _fits(file: ControlFile, denoiser: Part) -> bool:
    with suppress(InputError):
        return file.misfit(denoiser) is None
    return False


def _beside(adapter: Path) -> list[Path]:
    """Where its authors keep the encoder."""
    folders = (adapter.parent, adapter.parent.parent / "models")
    return [folder / "image_encoder" for folder in folders if (folder / "image_encoder").is_dir()]


def _opened(open_file: Callable[[Path], _Opened], paths: Iterable[Path]) -> Iterator[_Opened]:
    """A damaged file is no candidate. The user hears of it on choosing it."""
    for path in paths:
        with suppress(InputError):
            yield open_file(path)


def _offers(role: str) -> list[Offer]:
    return [offer for offer in single_parts() if offer.files[0].role == role]
