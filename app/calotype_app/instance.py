"""One window for each user, since two would work through the same queue.

A second start hands its files to the first over a local socket that only this user may open.
"""

import json
import time
import uuid
from contextlib import suppress
from pathlib import Path

from PySide6.QtCore import QLockFile, QObject, Signal
from PySide6.QtNetwork import QLocalServer, QLocalSocket

from calotype.system.files import data_folder, write_whole

PATIENCE_SECONDS = 10  # for a window that is still starting
MAX_MESSAGE_BYTES = 2**20


class Instance(QObject):
    asked_to_open = Signal(object)  # a list of Paths, which may be empty

    def __init__(self) -> None:
        super().__init__()
        self._lock = QLockFile(str(data_folder() / "window.lock"))
        self._lock.setStaleLockTime(0)
        self._address = data_folder() / "window.address"
        self._server = QLocalServer(self)
        self._server.setSocketOptions(QLocalServer.SocketOption.UserAccessOption)
        self._server.newConnection.connect(self._accept)

    def claim(self) -> bool:
        """False if another window is open."""
        with suppress(OSError):  # the first thing to be saved there will say what is wrong
            self._address.parent.mkdir(parents=True, exist_ok=True)
        if not self._lock.tryLock(0) and self._lock.error() == QLockFile.LockError.LockFailedError:
            return False
        name = f"calotype-{uuid.uuid4().hex}"  # which nobody else can guess and take first
        if self._server.listen(name):
            with suppress(OSError):
                write_whole(self._address, self._server.fullServerName().encode())
        return True

    def release(self) -> None:
        self._server.close()
        self._lock.unlock()

    def hand_over(self, files: list[Path]) -> bool:
        """Whether the open window has taken them."""
        socket, deadline = QLocalSocket(), time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            with suppress(OSError):
                socket.connectToServer(self._address.read_text(encoding="utf-8"))
                if socket.waitForConnected(1000):
                    socket.write(json.dumps([str(file.absolute()) for file in files]).encode())
                    socket.write(b"\n")
                    return socket.waitForReadyRead(PATIENCE_SECONDS * 1000)
            time.sleep(0.1)
        return False

    def _accept(self) -> None:
        socket = self._server.nextPendingConnection()
        socket.disconnected.connect(socket.deleteLater)
        socket.readyRead.connect(lambda: self._read(socket))

    def _read(self, socket: QLocalSocket) -> None:
        if socket.bytesAvailable() > MAX_MESSAGE_BYTES:
            socket.abort()
        elif socket.canReadLine():
            with suppress(ValueError, TypeError):
                files = [Path(name) for name in json.loads(bytes(socket.readLine().data()))]
                socket.write(b"taken\n")
                self.asked_to_open.emit(files)
            socket.disconnectFromServer()
