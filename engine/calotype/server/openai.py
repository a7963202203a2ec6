"""OpenAI's routes for pictures."""

import time
from argparse import ArgumentTypeError
from dataclasses import replace
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, UploadFile
from fastapi import Request as HttpRequest
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

import calotype
from calotype.errors import InputError
from calotype.images import QUALITY, load_image, losses
from calotype.images.pixels import has_alpha
from calotype.request import Request, parse
from calotype.request.picture_data import PictureData
from calotype.server.bodies import Body, to_base64
from calotype.server.guards import Refusal
from calotype.server.service import Remarks, Service

Json = dict[str, Any]


class Generation(Body):
    prompt: str
    model: str = Field("", description="A name that the library lacks means the current model.")
    n: int = 1
    size: str = "auto"
    response_format: str = "b64_json"
    output_format: Literal["png", "jpeg", "webp"] = "png"
    output_compression: int = Field(QUALITY, ge=0, le=100)
    seed: int | None = Field(None, description="Calotype's own; the default is random.")

    def is_harmless(self, name: str, value: object) -> bool:
        return not value or value == "auto"


class Edit(Generation):
    image: list[UploadFile] = Field([])
    images: list[UploadFile] = Field([], alias="image[]")
    mask: UploadFile | None = Field(None, description="Transparent is repainted.")


def router(service: Service) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["OpenAI"])

    async def answer(
        http: HttpRequest, body: Generation, request: Request, remarks: Remarks
    ) -> Json:
        made = (await service.run(http, request, remarks)).pictures
        if not made:
            raise Refusal(409, "The job was stopped.")
        how = f".{body.output_format}", body.output_compression
        data = [
            {"b64_json": await run_in_threadpool(to_base64, picture, *how), "seed": picture.seed}
            for picture in made
        ]
        lost = (said for each in made for said in losses(each.photo, how[0], each.metadata))
        remarks.notices += dict.fromkeys(lost)
        reply = {"created": int(time.time()), "data": data, "output_format": body.output_format}
        return reply | remarks.to_data()

    @routes.post("/images/generations")
    async def generations(http: HttpRequest, body: Generation) -> Json:
        remarks = Remarks()
        request = await run_in_threadpool(_request, body, service, remarks)
        return await answer(http, body, request, remarks)

    @routes.post("/images/edits")
    async def edits(
        http: HttpRequest, body: Annotated[Edit, Form(media_type="multipart/form-data")]
    ) -> Json:
        remarks = Remarks()
        request = await run_in_threadpool(_edit, body, service, remarks)
        return await answer(http, body, request, remarks)

    @routes.options("/images/generations")
    def probe() -> Json:
        """How SillyTavern checks the connection."""
        return {}

    @routes.get("/models")
    def models() -> Json:
        facts = {"object": "model", "created": 0, "owned_by": "local"}
        return {
            "object": "list",
            "data": [{"id": name} | facts for name in service.titles("model")],
        }

    return routes


def _request(body: Generation, service: Service, remarks: Remarks) -> Request:
    remarks.ignored += body.ignored()
    remarks.ignored += ["response_format"] * (body.response_format != "b64_json")
    model = service.find(body.model, "model", remarks) if body.model else None
    if body.model and model is None:  # clients offer OpenAI's own names
        remarks.ignored.append("model")
        remarks.notices.append(f"The model is {service.current_title()}, not {body.model!r:.80}.")
    usual = service.request_for(model)
    try:
        size = usual.size if body.size == "auto" else parse.size(body.size)
    except ArgumentTypeError as error:
        raise InputError(f"`size`: {error}.") from None
    seed = usual.seed if body.seed is None else body.seed
    return replace(usual, prompt=body.prompt, count=body.n, size=size, seed=seed)


def _edit(body: Edit, service: Service, remarks: Remarks) -> Request:
    """With a mask it inpaints. Without, a model edits by instruction if it can, or else redraws."""
    request = _request(body, service, remarks)
    pictures = [PictureData(each.file.read(), "image") for each in (*body.image, *body.images)]
    if not pictures:
        raise InputError("An edit needs an `image`.")
    marked = PictureData(body.mask.file.read(), "mask") if body.mask else pictures[0]
    pixels = load_image(marked, keep_alpha=True).pixels
    if body.mask and not has_alpha(pixels):
        raise InputError("The `mask` has no transparent part, which is what would be repainted.")
    with calotype.Engine() as engine:
        edits = "references" in engine.describe(request).effective
    if edits and not body.mask:
        return replace(request, references=tuple(pictures))
    remarks.ignored += ["image after the first"] * (len(pictures) > 1)
    mask = PictureData.of(255 - pixels[..., 3]) if has_alpha(pixels) else None
    return replace(request, image=pictures[0], mask=mask)
