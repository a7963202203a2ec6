"""Fetches files from the Hugging Face hub or a plain link, so that an interruption loses nothing.

`hf_hub_download` discards what it has when it is stopped, so the bytes are streamed here.
Addresses, tokens, proxies and rate limits are huggingface_hub's. Its own retries sleep where
nothing can stop them or say why, so the waiting is ours.
"""

import hashlib
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, TypeVar

import httpx2
from filelock import FileLock
from huggingface_hub import get_hf_file_metadata, hf_hub_url
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from calotype.errors import Cancelled, InputError
from calotype.library import hashes, network
from calotype.library.catalogue import Download, RemoteFile
from calotype.library.scanner import scan
from calotype.system.awake import awake
from calotype.system.files import cache_folder, move_over
from calotype.system.units import file_size

SPARE_BYTES = 200_000_000  # left free on the disk
TIMEOUT_SECONDS = 15.0

_SHA256 = re.compile(r"[0-9a-f]{64}")
_STALE_TOKEN = (
    "Your access token is not valid, so the download goes on without it. "
    "Gated models need a new one in HF_TOKEN, or from `hf auth login`."
)

_T = TypeVar("_T")


@dataclass(frozen=True)
class Progress:
    title: str  # of the file now arriving
    done: int  # bytes of the whole offer, those of earlier attempts included
    total: int  # 0 until the hub has answered
    waiting: str = ""  # why nothing arrives just now


@dataclass(frozen=True)
class _Transfer:
    file: RemoteFile
    url: str
    size: int
    etag: str  # its SHA-256, wherever the catalogue or the hub gives one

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
    tell: Callable[[str], object] = lambda notice: None,
) -> tuple[Path, ...]:
    """Fetches what the library lacks of `offer`, and returns where its files are.

    After Cancelled or InputError, calling again resumes. An optional file that the hub does not
    give is left out.
    """
    if lacking := offer.lacking(scan(cancelled)):
        network.session()
        with awake("A model is being downloaded"):
            _Downloader(offer, progress, cancelled, tell).fetch(lacking)
    contents = scan()
    return tuple(path for file in offer.files if (path := file.location(contents)))


@dataclass
class _Downloader:
    offer: Download
    progress: Callable[[Progress], object]
    cancelled: Callable[[], bool]
    tell: Callable[[str], object]
    token: Literal[False] | None = None  # None is the user's, if there is one
    latest: Progress = Progress("", 0, 0)

    def fetch(self, files: tuple[RemoteFile, ...]) -> None:
        if not build_hf_headers().get("authorization", "").isascii():  # as with curly quotes
            self._drop_token()
        transfers = [transfer for file in files if (transfer := self._prepare(file))]
        total, finished = sum(transfer.size for transfer in transfers), 0
        if transfers:
            _require_room(self.offer, transfers)
        for transfer in transfers:
            with network.explained(transfer.file), _alone(transfer.file):
                self._fetch(transfer, finished, total)
            finished += transfer.size

    def _prepare(self, file: RemoteFile) -> _Transfer | None:
        if self.cancelled():
            raise Cancelled
        self.latest = Progress(file.title, 0, 0)
        is_dispensable = file.optional and len(self.offer.files) > 1
        with suppress(InputError) if is_dispensable else nullcontext(), network.explained(file):
            return self._patiently(
                lambda: _from_link(file) if file.url else _from_hub(file, self.token)
            )
        return None

    def _fetch(self, transfer: _Transfer, finished: int, total: int) -> None:
        def follow(counts: Iterator[int]) -> None:
            for arrived in counts:
                self._report(Progress(transfer.file.title, finished + arrived, total))

        if transfer.file.destination.exists():  # another Calotype was quicker
            return
        transfer.file.destination.parent.mkdir(parents=True, exist_ok=True)
        for other_version in set(transfer.file.partials) - {transfer.partial}:
            other_version.unlink()
        self._patiently(lambda: follow(_stream(transfer, self.token)), lambda: transfer.arrived)
        follow(_verify_and_keep(transfer))

    def _patiently(self, attempt: Callable[[], _T], arrived: Callable[[], int] = int) -> _T:
        """Tries until the trouble has passed. Each new byte renews the patience."""
        failures, furthest = 0, arrived()
        while True:
            try:
                return attempt()
            except httpx2.HTTPError as error:
                if self.token is None and network.refused_the_token(error):
                    self._drop_token()
                    continue
                if arrived() > furthest:
                    failures, furthest = 0, arrived()
                seconds, why = network.pause_after(error, failures)
            failures, until = failures + 1, time.monotonic() + seconds
            while time.monotonic() < until:
                self._report(replace(self.latest, waiting=why))
                time.sleep(0.05)

    def _drop_token(self) -> None:
        self.token = False
        self.tell(_STALE_TOKEN)

    def _report(self, progress: Progress) -> None:
        if self.cancelled():
            raise Cancelled
        self.latest = progress
        self.progress(progress)


def _from_hub(file: RemoteFile, token: Literal[False] | None) -> _Transfer:
    endpoint = os.environ.get("HF_ENDPOINT", "").rstrip("/") or None
    url = hf_hub_url(file.repo, file.file, revision=file.revision, endpoint=endpoint)
    facts = get_hf_file_metadata(url, token=token, timeout=TIMEOUT_SECONDS, endpoint=endpoint)
    if not facts.size or not facts.etag:
        raise InputError(
            f"The answer about {file.title} did not come from the hub. If this network "
            "has a sign-in page or a proxy, deal with that and try again."
        )
    if file.sha256 and _SHA256.fullmatch(facts.etag) and facts.etag != file.sha256:
        raise InputError(
            f"{file.title} has changed on the hub since this Calotype was made, so it is not "
            f"downloaded. If you trust the new file, download {file.repo}/{file.file} by that name."
        )
    return _Transfer(file, url, facts.size, file.sha256 or facts.etag)


def _from_link(file: RemoteFile) -> _Transfer:
    """Only the catalogue's hash vouches for it."""
    if not _SHA256.fullmatch(file.sha256):
        raise InputError(f"{file.title} has no SHA-256 in the catalogue, so it is not downloaded.")
    headers = {"Accept-Encoding": "identity"}
    with network.session().stream(
        "GET", file.url, headers=headers, timeout=TIMEOUT_SECONDS, follow_redirects=True
    ) as response:
        length = response.raise_for_status().headers.get("Content-Length", "")
    return _Transfer(file, file.url, int(length) if length.isdecimal() else file.size, file.sha256)


def _require_room(offer: Download, transfers: list[_Transfer]) -> None:
    with network.explained(transfers[0].file):
        folder = next(p for p in transfers[0].file.destination.parents if p.exists())
        needed = sum(transfer.size - transfer.arrived for transfer in transfers) + SPARE_BYTES
        free = shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(
            f"{offer.title} needs {file_size(needed)}, but {folder} has {file_size(free)} "
            "free. Free some space, or choose another download folder."
        )


def _stream(transfer: _Transfer, token: Literal[False] | None) -> Iterator[int]:
    """Yields how many bytes have arrived, often enough to be stopped promptly."""
    yield transfer.arrived
    if transfer.arrived >= transfer.size:
        return
    headers = {"Accept-Encoding": "identity"}
    if not transfer.file.url:  # the user's token is for the hub alone
        headers |= build_hf_headers(token=token, library_name="calotype")
    if transfer.arrived:
        headers["Range"] = f"bytes={transfer.arrived}-"
    with network.session().stream(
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
