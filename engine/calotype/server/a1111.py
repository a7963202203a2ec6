"""The routes of A1111's API that its clients call."""

import json
from collections.abc import Callable
from typing import Any

from fastapi import APIRouter
from fastapi import Request as HttpRequest
from fastapi.concurrency import run_in_threadpool

from calotype import library
from calotype.library import Wanted
from calotype.request.sampler_names import SAMPLERS, SCHEDULES
from calotype.server import a1111_requests
from calotype.server.a1111_bodies import Img2Img, Options, Txt2Img, Upscaling
from calotype.server.bodies import to_base64
from calotype.server.queues import Ticket
from calotype.server.service import Remarks, Service

Json = dict[str, Any]

_NOT_ECHOED = {"init_images", "mask", "alwayson_scripts", "controlnet_units"}
_EMPTY_LISTS = ("latent-upscale-modes", "prompt-styles", "hypernetworks", "face-restorers")


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["A1111"])
    routes.include_router(_jobs(service), prefix="/sdapi/v1")
    routes.include_router(_lists(service), prefix="/sdapi/v1")

    @routes.get("/controlnet/model_list")
    def control_models() -> Json:
        return {"model_list": list(service.titles("control"))}

    @routes.get("/controlnet/module_list")
    def control_modules() -> Json:
        return {"module_list": ["none", "canny", "depth"]}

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

    @routes.post("/extra-single-image")
    async def upscale(http: HttpRequest, body: Upscaling) -> Json:
        remarks = Remarks()
        request = await run_in_threadpool(a1111_requests.upscaling, body, service, remarks)
        made = (await service.run(http, request, remarks)).pictures
        picture = await run_in_threadpool(to_base64, made[0]) if made else ""
        return {"image": picture, "html_info": ""} | remarks.to_data()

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
        if body.sd_vae.lower() not in ("", "none", "automatic"):
            service.require(body.sd_vae, "part", remarks)
        if body.sd_model_checkpoint:
            service.chosen_model = service.require(body.sd_model_checkpoint, "model", remarks)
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


def _reply(body: Txt2Img, ticket: Ticket, remarks: Remarks) -> Json:
    made = ticket.pictures
    request = made[0].request if made else ticket.request
    info = {
        "prompt": request.prompt,
        "negative_prompt": request.negative,
        "seed": request.seed,
        "all_seeds": [picture.seed for picture in made],
        "steps": request.steps,
        "cfg_scale": request.cfg,
        "infotexts": [picture.metadata["parameters"] for picture in made],
    }
    return {
        "images": list(map(to_base64, made)) if body.send_images else [],
        "parameters": body.model_dump(include=set(type(body).model_fields) - _NOT_ECHOED),
        "info": json.dumps(info | remarks.to_data()),
    } | remarks.to_data()
