"""What happens to the queue that the last run left."""

from calotype import errors
from calotype_app.state.messages import Action, in_window_terms
from calotype_app.state.queue import Queue
from calotype_app.state.runner import Runner
from calotype_app.state.services import Services

MAX_DEATHS = 4  # the engine gives up one GPU path after another, down to the CPU


class Recovery:
    """After a close, the jobs wait for a click: the user may have wanted to be rid of them.

    After a death they go on by themselves, unless that brought the process down again.
    """

    def __init__(self, services: Services, queue: Queue, runner: Runner) -> None:
        self._services, self._queue, self._runner = services, queue, runner
        #: What the next start finds if the process dies now: deaths with no picture between them.
        self._deaths = services.settings.remembered("deaths", 0, int, int)
        self._deaths_so_far = self._deaths.value
        self.retry_gpu = Action("Try the GPU again", self._retry_gpu)
        runner.working.changed.connect(self._record)
        runner.saved.connect(self._survived)

    def start(self) -> None:
        self._queue.load(self._loaded)

    def close(self) -> None:
        self._deaths.set(0)

    def _loaded(self, waiting: int) -> None:
        services = self._services
        if waiting:
            services.page.set("studio")
        services.engine_worker.submit(
            services.engine.gpu_troubles, lambda troubles: self._explain(waiting, troubles)
        )

    def _explain(self, waiting: int, troubles: list[str]) -> None:
        deaths, action = self._deaths_so_far, None
        is_avoided = any(
            errors.Message(each).remedy is errors.Remedy.RETRY_GPU for each in troubles
        )
        said = list(map(in_window_terms, troubles))
        if deaths and not troubles:
            said.append("Calotype ended unexpectedly during a job.")
        if waiting and (deaths == 1 or (is_avoided and 0 < deaths < MAX_DEATHS)):
            said.append("The queue goes on from where it was.")
            self._queue.paused.set(False)
        elif waiting and self._queue.paused.value:
            jobs = "A job was" if waiting == 1 else f"{waiting:,} jobs were"
            again = "That has happened before, so the queue is paused: its first job may be why."
            said.append(again if deaths else f"{jobs} unfinished when Calotype last closed.")
            action = self._queue.resume
        if waiting and self._queue.differences:
            said += ["A waiting job may differ.", *self._queue.differences]
        if action:
            self._services.messages.tell(" ".join(said), action, topic=self._queue)
        elif said:
            self._services.messages.tell(" ".join(said), self.retry_gpu if is_avoided else None)
        if not waiting:
            self._survived()

    def _retry_gpu(self) -> None:
        services = self._services
        services.engine_worker.submit(
            services.engine.try_gpus_again,
            lambda _: services.messages.confirm("The next job tries the GPU again."),
        )

    def _survived(self) -> None:
        if self._deaths_so_far:
            self._deaths_so_far = 0
            self._record()

    def _record(self) -> None:
        self._deaths.set(self._deaths_so_far + 1 if self._runner.working.value else 0)
        self._services.settings.save()
