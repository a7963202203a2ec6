"""From the fields of A1111's API to a request."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from calotype import library
from calotype.errors import InputError
from calotype.images import load_image
from calotype.images.masks import read_mask
from calotype.images.pixels import has_alpha
from calotype.provenance.settings import steps_before_strength
from calotype.request import LANCZOS, Control, Request, rules
from calotype.request.picture_data import PictureData
from calotype.request.request import random_seed
from calotype.server.a1111_bodies import ControlUnit, Img2Img, Options, Txt2Img, Upscaling
from calotype.server.bodies import from_base64
from calotype.server.service import Remarks, Service

_UNSET = ("", "none", "automatic", "use same sampler")
#: By how a preprocessor's name begins.
_MODULES: dict[str, Literal["none", "canny", "depth"]] = {
    **dict.fromkeys(("none", "tile", "ip-adapter", "clip"), "none"),
    "canny": "canny",
    "depth": "depth",
}


def generation(body: Txt2Img, options: Options, service: Service, remarks: Remarks) -> Request:
    """`options` are those that clients have set for all jobs."""
    own = body.override_settings
    remarks.ignored += [*body.ignored(), *own.ignored("override_settings.")]
    name = own.sd_model_checkpoint
    usual = service.request_for(service.require(name, "model", remarks) if name else None, remarks)
    clip_skip = body.clip_skip or own.CLIP_stop_at_last_layers or options.CLIP_stop_at_last_layers
    if clip_skip == 1:  # which means "as trained"
        usual = replace(usual, clip_skip=None)
    values: dict[str, Any] = {
        "prompt": body.prompt,
        "negative": body.negative_prompt,
        "steps": body.steps,
        "cfg": body.cfg_scale,
        "guidance": body.distilled_cfg_scale,
        "sampler": _chosen(body.sampler_name or body.sampler_index),
        "schedule": _chosen(body.scheduler),
        "seed": None if body.seed == -1 else body.seed,
        "count": body.batch_size * body.n_iter,
        "clip_skip": clip_skip if clip_skip > 1 else None,
        "seamless": body.tiling or None,
        "fix_faces": body.restore_faces or None,
    }
    if body.width is not None or body.height is not None:
        values["size"] = _size(body, usual, remarks)
    if body.subseed_strength:
        subseed = random_seed() if body.subseed == -1 else body.subseed
        values["variation"] = subseed, body.subseed_strength
    if vae := _chosen(own.sd_vae or options.sd_vae):
        values["parts"] = (*_other_than_vae(usual), service.require(vae, "part", remarks))
    if isinstance(body, Img2Img):
        values |= _start(body, remarks)
    elif body.enable_hr:
        values |= _second_pass(body, service, remarks)
    values["controls"] = list(_controls(body, values.get("image"), service, remarks)) or None
    given = {name: value for name, value in values.items() if value is not None}
    return rules.edited(usual, given, tell=remarks.notices.append)


def upscaling(body: Upscaling, service: Service, remarks: Remarks) -> Request:
    remarks.ignored += body.ignored()
    picture, scale = from_base64(body.image, "image"), body.upscaling_resize
    if body.resize_mode == 1:
        width, height = load_image(picture).size
        scale = max(body.upscaling_resize_w / width, body.upscaling_resize_h / height)
        if not math.isclose(body.upscaling_resize_w * height, body.upscaling_resize_h * width):
            remarks.notices.append("The picture keeps its shape, so it covers the size asked for.")
    upscaler = _upscaler(body.upscaler_1, "upscaler_1", service, remarks)
    usual = service.request_for(None)
    return rules.follow_up(usual, picture, upscale=True, scale=scale, upscaler=upscaler)


def _chosen(name: str) -> str | None:
    return None if name.strip().lower() in _UNSET else name


def _size(body: Txt2Img, usual: Request, remarks: Remarks) -> tuple[int | None, int | None]:
    """At least one side is given."""
    if body.width is not None and body.height is not None:
        return body.width, body.height
    given = body.height if body.width is None else body.width
    width, height = usual.size or (given, given)
    size = (width, given) if body.width is None else (given, height)
    remarks.notices.append("Only one side is given, so the size is {}x{}.".format(*size))
    return size


def _other_than_vae(usual: Request) -> Iterator[Path]:
    model = library.resolve_model(usual.model)
    parts = (library.resolve(part, "part", near=model) for part in usual.parts)
    return (part for part in parts if "vae" not in library.examine(part).roles)


def _start(body: Img2Img, remarks: Remarks) -> dict[str, Any]:
    remarks.ignored += ["init_images after the first"] * (len(body.init_images) > 1)
    remarks.ignored += ["enable_hr"] * body.enable_hr
    start = from_base64(body.init_images[0], "init_images")
    values: dict[str, Any] = {"image": start, "strength": body.denoising_strength}
    if not body.mask:
        remarks.ignored = [name for name in remarks.ignored if not name.startswith("inpaint")]
        return values
    mask = from_base64(body.mask, "mask")
    if has_alpha(pixels := load_image(mask, keep_alpha=True).pixels):
        mask = PictureData.of(pixels[..., 3])  # as in A1111, whatever the strokes' colour
    return values | {
        "mask": 255 - read_mask(mask, start).amounts if body.inpainting_mask_invert else mask,
        "mask_blur": 2 * body.mask_blur,  # theirs is a standard deviation, and ours a width
        "only_masked": body.inpaint_full_res,
    }


def _second_pass(body: Txt2Img, service: Service, remarks: Remarks) -> dict[str, Any]:
    strength, steps = body.denoising_strength, body.hr_second_pass_steps
    return {
        "hires": body.hr_scale,
        "hires_strength": strength,
        "hires_steps": steps_before_strength(steps, strength),
        "upscaler": _upscaler(body.hr_upscaler, "hr_upscaler", service, remarks),
    }


def _upscaler(name: str, field: str, service: Service, remarks: Remarks) -> Path | str:
    if name.lower() in (*_UNSET, LANCZOS):
        return LANCZOS
    if name.lower().startswith(("latent", "nearest")):
        remarks.ignored.append(field)
        return LANCZOS
    return service.require(name, "upscaler", remarks)


def _controls(
    body: Txt2Img, start: PictureData | None, service: Service, remarks: Remarks
) -> Iterator[Control]:
    units = list(body.controlnet_units)
    for name, script in body.alwayson_scripts.items():
        if name.lower() == "controlnet":
            try:
                units += map(ControlUnit.model_validate, script.args)
            except ValidationError as error:
                raise InputError(
                    f"A ControlNet unit is wrong: {error.errors()[0]['msg']}."
                ) from None
        elif script.args not in ([], [False]):
            remarks.ignored.append(f"alwayson_scripts.{name}")
    for unit in (unit for unit in units if unit.enabled):
        remarks.ignored += unit.ignored("ControlNet.")
        module, sent = unit.module.lower(), unit.image or unit.input_image
        kind = next((kind for name, kind in _MODULES.items() if module.startswith(name)), None)
        picture = from_base64(sent, "ControlNet's image") if sent else start
        if kind is None:
            raise InputError(
                f"There is no ControlNet module {unit.module!r:.80}. Choose canny or depth, or "
                "send a finished map with the module none."
            )
        if module.startswith("depth_") and not module.startswith("depth_anything"):
            remarks.notices.append(f"The depth map is Depth Anything's, not {unit.module!r:.80}.")
        if picture is None:
            raise InputError("A ControlNet unit has no image.")
        file = service.require(unit.model, "control", remarks)
        how = (unit.weight, unit.guidance_start, unit.guidance_end)
        yield Control(file, picture, kind, _chosen(unit.union_control_type), *how)
