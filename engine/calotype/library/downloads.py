"""Fetches files from the Hugging Face hub or a plain link, so that an interruption loses nothing.

`hf_hub_download` discards what it has when it is stopped, so the bytes are streamed here.
Addresses, tokens, proxies and the HTTP session are huggingface_hub's.
"""

import hashlib
import math
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from pathlib import Path

import httpx2
from filelock import FileLock, Timeout
from huggingface_hub import get_hf_file_metadata, get_session, hf_hub_url
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, OfflineModeIsEnabled
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from calotype.errors import Cancelled, InputError
from calotype.library import hashes
from calotype.library.catalogue import Download, RemoteFile
from calotype.library.scanner import scan
from calotype.system.files import cache_folder, move_over
from calotype.system.units import file_size

SPARE_BYTES = 200_000_000  # left free on the disk
TIMEOUT_SECONDS = 15.0
RETRY_SECONDS = (0.2, 1.0, 3.0)  # pauses between attempts that bring no new byte
LONGEST_WAIT_SECONDS = 300  # that a busy server may ask for

_TOO_MANY_REQUESTS = 429
_SHA256 = re.compile(r"[0-9a-f]{64}")


@dataclass(frozen=True)
class Progress:
    title: str  # of the file now arriving
    done: int  # bytes of the whole offer, those of earlier attempts included
    total: int


@dataclass(frozen=True)
class _Transfer:
    file: RemoteFile
    url: str
    size: int
    etag: str  # for a large file, its SHA-256

    @property
    def partial(self) -> Path:
        """Named after the contents, so that two versions of a file are never joined."""
        version = hashlib.sha256(self.etag.encode()).hexdigest()[:8]
        return Path(f"{self.file.destination}.{version}.part")

    @property
    def arrived(self) -> int:
        return self.partial.stat().st_size if self.partial.exists() else 0


def download(
    offer: Download,
    progress: Callable[[Progress], object] = lambda progress: None,
    cancelled: Callable[[], bool] = lambda: False,
) -> tuple[Path, ...]:
    """Fetches what the library lacks of `offer`, and returns where its files are.

    After Cancelled or InputError, calling again resumes. An optional file that the hub does not
    give is left out.
    """
    transfers = []
    for file in offer.lacking(scan(cancelled)):
        if cancelled():
            raise Cancelled
        if transfer := _prepare(file, file.optional and len(offer.files) > 1, cancelled):
            transfers.append(transfer)
    total, finished = sum(transfer.size for transfer in transfers), 0
    if transfers:
        _require_room(offer, transfers)
    for transfer in transfers:
        with _explained(transfer.file), _alone(transfer.file):
            for arrived in _fetch(transfer):
                if cancelled():
                    raise Cancelled
                progress(Progress(transfer.file.title, finished + arrived, total))
        finished += transfer.size
    contents = scan()
    return tuple(path for file in offer.files if (path := file.location(contents)))


def _prepare(
    file: RemoteFile, dispensable: bool, cancelled: Callable[[], bool]
) -> _Transfer | None:
    pauses = list(RETRY_SECONDS)
    with suppress(InputError) if dispensable else nullcontext(), _explained(file):
        while True:
            try:
                return _from_link(file) if file.url else _from_hub(file)
            except httpx2.HTTPError as error:
                if _status(error) != _TOO_MANY_REQUESTS:
                    raise
                if any(cancelled() for _ in _waiting(error, pauses)):
                    raise Cancelled from None
    return None


def _from_hub(file: RemoteFile) -> _Transfer:
    endpoint = os.environ.get("HF_ENDPOINT", "").rstrip("/") or None
    url = hf_hub_url(file.repo, file.file, revision=file.revision, endpoint=endpoint)
    facts = get_hf_file_metadata(url, timeout=TIMEOUT_SECONDS, endpoint=endpoint)
    if not facts.size or not facts.etag:
        raise InputError(
            f"The answer about {file.title} did not come from the hub. If this network "
            "has a sign-in page or a proxy, deal with that and try again."
        )
    return _Transfer(file, url, facts.size, facts.etag)


def _from_link(file: RemoteFile) -> _Transfer:
    """Only the catalogue's hash vouches for it."""
    if not _SHA256.fullmatch(file.sha256):
        raise InputError(f"{file.title} has no SHA-256 in the catalogue, so it is not downloaded.")
    headers = {"Accept-Encoding": "identity"}
    with get_session().stream(
        "GET", file.url, headers=headers, timeout=TIMEOUT_SECONDS, follow_redirects=True
    ) as response:
        length = response.raise_for_status().headers.get("Content-Length", "")
    return _Transfer(file, file.url, int(length) if length.isdecimal() else file.size, file.sha256)


def _waiting(error: httpx2.HTTPError, pauses: list[float]) -> Iterator[None]:
    """Sits out the next pause, or what the server asks for. Raises if another try is no use."""
    status, asked = _status(error) or 500, _asked_wait(error)
    passing = status >= 500 or status == _TOO_MANY_REQUESTS
    if not pauses or not passing or asked > LONGEST_WAIT_SECONDS:
        raise error
    until = time.monotonic() + max(pauses.pop(0), asked)
    while time.monotonic() < until:
        time.sleep(0.05)
        yield


def _asked_wait(error: Exception) -> float:
    """`Retry-After` gives seconds or a date."""
    response = _response(error)
    asked = response.headers.get("Retry-After", "") if response else ""
    with suppress(ValueError, OverflowError):
        if asked.isdecimal():
            return float(asked[:9])
        return parsedate_to_datetime(asked).timestamp() - time.time()
    return 0


