"""From the fields of A1111's API to a request."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from calotype import library
from calotype.errors import NotInstalled
from calotype.images import load_image
from calotype.images.masks import read_mask
from calotype.images.pixels import Size, has_alpha
from calotype.jobs.inputs import open_source
from calotype.library.styles import find_style
from calotype.library.tools import Tools
from calotype.provenance.a1111 import ENLARGERS, UPSCALERS
from calotype.provenance.settings import steps_before_strength
from calotype.request import LANCZOS, Request, rules
from calotype.request.picture_data import PictureData
from calotype.request.request import random_seed
from calotype.server.a1111_bodies import Img2Img, Options, Txt2Img, Upscaling, chosen
from calotype.server.a1111_controls import controls
from calotype.server.bodies import from_base64, stretched
from calotype.server.service import Remarks, Service

_STRETCH, _CROP, _STRETCH_LATENT = 0, 1, 3  # values of `resize_mode`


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
        "sampler": chosen(body.sampler_name or body.sampler_index),
        "schedule": chosen(body.scheduler),
        "seed": None if body.seed == -1 else body.seed,
        "count": body.batch_size * body.n_iter,
        "clip_skip": clip_skip if clip_skip > 1 else None,
        "seamless": body.tiling or None,
        "fix_faces": (body.restore_faces and _finds_faces(usual, remarks)) or None,
        "styles": [find_style(name) for name in body.styles if chosen(name)] or None,
        "like": body.like,
        "write_prompt": body.write_prompt or None,
        **_compatibility(options.model_copy(update=own.model_dump(exclude_unset=True)), remarks),
    }
    if body.width is not None or body.height is not None:
        values["size"] = _size(body, usual, remarks)
    if body.subseed_strength:
        subseed = random_seed() if body.subseed == -1 else body.subseed
        values["variation"] = subseed, body.subseed_strength
    if vae := chosen(own.sd_vae or options.sd_vae):
        values["parts"] = (*_other_than_vae(usual), service.require(vae, "part", remarks))
    size = values.get("size", usual.size)
    if isinstance(body, Img2Img):
        values |= _start(body, size, remarks)
    elif body.enable_hr:
        values |= _second_pass(
            body, replace(usual, size=size, like=body.like or usual.like), service, remarks
        )
    values["controls"] = list(controls(body, values.get("image"), size, service, remarks)) or None
    given = {name: value for name, value in values.items() if value is not None}
    given = service.suited(given, usual, remarks)
    return rules.edited(usual, given, tell=remarks.notices.append)


def upscaling(body: Upscaling, picture: PictureData, service: Service, remarks: Remarks) -> Request:
    remarks.ignored += body.ignored()
    scale = body.upscaling_resize
    if body.resize_mode == 1:
        width, height = open_source(picture).size
        scale = max(body.upscaling_resize_w / width, body.upscaling_resize_h / height)
    upscaler = _upscaler(body.upscaler_1, "upscaler_1", service, remarks)
    usual = service.request_for(None)
    return rules.follow_up(usual, picture, upscale=True, scale=scale, upscaler=upscaler)


def _finds_faces(usual: Request, remarks: Remarks) -> bool:
    """A client cannot download the detector, and would rather have the picture without."""
    try:
        Tools(usual).detector()
    except NotInstalled as error:
        remarks.ignored.append("restore_faces")
        remarks.notices.append(error.message)
        return False
    return True


def _compatibility(options: Options, remarks: Remarks) -> dict[str, Any]:
    remarks.ignored += ["emphasis"] * (options.emphasis not in (None, "Original", "No norm"))
    return {
        "seed_delta": options.eta_noise_seed_delta,
        "rng": options.randn_source and ("cpu" if options.randn_source == "CPU" else "cuda"),
        "weight_norm": False if options.emphasis == "No norm" else None,
    }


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


def _start(body: Img2Img, size: Size | None, remarks: Remarks) -> dict[str, Any]:
    remarks.ignored += ["init_images after the first"] * (len(body.init_images) > 1)
    remarks.ignored += ["enable_hr"] * body.enable_hr
    remarks.ignored += ["resize_mode"] * (
        body.resize_mode not in (_STRETCH, _CROP, _STRETCH_LATENT)
    )
    start = from_base64(body.init_images[0], "init_images")
    values: dict[str, Any] = {"image": start, "strength": body.denoising_strength}
    if body.mask:
        mask = from_base64(body.mask, "mask")
        if has_alpha(pixels := load_image(mask, keep_alpha=True).pixels):
            mask = PictureData.of(pixels[..., 3])  # as in A1111, whatever the strokes' colour
        if body.inpainting_mask_invert:
            mask = PictureData.of(255 - read_mask(mask, start).amounts)
        values["mask"], values["only_masked"] = mask, body.inpaint_full_res
        values["mask_blur"] = 2 * body.mask_blur  # theirs is a standard deviation, ours a width
    else:
        remarks.ignored = [name for name in remarks.ignored if not name.startswith("inpaint")]
    if size and body.resize_mode in (_STRETCH, _STRETCH_LATENT) and not values.get("only_masked"):
        values |= {key: stretched(values[key], size) for key in ("image", "mask") if key in values}
    return values


def _second_pass(
    body: Txt2Img, first: Request, service: Service, remarks: Remarks
) -> dict[str, Any]:
    strength, steps, scale = body.denoising_strength, body.hr_second_pass_steps, body.hr_scale
    if body.hr_resize_x or body.hr_resize_y:
        width, height = service.describe(rules.first_pass(first)).size
        scale = max(body.hr_resize_x / width, body.hr_resize_y / height)
    if first.conventions.hires_steps != "all":
        steps = steps_before_strength(steps, strength) or 0
    return {
        "hires": scale,
        "hires_strength": strength,
        "hires_steps": steps or None,
        "hires_sampler": chosen(body.hr_sampler_name),
        "hires_schedule": chosen(body.hr_scheduler),
        "hires_cfg": body.hr_cfg,
        **(
            ENLARGERS.get(body.hr_upscaler)
            or {"upscaler": _upscaler(body.hr_upscaler, "hr_upscaler", service, remarks)}
        ),
    }


def _upscaler(name: str, field: str, service: Service, remarks: Remarks) -> Path | str:
    if not chosen(name) or name.lower() == LANCZOS:
        return LANCZOS
    if name.lower().startswith(("latent", "nearest")):
        remarks.ignored.append(field)
        return LANCZOS
    own = service.find(UPSCALERS[name], "upscaler", remarks) if name in UPSCALERS else None
    return own or service.require(name, "upscaler", remarks)
