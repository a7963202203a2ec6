"""The devices, and what the engine holds on the chosen one."""

from PySide6.QtCore import QTimer

from calotype.events import DeviceInfo, MemoryUse
from calotype_app.core.services import Services
from calotype_app.core.watched import Watched
from calotype_app.core.worker import SerialWorker
from calotype_app.editor.draft import Draft

POLL_MS = 500


class MemoryMonitor:
    def __init__(self, services: Services, draft: Draft, monitor: SerialWorker) -> None:
        self.devices = Watched[tuple[DeviceInfo, ...]](())
        self.device = Watched[DeviceInfo | None](None)
        self.use = Watched(MemoryUse())
        self._engine, self._draft = services.engine, draft
        self._monitor, self._engine_worker = monitor, services.engine_worker
        self._choice: object = None
        self._poll = QTimer(interval=POLL_MS)
        self._poll.timeout.connect(self._measure)

    def start(self) -> None:
        self._measure()  # first, since opening a GPU can take seconds
        self._draft.request.watch(lambda _: self._follow_choice())
        self._monitor.submit(self._engine.devices, self.devices.set)
        self._poll.start()

    def unload(self) -> None:
        self._engine_worker.submit(self._engine.unload, lambda _: self._measure())

    def _follow_choice(self) -> None:
        request = self._draft.request.value
        if request.device != self._choice:
            self._choice = request.device
            self._monitor.submit(
                lambda: self._engine.device(request), self.device.set, key="device"
            )

    def _measure(self) -> None:
        self._monitor.submit(self._engine.memory, self.use.set, key="use")
