"""The routes of A1111's API that its clients call."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from fastapi import APIRouter
from fastapi import Request as HttpRequest
from fastapi.concurrency import run_in_threadpool

from calotype import library
from calotype.events import ImageEvent
from calotype.images.fields import all_fields
from calotype.images.pixels import Size, spell
from calotype.library import Wanted
from calotype.library.styles import list_styles
from calotype.provenance.a1111 import ENLARGERS, UPSCALERS
from calotype.request.sampler_names import SAMPLERS, SCHEDULES
from calotype.server import a1111_requests
from calotype.server.a1111_bodies import (
    BatchUpscaling,
    Img2Img,
    Interrogation,
    Options,
    SingleUpscaling,
    Txt2Img,
    Upscaling,
    WithPicture,
    chosen,
)
from calotype.server.bodies import from_base64, to_base64
from calotype.server.guards import Refusal
from calotype.server.queues import Ticket
from calotype.server.service import Remarks, Service

Json = dict[str, Any]

_NOT_ECHOED = {"init_images", "mask", "alwayson_scripts", "controlnet_units"}
_KEPT_AS_SENT = {"eta_noise_seed_delta", "randn_source", "emphasis", "send_seed"}
_EMPTY_LISTS = ("hypernetworks", "face-restorers")


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["A1111"])
    routes.include_router(_jobs(service), prefix="/sdapi/v1")
    routes.include_router(_lists(service), prefix="/sdapi/v1")

    @routes.get("/controlnet/model_list")
    def control_models() -> Json:
        return {"model_list": list(service.titles("control"))}

    @routes.get("/controlnet/module_list")
    def control_modules() -> Json:
        return {"module_list": ["none", "invert", "canny", "depth"]}

    return routes


def _jobs(service: Service) -> APIRouter:
    routes, options = APIRouter(), Options(sd_vae="Automatic")

    async def generate(http: HttpRequest, body: Txt2Img) -> Json:
        remarks = Remarks()
        request = await run_in_threadpool(
            a1111_requests.generation, body, options, service, remarks
        )
        ticket = await service.run(http, request, remarks)
        return await run_in_threadpool(_reply, body, ticket, remarks)

    @routes.post("/txt2img")
    async def txt2img(http: HttpRequest, body: Txt2Img) -> Json:
        return await generate(http, body)

    @routes.post("/img2img")
    async def img2img(http: HttpRequest, body: Img2Img) -> Json:
        return await generate(http, body)

    async def upscaled(
        http: HttpRequest, body: Upscaling, sent: str, remarks: Remarks
    ) -> list[str]:
        picture = await run_in_threadpool(from_base64, sent, "image")
        request = await run_in_threadpool(a1111_requests.upscaling, body, picture, service, remarks)
        made = (await service.run(http, request, remarks)).pictures
        return await run_in_threadpool(_encoded, made, body.crop, remarks)

    @routes.post("/extra-single-image")
    async def upscale(http: HttpRequest, body: SingleUpscaling) -> Json:
        made = await upscaled(http, body, body.image, remarks := Remarks())
        return {"image": made[0] if made else "", "html_info": ""} | remarks.to_data()

    @routes.post("/extra-batch-images")
    async def upscale_several(http: HttpRequest, body: BatchUpscaling) -> Json:
        remarks, made = Remarks(), list[str]()
        for picture in body.pictures:
            if not (more := await upscaled(http, body, picture.data, remarks)):
                break  # it was stopped
            made += more
        return {"images": made, "html_info": ""} | remarks.to_data()

    @routes.post("/interrogate")
    async def interrogate(http: HttpRequest, body: Interrogation) -> Json:
        """Describes the picture, in the manner of the current model's prompts."""
        remarks = Remarks([*body.ignored(), *["model"] * (body.model != "clip")])
        picture = await run_in_threadpool(from_base64, body.image, "image")
        usual = await run_in_threadpool(service.request_for, None)
        ticket = await service.run(http, replace(usual, prompt="", count=1), remarks, picture)
        if not ticket.caption:
            raise Refusal(409, "The job was stopped.")
        return {"caption": ticket.caption} | remarks.to_data()

    @routes.post("/png-info")
    def png_info(body: WithPicture) -> Json:
        items = all_fields(from_base64(body.image, "image"))
        return {"info": items.pop("parameters", ""), "items": items, "parameters": {}}

    @routes.get("/progress")
    async def progress() -> Json:
        step = service.tickets[0].step if service.tickets else None
        state = {
            "job_count": len(service.tickets),
            "sampling_step": step.step if step else 0,
            "sampling_steps": step.steps if step else 0,
            "interrupted": False,
        }
        times = {
            "progress": step.fraction if step else 0,
            "eta_relative": step.seconds_left if step else 0,
        }
        return times | {"state": state, "current_image": None, "textinfo": None}

    @routes.post("/interrupt")
    @routes.post("/skip")
    async def interrupt() -> Json:
        """Stops the oldest job of any client, whose reply holds the pictures that were finished."""
        for ticket in service.tickets[:1]:
            ticket.cancel()
        return {}

    @routes.get("/options")
    def get_options() -> Json:
        clip_skip = options.CLIP_stop_at_last_layers or service.request_for(None).clip_skip or 1
        return options.model_dump() | {
            "sd_model_checkpoint": service.current_title(),
            "CLIP_stop_at_last_layers": clip_skip,
        }

    @routes.post("/options")
    def set_options(body: Options) -> Json:
        remarks = Remarks(list(body.ignored()))
        if chosen(body.sd_vae):
            service.require(body.sd_vae, "part", remarks)
        if body.sd_model_checkpoint:
            service.chosen_model = service.require(body.sd_model_checkpoint, "model", remarks)
        for name in body.model_fields_set & _KEPT_AS_SENT:
            setattr(options, name, getattr(body, name))
        options.sd_vae = body.sd_vae or options.sd_vae
        if body.CLIP_stop_at_last_layers:
            options.CLIP_stop_at_last_layers = body.CLIP_stop_at_last_layers
        return remarks.to_data()

    return routes


