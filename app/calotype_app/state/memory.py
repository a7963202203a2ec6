"""The devices, and what the engine holds on the chosen one."""

from PySide6.QtCore import QTimer

from calotype import Engine
from calotype.reports import DeviceInfo, MemoryUse
from calotype.runtime import list_devices
from calotype_app.state.draft import Draft
from calotype_app.state.observable import Observable
from calotype_app.worker.lane import Lane

POLL_MS = 500


class Memory:
    def __init__(self, engine: Engine, draft: Draft, monitor: Lane, engine_lane: Lane) -> None:
        self.devices = Observable[tuple[DeviceInfo, ...]](())
        self.device = Observable[DeviceInfo | None](None)
        self.use = Observable(MemoryUse())
        self._engine, self._draft = engine, draft
        self._monitor, self._engine_lane = monitor, engine_lane
        self._choice: object = None
        self._poll = QTimer(interval=POLL_MS)
        self._poll.timeout.connect(self._measure)

    def start(self) -> None:
        self._draft.request.watch(lambda _: self._follow_choice())
        self._monitor.submit(lambda: tuple(list_devices()), self.devices.set)
        self._measure()
        self._poll.start()

    def unload(self) -> None:
        self._engine_lane.submit(self._engine.unload, lambda _: self._measure())

    def _follow_choice(self) -> None:
        request = self._draft.request.value
        if request.device != self._choice:
            self._choice = request.device
            self._monitor.submit(
                lambda: self._engine.device(request), self.device.set, key="device"
            )

    def _measure(self) -> None:
        self._monitor.submit(self._engine.memory, self.use.set, key="use")
