"""Who may use the server. Web pages may not, even from this computer."""

import base64
import ipaddress
import secrets
import socket
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit

MAX_BODY_BYTES = 64 << 20
MAX_WAITING_JOBS = 32
MAX_PICTURES = 64  # of one request
_CONTAINERS_HOST = "host.docker.internal"


class Refusal(Exception):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host.lower() == "localhost"


def check_host(headers: Mapping[str, str], own_host: str) -> None:
    """A page whose name was pointed at this address still sends that name."""
    name = ""
    with suppress(ValueError):
        name = urlsplit(f"//{headers.get('host', '')}").hostname or ""
    machine = socket.gethostname().lower()
    own_names = (own_host.lower(), machine, f"{machine}.local", _CONTAINERS_HOST)
    is_ours = not is_loopback(own_host) and (name in own_names or _address(name))
    if name == _CONTAINERS_HOST and not is_ours:
        raise Refusal(
            403,
            "A container may call this server only if it listens on 0.0.0.0 with a key: "
            "`calotype serve --host 0.0.0.0 --key SECRET`, or the same in the window.",
        )
    if not (is_ours or is_loopback(name)):
        raise Refusal(403, "The Host header names another server. Use this one's address.")


def check_origin(headers: Mapping[str, str]) -> None:
    """Only the server's own OpenAPI page may call it from a browser."""
    own = f"http://{headers.get('host')}"
    is_foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
    if is_foreign or headers.get("origin", own) != own:
        raise Refusal(403, "Web pages may not use this server.")


def check_key(headers: Mapping[str, str], key: str | None) -> None:
    """As a bearer token, as a password with any user name, or as `user:password`."""
    scheme, _, token = headers.get("authorization", "").partition(" ")
    offered = [token.encode("latin-1")]
    if scheme.lower() == "basic":
        with suppress(ValueError):
            pair = base64.b64decode(token)
            offered = [pair, pair.partition(b":")[2]]
    if key is not None and not any(secrets.compare_digest(each, key.encode()) for each in offered):
        raise Refusal(401, "The key is missing or wrong.")


def check_size(body_bytes: int) -> None:
    if body_bytes > MAX_BODY_BYTES:
        raise Refusal(413, f"A request may have {MAX_BODY_BYTES >> 20} MiB at most.")


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
