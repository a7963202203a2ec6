"""Runs stage plans on one GPU."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress

from calotype.compiler.executor import Arrays, Ledger, Stop, check
from calotype.compiler.layout import MemoryLayout, Target
from calotype.compiler.placement import ALIGNMENT
from calotype.compiler.planner import StagePlan
from calotype.compiler.shards import Shard
from calotype.errors import DeviceError
from calotype.gpu.adapters import dawn_extras
from calotype.gpu.device import Device
from calotype.gpu.dispatches import scratch_for
from calotype.gpu.launches import Launch, LaunchPlanner
from calotype.gpu.program import Program, Results, program_bytes
from calotype.gpu.rotation import widest_row
from calotype.gpu.stream import Stream
from calotype.gpu.tiles import Tuning
from calotype.gpu.weights import WeightStore

_BINDINGS_TO_PREFETCH = 10  # a matmul's own, and the two ends of a copy


class GpuExecutor:
    def __init__(self, device: Device, tuning: Tuning, max_buffer: int | None = None) -> None:
        self.device, self.tuning = device, tuning
        limit = min(device.max_buffer, max_buffer or device.max_buffer)
        widest = widest_row(device.most_threads, device.workgroup_bytes)
        self.launches = launches = LaunchPlanner(tuning)
        self.target = Target(
            half=True,
            max_buffer=limit,
            holds_weights=True,
            eight_bit_pays=lambda rows, columns, depth: (
                depth <= widest and tuning.eight_bit_pays(rows, columns, depth)
            ),
            scratch_for=lambda step: scratch_for(step, tuning, limit - 2 * ALIGNMENT),
            control_bytes=lambda schedule: program_bytes(launches.count(schedule)),
            sums_in_half=tuning.half_sums_pay,
            scores_in_half=tuning.half_scores_pay,
            keeps_weights=not device.maps_storage,
            gates_matmuls=tuning.prefers_matrices,
            prefetches_weights=(
                device.maps_host_memory
                and not device.maps_storage
                and device.most_storage_bindings >= _BINDINGS_TO_PREFETCH
            ),
        )
        self.ledger = Ledger()
        self.programs: dict[MemoryLayout, Program] = {}
        self.stream = Stream(device, self.ledger)
        self._weights = WeightStore(device, self.ledger)
        self.lasting: Collection[MemoryLayout] = ()
        self._shared_piece = 0
        self._ahead: list[MemoryLayout] = []  # whose kernels have not been asked for
        self._chunks: set[Shard] = set()

    @property
    def resident(self) -> Collection[Shard]:
        return self._weights.shards.keys()

    def expect(self, plans: Collection[StagePlan], lasting: Collection[MemoryLayout]) -> None:
        """A job's plans, and the layouts among them whose programs may outlive their stage."""
        self.lasting = lasting
        self._shared_piece = max(plan.transfer_piece for plan in plans) if lasting else 0
        self._ahead = [layout for plan in plans for layout in plan.layouts]
        chunks = {chunk.shard for layout in self._ahead for chunk in layout.chunks}
        if self._chunks - chunks:
            self._weights.unpin()
        self._chunks = chunks

    def catch_up(self, earlier: Collection[StagePlan], stop: Stop) -> None:
        """Gets lasting stages ready that were skipped, as text is when its result is remembered.

        The forecast counts them, and the next job may need them. No weights are loaded for this.
        """
        for stage in earlier if self.lasting else ():
            is_ready = all(layout in self.programs for layout in stage.layouts)
            if not is_ready and all(shard in self.resident for shard in stage.shards):
                self.enter(stage, (), stop)

    def enter(self, stage: StagePlan, evict: Collection[Shard], stop: Stop) -> None:
        self._free_programs(self.programs.keys() - (() if evict else self.lasting))
        self._weights.evict(evict)
        self.start_job()  # a picture must not depend on which programs were kept
        missing = [layout for layout in stage.layouts if layout not in self.programs]
        try:
            with self._working(stop):
                self._prepare(stage, missing)
        except BaseException:
            self._free_programs(self.programs.keys() & missing)
            raise

    def _prepare(self, stage: StagePlan, layouts: list[MemoryLayout]) -> None:
        self.stream.allocate(self._shared_piece or stage.transfer_piece)
        for layout in layouts:
            planned = self.launches.of(layout.schedule)
            program = Program(layout, planned, self.stream, self._weights, self.ledger)
            self.programs[layout] = program
            self._compile(program.launches)
        self._compile_ahead()
        for shard in stage.shards:
            self._weights.load(shard, self.stream)
        regions = self._weights.regions(stage.shards) if layouts else {}
        for layout in layouts:
            self.programs[layout].bind(regions)

    def _compile_ahead(self) -> None:
        """So that the kernels of a job's later stages compile while this one loads and runs."""
        while self._ahead:
            layout = self._ahead.pop(0)
            if layout not in self.programs and not layout.chunks:  # prefetching has other kernels
                planned = self.launches.known.get(layout.schedule, {})
                self._compile(launch for some in planned.values() for launch in some)

    def _compile(self, launches: Iterable[Launch]) -> None:
        for launch in launches:
            check(self.stream.stop)
            self.device.request(launch.dispatch)

    def run(self, layout: MemoryLayout, inputs: Arrays, results: Results, stop: Stop) -> None:
        with self._working(stop):
            self.programs[layout].run(inputs, results)

    def start_job(self) -> None:
        for program in self.programs.values():
            program.start_job()

    def unload(self, evict: Collection[Shard]) -> None:
        self._free_programs(set(self.programs))
        self.evict(evict)

    def evict(self, shards: Collection[Shard]) -> None:
        """Weights that no lasting program reads. All other programs go with them."""
        self._free_programs(self.programs.keys() - self.lasting)
        if not self.programs:
            self.stream.close()
        self._weights.evict(shards)
        self._weights.unpin()
        if self.device.on_dawn and not self.device.lost:
            # Dawn gives memory back only once it has seen the queue idle.
            with suppress(DeviceError), self.device.faults():
                self.device.handle.queue.submit([])
                self.device.wait(self.device.handle.queue.on_submitted_work_done_async())
                dawn_extras().process_events()
                dawn_extras().reduce_memory_usage(self.device.handle)

    def close(self) -> None:
        self.unload(list(self.resident))

    def _free_programs(self, layouts: set[MemoryLayout]) -> None:
        for layout in layouts:
            self.programs.pop(layout).free()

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
