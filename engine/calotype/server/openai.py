"""OpenAI's routes for pictures."""

import json
import time
from argparse import ArgumentTypeError
from dataclasses import replace
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, UploadFile
from fastapi import Request as HttpRequest
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse, Response
from fastapi.routing import APIRoute
from pydantic import Field
from starlette.datastructures import Headers
from starlette.routing import Match
from starlette.types import Scope

from calotype.errors import InputError
from calotype.images import QUALITY, load_image, losses
from calotype.images.pixels import has_alpha, spell
from calotype.request import Request, parse
from calotype.request.picture_data import PictureData
from calotype.server.bodies import Body, from_base64, to_base64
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
    stream: bool = Field(False, description="Each finished picture is an event.")
    seed: int | None = Field(None, description="Calotype's own; the default is random.")

    def is_harmless(self, name: str, value: object) -> bool:
        return not value or value == "auto"


class Edit(Generation):
    image: list[UploadFile] = Field([])
    images: list[UploadFile] = Field([], alias="image[]")
    mask: UploadFile | None = Field(None, description="Transparent is repainted.")

    def pictures(self) -> tuple[list[PictureData], PictureData | None]:
        """Those to edit, and the mask."""
        sent = [PictureData(each.file.read(), "image") for each in (*self.image, *self.images)]
        return sent, PictureData(self.mask.file.read(), "mask") if self.mask else None


class Link(Body):
    image_url: str = Field(description="A data URL. No other is ever fetched.")


class JsonEdit(Generation):
    image: str | list[str] = Field([])
    images: list[Link] = Field([])
    mask: str | Link = ""

    def pictures(self) -> tuple[list[PictureData], PictureData | None]:
        bare = [self.image] if isinstance(self.image, str) else self.image
        sent = [*bare, *(link.image_url for link in self.images)]
        mask = self.mask if isinstance(self.mask, str) else self.mask.image_url
        return [from_base64(s, "image") for s in sent], from_base64(mask, "mask") if mask else None


class _ForJson(APIRoute):
    """Leaves forms to the next route at the same address."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        is_json = "json" in Headers(scope=scope).get("content-type", "").partition(";")[0]
        return super().matches(scope) if is_json else (Match.NONE, {})


def router(service: Service) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["OpenAI"])

    async def answer(http: HttpRequest, body: Generation) -> Response:
        remarks, is_edit = Remarks(), isinstance(body, Edit | JsonEdit)
        request = await run_in_threadpool(_request, body, service, remarks)
        if isinstance(body, Edit | JsonEdit):
            request = await run_in_threadpool(_edit, body, request, service, remarks)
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
        facts: Json = {"output_format": body.output_format, "size": spell(made[0].photo.size)}
        facts, now = facts | remarks.to_data(), int(time.time())
        if not body.stream:
            return JSONResponse({"created": now, "data": data} | facts)
        kind = "image_edit.completed" if is_edit else "image_generation.completed"
        events = (json.dumps({"type": kind, "created_at": now} | each | facts) for each in data)
        text = "".join(f"event: {kind}\ndata: {event}\n\n" for event in events)
        return Response(text, media_type="text/event-stream")

    @routes.post("/images/generations")
    async def generations(http: HttpRequest, body: Generation) -> Response:
        return await answer(http, body)

    async def json_edits(http: HttpRequest, body: JsonEdit) -> Response:
        return await answer(http, body)

    routes.add_api_route(
        "/images/edits",
        json_edits,
        methods=["POST"],
        include_in_schema=False,
        route_class_override=_ForJson,
    )

    @routes.post("/images/edits")
    async def edits(
        http: HttpRequest, body: Annotated[Edit, Form(media_type="multipart/form-data")]
    ) -> Response:
        """Also as JSON, with data URLs in `images` and `mask`."""
        return await answer(http, body)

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
    usual = service.request_for(model, remarks)
    try:
        size = usual.size if body.size == "auto" else parse.size(body.size)
    except ArgumentTypeError as error:
        raise InputError(f"`size`: {error}.") from None
    seed = usual.seed if body.seed is None else body.seed
    return replace(usual, prompt=body.prompt, count=body.n, size=size, seed=seed)


def _edit(body: Edit | JsonEdit, request: Request, service: Service, remarks: Remarks) -> Request:
    """With a mask it inpaints. Without, a model edits by instruction if it can, or else redraws."""
    pictures, marked = body.pictures()
    if not pictures:
        raise InputError("An edit needs an `image`.")
    pixels = load_image(marked or pictures[0], keep_alpha=True).pixels
    if marked and not has_alpha(pixels):
        raise InputError("The `mask` has no transparent part, which is what would be repainted.")
    edits = "references" in service.describe(request).effective
    if edits and not marked:
        return replace(request, references=tuple(pictures))
    remarks.ignored += ["image after the first"] * (len(pictures) > 1)
    mask = PictureData.of(255 - pixels[..., 3]) if has_alpha(pixels) else None
    return replace(request, image=pictures[0], mask=mask)
