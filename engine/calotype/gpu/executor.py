"""Runs stage plans on one GPU."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from weakref import WeakKeyDictionary

from calotype.compiler.executor import Arrays, Stop
from calotype.compiler.layout import Layout, Target
from calotype.compiler.ledger import Ledger
from calotype.compiler.planner import StagePlan
from calotype.compiler.schedule import Schedule
from calotype.compiler.shards import Shard
from calotype.compiler.sharing import ALIGNMENT
from calotype.errors import DeviceError
from calotype.gpu.adapters import dawn_extras
from calotype.gpu.device import Device
from calotype.gpu.dispatches import scratch_for
from calotype.gpu.program import Launches, Program, control_bytes, launches_by_step
from calotype.gpu.stream import Stream
from calotype.gpu.tiles import Tuning
from calotype.gpu.weights import WeightStore


class GpuExecutor:
    def __init__(self, device: Device, tuning: Tuning, max_buffer: int | None = None) -> None:
        self.device, self.tuning = device, tuning
        limit = min(device.max_buffer, max_buffer or device.max_buffer)
        self.target = Target(
            half=True,
            max_buffer=limit,
            holds_weights=True,
            eight_bit_pays=tuning.eight_bit_pays,
            scratch_for=lambda step: scratch_for(step, tuning, limit - 2 * ALIGNMENT),
            control_bytes=lambda schedule: control_bytes(self.launches(schedule)),
        )
        self.ledger = Ledger()
        self.programs: dict[Layout, Program] = {}
        self.stream = Stream(device, self.ledger, 0)
        self._weights = WeightStore(device, self.ledger)
        self._launches: WeakKeyDictionary[Schedule, Launches] = WeakKeyDictionary()

    def launches(self, schedule: Schedule) -> Launches:
        """Kept, since every job enters each of its stages anew."""
        if schedule not in self._launches:
            self._launches[schedule] = launches_by_step(schedule, self.tuning)
        return self._launches[schedule]

    @property
    def resident(self) -> Collection[Shard]:
        return self._weights.shards.keys()

    def enter(self, stage: StagePlan, evict: Collection[Shard], stop: Stop) -> None:
        self._leave(evict)
        self.stream = Stream(self.device, self.ledger, stage.transfer_piece)
        with self._working(stop):
            self.stream.allocate()
            for layout in stage.layouts:
                planned = self.launches(layout.schedule)
                program = Program(layout, planned, self.stream, self._weights, self.ledger)
                self.programs[layout] = program
                program.compile()
            for shard in stage.shards:
                self._weights.load(shard, self.stream)
            regions = self._weights.regions(stage.shards)
            for program in self.programs.values():
                program.bind(regions)

    def run(self, layout: Layout, inputs: Arrays, results: Arrays, stop: Stop) -> None:
        with self._working(stop):
            self.programs[layout].run(inputs, results)

    def start_job(self) -> None:
        for program in self.programs.values():
            program.start_job()

    def unload(self, evict: Collection[Shard]) -> None:
        self._leave(evict)
        self._weights.unpin()
        if self.device.maps_host_memory and not self.device.lost:
            # Dawn gives memory back only once it has seen the queue idle.
            with suppress(DeviceError), self.device.faults():
                self.device.handle.queue.submit([])
                self.device.handle.queue.on_submitted_work_done_sync()
                dawn_extras().process_events()

    def close(self) -> None:
        self.unload(list(self.resident))

    def _leave(self, evict: Collection[Shard]) -> None:
        while self.programs:
            self.programs.popitem()[1].free()
        self.stream.close()
        self._weights.evict(evict)

    @contextmanager
    def _working(self, stop: Stop) -> Iterator[None]:
        self.stream.stop = stop
        try:
            with self.device.faults():
                yield
        except BaseException:
            with suppress(DeviceError), self.device.faults():
                self.stream.abandon()
            raise