def _require_room(offer: Download, transfers: list[_Transfer]) -> None:
    with _explained(transfers[0].file):
        folder = next(p for p in transfers[0].file.destination.parents if p.exists())
        needed = sum(transfer.size - transfer.arrived for transfer in transfers) + SPARE_BYTES
        free = shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(
            f"{offer.title} needs {file_size(needed)}, but {folder} has {file_size(free)} "
            "free. Free some space, or choose another download folder."
        )


def _fetch(transfer: _Transfer) -> Iterator[int]:
    """Yields how many bytes have arrived, often enough to be stopped promptly."""
    destination, partial = transfer.file.destination, transfer.partial
    if destination.exists():  # another Calotype was quicker
        return
    destination.parent.mkdir(parents=True, exist_ok=True)
    for other_version in set(transfer.file.partials) - {partial}:
        other_version.unlink()
    pauses, furthest = list(RETRY_SECONDS), transfer.arrived
    yield furthest
    while transfer.arrived < transfer.size:
        try:
            yield from _stream(transfer)
        except httpx2.HTTPError as error:
            if transfer.arrived > furthest:
                pauses, furthest = list(RETRY_SECONDS), transfer.arrived
            for _ in _waiting(error, pauses):
                yield transfer.arrived
    yield from _verify_and_keep(transfer)


def _stream(transfer: _Transfer) -> Iterator[int]:
    headers = {"Accept-Encoding": "identity"}
    if not transfer.file.url:  # the user's token is for the hub alone
        headers |= build_hf_headers(library_name="calotype")
    if transfer.arrived:
        headers["Range"] = f"bytes={transfer.arrived}-"
    with get_session().stream(
        "GET", transfer.url, headers=headers, timeout=TIMEOUT_SECONDS, follow_redirects=True
    ) as response:
        response.raise_for_status()
        with transfer.partial.open("ab" if response.status_code == 206 else "wb") as file:
            for chunk in response.iter_bytes():
                file.write(chunk)
                if file.tell() > transfer.size:
                    return  # it fails its check
                yield file.tell()
    if transfer.arrived < transfer.size:
        raise httpx2.ReadError("the answer ended early")


def _verify_and_keep(transfer: _Transfer) -> Iterator[int]:
    digest = hashlib.sha256()
    with transfer.partial.open("r+b") as file:
        while chunk := file.read(16 << 20):
            digest.update(chunk)
            yield transfer.size
        os.fsync(file.fileno())
    has_hash = _SHA256.fullmatch(transfer.etag)
    if transfer.arrived != transfer.size or (has_hash and digest.hexdigest() != transfer.etag):
        transfer.partial.unlink()
        raise InputError(f"{transfer.file.title} arrived damaged and was discarded. Try again.")
    move_over(transfer.partial, transfer.file.destination)
    hashes.remember(transfer.file.destination, digest.hexdigest())


def _alone(file: RemoteFile) -> FileLock:
    name = hashlib.sha256(os.fsencode(file.destination)).hexdigest()[:16]
    return FileLock(cache_folder() / "downloads" / f"{name}.lock", timeout=0)


def _response(error: Exception) -> httpx2.Response | None:
    return error.response if isinstance(error, HfHubHTTPError | httpx2.HTTPStatusError) else None


def _status(error: Exception) -> int | None:
    response = _response(error)
    return response.status_code if response else None


@contextmanager
def _explained(file: RemoteFile) -> Iterator[None]:
    try:
        yield
    except Timeout:
        cause = "another Calotype is downloading it. Wait for that one."
    except OfflineModeIsEnabled:
        cause = "HF_HUB_OFFLINE is set. Unset it and try again."
    except HFValidationError:
        cause = f"{file.repo} is not the name of a repository. Check its spelling."
    except httpx2.HTTPError as error:
        cause = _trouble(file, error)
    except OSError as error:
        cause = (
            f"{file.destination.parent} cannot be written ({error.strerror}). Free some space or "
            "choose another download folder; what has arrived is kept."
        )
    else:
        return
    raise InputError(f"{file.title} cannot be downloaded: {cause}")


def _trouble(file: RemoteFile, error: Exception) -> str:
    again = "Try again when you are ready; it resumes where it stopped."
    if (response := _response(error)) is None:
        return f"the connection failed. {again}"
    status = response.status_code
    # The hub sends a large file's bytes from storage elsewhere, once it has granted access.
    from_hub = not file.url and not response.history
    server = "the hub" if from_hub else response.url.host
    if status == _TOO_MANY_REQUESTS:
        minutes = max(math.ceil(_asked_wait(error) / 60), 1)
        return f"{server} has had too many requests, and asks for {minutes} min of rest. {again}"
    if status in (401, 403) and from_hub:
        return (
            f"the hub refused access to {file.repo} ({status}). If it is gated, accept its terms "
            f"at https://huggingface.co/{file.repo} and set HF_TOKEN to your access token."
        )
    if status in (401, 403):
        return (
            f"{server}, which stores it, refused ({status}). A firewall, a proxy or a wrong clock "
            f"on this computer can cause that. {again}"
        )
    if status == 404 and from_hub:
        return f"the hub has no {file.file} in {file.repo}. Check the name; it may have moved."
    return f"{server} answered with error {status}. {again}"
