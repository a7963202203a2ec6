"""A stand-in for the Hugging Face hub on the loopback interface."""

import hashlib
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from calotype.library import network

PIECE = 16384


class Hub(ThreadingHTTPServer):
    """Change its attributes to make it misbehave."""

    def __init__(self, monkeypatch):
        super().__init__(("127.0.0.1", 0), _Handler)
        self._monkeypatch = monkeypatch
        self.files = {}  # (repo, file) -> bytes
        self.status = None  # answers everything with this, such as 401
        self.drops = []  # for each coming GET, the bytes that it sends before it hangs up
        self.pause = 0  # seconds between pieces
        self.ignores_ranges = False
        self.corrupts = False
        self.busy = {"HEAD": [], "GET": []}  # for each coming request: Retry-After, or a reply
        self.refuses_tokens = False
        self.is_down = lambda: False  # whether it hangs up without a word
        self.storage_status = None  # the storage answers with this
        self.tokens = []  # the Authorization of each GET
        self.paths = []  # of every request
        self.starts = []  # the offset that each GET asked for

    def publish(self, remote, contents):
        """`remote` is a file of the catalogue, which is given their hash."""
        self._monkeypatch.setitem(vars(remote), "sha256", hashlib.sha256(contents).hexdigest())
        self.files[remote.repo, remote.file] = contents

    def handle_error(self, request, client_address):
        """A client that cancels hangs up in the middle."""


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        if contents := self._contents():
            self._answer(200, len(contents), self._facts(contents))

    def do_GET(self):
        hub = self.server
        if not (contents := self._contents()):
            return
        hub.tokens.append(self.headers.get("Authorization"))
        if not self.path.endswith("?stored"):  # as the hub sends large files to its storage
            self._answer(302, 0, {"Location": f"{self.path}?stored"})
            return
        if hub.storage_status:
            self._answer(hub.storage_status, 0, {})
            return
        start = int(self.headers.get("Range", "0").removeprefix("bytes=").rstrip("-"))
        hub.starts.append(start)
        start = 0 if hub.ignores_ranges else start
        body = contents[::-1][start:] if hub.corrupts else contents[start:]
        self._answer(206 if start else 200, len(body), self._facts(contents))
        body = body[: hub.drops.pop(0)] if hub.drops else body
        for offset in range(0, len(body), PIECE):
            self.wfile.write(body[offset : offset + PIECE])
            time.sleep(hub.pause)

    def _contents(self):
        self.server.paths.append(self.path)
        if self.server.is_down():
            return None
        if self.server.refuses_tokens and "Authorization" in self.headers:
            self._answer(401, 0, {"X-Error-Message": "Invalid credentials in Authorization header"})
            return None
        if waits := self.server.busy[self.command]:
            wait = waits.pop(0)
            status, headers = (429, {"Retry-After": wait}) if isinstance(wait, str) else wait
            self._answer(status, 0, headers)
            return None
        repo, _, rest = self.path.removesuffix("?stored")[1:].partition("/resolve/")
        contents = self.server.files.get((repo, rest.partition("/")[2]))
        if self.server.status or contents is None:
            self._answer(self.server.status or 404, 0, {})
            return None
        return contents

    def _facts(self, contents):
        return {"ETag": f'"{hashlib.sha256(contents).hexdigest()}"', "X-Repo-Commit": "0" * 40}

    def _answer(self, status, length, headers):
        self.send_response(status)
        for name, value in {"Content-Length": str(length), **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def mock_hub(monkeypatch):
    """While it runs, every download goes to it, with no token and with short pauses."""
    with Hub(monkeypatch) as hub:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setattr(network, "RETRY_SECONDS", (0.01, 0.01))
        threading.Thread(target=hub.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
