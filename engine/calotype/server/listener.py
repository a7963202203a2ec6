"""Starts and stops the web server."""

import socket
import threading
from collections.abc import Callable
from typing import Self

from calotype.errors import InputError
from calotype.request import Request
from calotype.server.guards import is_loopback
from calotype.server.queues import JobQueue

LOOPBACK = "127.0.0.1"
DEFAULT_PORT = 7860  # A1111's, which clients assume
_CLOSING_SECONDS = 2


class Server:
    """Listens from when it is made until it is closed. Port 0 takes any free one.

    `usual` gives the settings that a client leaves open: the model, the device and so on.
    """

    def __init__(
        self,
        queue: JobQueue,
        usual: Callable[[], Request],
        *,
        host: str = LOOPBACK,
        port: int = DEFAULT_PORT,
        key: str | None = None,
    ) -> None:
        if key is not None and not key.strip():
            raise InputError("The key is empty. Choose a long one that is hard to guess.")
        if key is None and not is_loopback(host):
            raise InputError(f"Other computers could reach {host!r}, so it needs a key.")
        import uvicorn

        from calotype.server.application import application
        from calotype.server.service import Service

        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._socket = socket.create_server((host, port), family=family)
        except (OSError, OverflowError) as error:
            raise InputError(
                f"Cannot listen on {host}, port {port}: {error}. Choose another."
            ) from None
        # Else each reply waits 40 ms for an acknowledgement. Connections inherit it.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port: int = self._socket.getsockname()[1]
        self.url = f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"
        self._service = Service(queue, usual)
        config = uvicorn.Config(
            application(self._service, host, key),
            log_config=None,
            access_log=False,
            proxy_headers=False,
            http="h11",
            ws="none",
            loop="asyncio",
            lifespan="off",
            timeout_graceful_shutdown=_CLOSING_SECONDS,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(
            target=self._server.run, args=([self._socket],), name="server", daemon=True
        )
        self._thread.start()

    def wait(self) -> None:
        """Until it is closed. Ctrl+C interrupts this on every system."""
        while self._thread.is_alive():
            self._thread.join(0.25)

    def close(self) -> None:
        """Cancels the jobs of its clients."""
        self._server.should_exit = True
        self._service.cancel_all()
        self._thread.join()
        self._socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