def _lists(service: Service) -> APIRouter:
    routes = APIRouter()

    def titles(wanted: Wanted) -> list[str]:
        return list(service.titles(wanted))

    def vaes() -> list[str]:
        return [entry.name for entry in library.known().of("part") if "vae" in entry.roles]

    lists: dict[str, Callable[[], Any]] = {
        "sd-models": lambda: [
            {"title": title, "model_name": title, "filename": path.name, "hash": None}
            for title, path in service.titles("model").items()
        ],
        "loras": lambda: [{"name": name, "alias": name} for name in titles("lora")],
        "embeddings": lambda: {"loaded": {name: {} for name in titles("embedding")}, "skipped": {}},
        "sd-vae": lambda: [{"model_name": name} for name in vaes()],
        "upscalers": lambda: [{"name": name} for name in ("None", "Lanczos", *titles("upscaler"))],
        "realesrgan-models": lambda: [
            {"name": name, "path": None, "scale": None}
            for name, stem in UPSCALERS.items()
            if name.startswith("R-ESRGAN") and library.find(stem, "upscaler")
        ],
        "latent-upscale-modes": lambda: [{"name": n} for n in ENLARGERS if n.startswith("Latent")],
        "prompt-styles": lambda: [
            {"name": style.name, "prompt": style.prompt, "negative_prompt": style.negative}
            for style in list_styles()
        ],
        "cmd-flags": lambda: {"api": True},
        "samplers": lambda: [
            {"name": label, "aliases": [name], "options": {}} for name, label in SAMPLERS.items()
        ],
        "schedulers": lambda: [
            {"name": name, "label": label}
            for name, label in {"automatic": "Automatic", **SCHEDULES}.items()
        ],
        "scripts": lambda: {"txt2img": ["controlnet"], "img2img": ["controlnet"]},
        **{name: lambda: [] for name in _EMPTY_LISTS},
    }
    for name, listing in lists.items():
        routes.add_api_route(f"/{name}", listing, name=name)

    @routes.post("/refresh-checkpoints")
    @routes.post("/refresh-loras")
    def refresh() -> Json:
        library.scan()
        return {}

    return routes


def _encoded(made: list[ImageEvent], crop: Size | None, remarks: Remarks) -> list[str]:
    if crop and made and made[0].photo.size != crop:
        said = f"The picture is cropped to {spell(crop)}. Its settings make it uncropped."
        remarks.notices.append(said)
        made = [replace(picture, photo=picture.photo.fitted(crop)) for picture in made]
    return list(map(to_base64, made))


def _reply(body: Txt2Img, ticket: Ticket, remarks: Remarks) -> Json:
    made = [picture.request for picture in ticket.pictures]
    request = made[0] if made else ticket.request
    width, height = request.size or (ticket.pictures[0].photo.size if made else (None, None))
    subseed, subseed_strength = request.variation or (-1, 0)
    info = {
        "prompt": request.prompt,
        "all_prompts": [each.prompt for each in made],
        "negative_prompt": request.negative,
        "all_negative_prompts": [each.negative for each in made],
        "styles": [style.name for style in request.styles],
        "seed": request.seed,
        "all_seeds": [each.seed for each in made],
        "subseed": subseed,
        "all_subseeds": [(each.variation or (-1,))[0] for each in made],
        "subseed_strength": subseed_strength,
        "width": width,
        "height": height,
        "sampler_name": SAMPLERS.get(request.sampler or ""),
        "steps": request.steps,
        "cfg_scale": request.cfg,
        "denoising_strength": request.hires_strength if request.hires else request.strength,
        "batch_size": body.batch_size,
        "clip_skip": request.clip_skip or 1,
        "index_of_first_image": 0,
        "infotexts": [picture.metadata["parameters"] for picture in ticket.pictures],
    }
    return {
        "images": _encoded(ticket.pictures, body.crop, remarks) if body.send_images else [],
        "parameters": body.model_dump(include=set(type(body).model_fields) - _NOT_ECHOED),
        "info": json.dumps(info | remarks.to_data()),
    } | remarks.to_data()
