"""From the units of A1111's ControlNet extension to controls."""

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import ValidationError

from calotype.errors import InputError
from calotype.images import load_image
from calotype.images.pixels import Size
from calotype.request import Control
from calotype.request.picture_data import PictureData
from calotype.server.a1111_bodies import ControlUnit, Txt2Img, chosen
from calotype.server.bodies import faults, from_base64, stretched
from calotype.server.service import Remarks, Service

#: By how a preprocessor's name begins.
MODULES: dict[str, Literal["none", "canny", "depth"]] = {
    **dict.fromkeys(("none", "invert", "tile", "ip-adapter", "clip"), "none"),
    "canny": "canny",
    "depth": "depth",
}
_TYPES = {
    "unknown": None,
    "hard edge": "canny",
    "soft edge": "scribble",
    "normal map": "normal",
    "segmentation": "segments",
    "inpaint": "repaint",
}


def controls(
    body: Txt2Img, start: PictureData | None, size: Size | None, service: Service, remarks: Remarks
) -> Iterator[Control]:
    for number, unit in enumerate(_units(body, remarks), 1):
        if unit.enabled and chosen(unit.model):
            remarks.ignored += unit.ignored("ControlNet.")
            try:
                yield _control(unit, start, size, service, remarks)
            except InputError as error:
                raise InputError(f"ControlNet unit {number}: ", error.message) from None
        elif unit.enabled and unit.picture:  # clients send all their slots, also the empty ones
            remarks.notices.append(f"ControlNet unit {number} has no `model`, and is left out.")


def _units(body: Txt2Img, remarks: Remarks) -> list[ControlUnit]:
    units = list(body.controlnet_units)
    for name, script in body.alwayson_scripts.items():
        if name.lower() != "controlnet":
            remarks.ignored += [f"alwayson_scripts.{name}"] * (script.args not in ([], [False]))
            continue
        for fields in script.args:
            try:
                units.append(ControlUnit.model_validate(fields or {}))
            except ValidationError as error:
                raise InputError(f"ControlNet unit {len(units) + 1}: {faults(error)}") from None
    return units


def _control(
    unit: ControlUnit,
    start: PictureData | None,
    size: Size | None,
    service: Service,
    remarks: Remarks,
) -> Control:
    module = unit.module.lower() or "none"
    kind = next((kind for name, kind in MODULES.items() if module.startswith(name)), None)
    if kind is None:
        raise InputError(
            f"There is no `module` {unit.module!r:.80}. Choose canny, depth or invert, or send a "
            "finished map with the module none."
        )
    if module.startswith("depth_") and not module.startswith("depth_anything"):
        remarks.notices.append(f"The depth map is Depth Anything's, not {unit.module!r:.80}.")
    picture = from_base64(unit.picture, "`image`") if unit.picture else start
    if picture is None:
        raise InputError("It has no `image`.")
    if module.startswith("invert"):
        picture = PictureData.of(255 - load_image(picture).pixels)
    if size and unit.resize_mode in (0, "Just Resize"):
        picture = stretched(picture, size)
    file = service.require(unit.model, "control", remarks)
    named = chosen(unit.union_control_type)
    fields: dict[str, Any] = {
        "type": named and _TYPES.get(named.lower(), named),
        "strength": unit.weight,
        "start": unit.guidance_start,
        "end": unit.guidance_end,
    }
    if kind == "canny":
        given = {"low": unit.threshold_a, "high": unit.threshold_b}
        fields |= {name: round(value) for name, value in given.items() if value >= 0}
    return Control(file, picture, kind, **fields)
