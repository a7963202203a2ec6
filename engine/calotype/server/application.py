"""The web application: its routes behind its guards, and its errors as replies."""

from collections.abc import Mapping
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request as HttpRequest
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from calotype.errors import CalotypeError, InputError
from calotype.server import a1111, guards, openai
from calotype.server.bodies import faults
from calotype.server.guards import Refusal
from calotype.server.service import Service
from calotype.server.terms import in_client_terms
from calotype.system.files import well_formed

_HEADERS: Mapping[int, dict[str, str]] = {
    401: {"WWW-Authenticate": 'Basic realm="Calotype"'},
    429: {"Retry-After": "5"},
}


def application(service: Service, host: str, key: str | None) -> ASGIApp:
    routes = FastAPI(
        title="Calotype",
        version=version("calotype"),
        redoc_url=None,
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
    )
    routes.include_router(a1111.router(service))
    routes.include_router(openai.router(service))
    routes.add_route("/", lambda _: RedirectResponse("docs"))  # the address that `serve` prints
    for kind in (Refusal, CalotypeError, RequestValidationError, HTTPException):
        routes.add_exception_handler(kind, _reply_to_error)

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        headers, received = Headers(scope=scope), 0

        async def counting() -> Message:
            """A body that is sent in chunks states no length."""
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            try:
                guards.check_size(received)
            except Refusal as refusal:  # the framework lets only its own kind out of a body
                raise HTTPException(refusal.status, str(refusal)) from None
            return message

        try:
            guards.check_host(headers, host)
            guards.check_origin(headers)
            guards.check_key(headers, key)
            guards.check_size(int(headers.get("content-length", 0)))
        except Refusal as refusal:
            await _reply_to_error(HttpRequest(scope), refusal)(scope, receive, send)
        else:
            await routes(scope, counting, send)

    return guarded


def _reply_to_error(http: HttpRequest, error: Exception) -> JSONResponse:
    match error:
        case Refusal():
            status, text = error.status, str(error)
        case HTTPException():
            status, text = error.status_code, error.detail
        case RequestValidationError():
            status, text = 422, faults(error)
        case CalotypeError():
            status = 400 if isinstance(error, InputError) else 500
            text = in_client_terms(error.message)
    text = well_formed(text)
    body: dict[str, object] = {"error": type(error).__name__, "detail": text}
    if http.scope["path"].startswith("/v1/"):
        kind = "server_error" if status >= 500 else "invalid_request_error"
        body = {"error": {"message": text, "type": kind, "param": None, "code": None}}
    return JSONResponse(body, status, _HEADERS.get(status, {"x-should-retry": "false"}))
