"""Fetches files from the Hugging Face hub, so that an interrupted download loses nothing.

`hf_hub_download` discards what it has when it is stopped, so the bytes are streamed here.
Addresses, tokens, proxies and the HTTP session are huggingface_hub's.
"""

import hashlib
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2
from filelock import FileLock, Timeout
from huggingface_hub import get_hf_file_metadata, get_session, hf_hub_url
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, OfflineModeIsEnabled
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from calotype import locations
from calotype.errors import Cancelled, InputError
from calotype.library import hashes
from calotype.library.catalogue import Offer, RemoteFile
from calotype.library.scanning import scan

SPARE_BYTES = 200_000_000  # left free on the disk
TIMEOUT_SECONDS = 15.0
RETRY_SECONDS = (0.2, 1.0, 3.0)  # pauses between attempts that bring no new byte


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
    offer: Offer,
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
        if transfer := _prepare(file, dispensable=file.optional and len(offer.files) > 1):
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


def _prepare(file: RemoteFile, dispensable: bool) -> _Transfer | None:
    try:
        with _explained(file):
            endpoint = os.environ.get("HF_ENDPOINT", "").rstrip("/") or None
            url = hf_hub_url(file.repo, file.file, revision=file.revision, endpoint=endpoint)
            facts = get_hf_file_metadata(url, timeout=TIMEOUT_SECONDS, endpoint=endpoint)
            if not facts.size or not facts.etag:
                raise InputError(
                    f"The answer about {file.title} did not come from the hub. If this network "
                    "has a sign-in page or a proxy, deal with that and try again."
                )
            return _Transfer(file, url, facts.size, facts.etag)
    except InputError:
        if dispensable:
            return None
        raise


def _require_room(offer: Offer, transfers: list[_Transfer]) -> None:
    with _explained(transfers[0].file):
        folder = next(p for p in transfers[0].file.destination.parents if p.exists())
        needed = sum(transfer.size - transfer.arrived for transfer in transfers) + SPARE_BYTES
        free = shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(
            f"{offer.title} needs {needed / 1e9:.1f} GB, but {folder} has {free / 1e9:.1f} GB "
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
            if not pauses or (_status(error) or 500) < 500:
                raise
            until = time.monotonic() + pauses.pop(0)
            while time.monotonic() < until:
                time.sleep(0.05)
                yield transfer.arrived
    yield from _verify_and_keep(transfer)


def _stream(transfer: _Transfer) -> Iterator[int]:
    headers = build_hf_headers(library_name="calotype") | {"Accept-Encoding": "identity"}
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
    has_hash = re.fullmatch(r"[0-9a-f]{64}", transfer.etag)
    if transfer.arrived != transfer.size or (has_hash and digest.hexdigest() != transfer.etag):
        transfer.partial.unlink()
        raise InputError(f"{transfer.file.title} arrived damaged and was discarded. Try again.")
    transfer.partial.replace(transfer.file.destination)
    hashes.remember(transfer.file.destination, digest.hexdigest())


def _alone(file: RemoteFile) -> FileLock:
    name = hashlib.sha256(os.fsencode(file.destination)).hexdigest()[:16]
    return FileLock(locations.cache_folder() / "downloads" / f"{name}.lock", timeout=0)


def _status(error: Exception) -> int | None:
    answered = isinstance(error, HfHubHTTPError | httpx2.HTTPStatusError)
    return error.response.status_code if answered else None  # type: ignore[attr-defined]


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
        cause = _hub_trouble(file, _status(error))
    except OSError as error:
        cause = (
            f"{file.destination.parent} cannot be written ({error.strerror}). Free some space or "
            "choose another download folder; what has arrived is kept."
        )
    else:
        return
    raise InputError(f"{file.title} cannot be downloaded: {cause}")


def _hub_trouble(file: RemoteFile, status: int | None) -> str:
    if status in (401, 403):
        return (
            f"the hub refused access to {file.repo} ({status}). If it is gated, accept its terms "
            f"at https://huggingface.co/{file.repo} and set HF_TOKEN to your access token."
        )
    if status == 404:
        return f"the hub has no {file.file} in {file.repo}. Check the name; it may have moved."
    trouble = f"the hub answered with error {status}" if status else "the connection failed"
    return f"{trouble}. Try again when you are ready; it resumes where it stopped."
