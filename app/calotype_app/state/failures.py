"""What is offered when a job fails."""

from calotype import DeviceError, InputError
from calotype_app.state.draft import Draft
from calotype_app.state.messages import Action, Messages
from calotype_app.state.queue import Job, Queue
from calotype_app.state.runner import Runner


class Failures:
    def __init__(self, runner: Runner, queue: Queue, draft: Draft, messages: Messages) -> None:
        self._runner, self._queue, self._draft, self._messages = runner, queue, draft, messages
        self._shown = -1  # the id of the job that the error is about
        runner.failed.connect(self._report)
        queue.jobs.changed.connect(self._withdraw_if_mended)

    def _report(self, job: Job, error: BaseException) -> None:
        if isinstance(error, DeviceError) and job.request.device != "cpu":
            action = Action(
                "Try on the CPU", lambda: self._runner.retry(job.id, device="cpu", kernels="auto")
            )
        elif isinstance(error, InputError):
            action = Action("Edit the job", lambda: self._edit(job))
        else:
            action = Action("Try again", lambda: self._runner.retry(job.id))
        self._shown = job.id
        self._messages.fail(error, action, topic=self)

    def _edit(self, job: Job) -> None:
        self._draft.restore(job.request)
        self._queue.remove([job.id])

    def _withdraw_if_mended(self) -> None:
        job = self._queue.find(self._shown)
        if job is None or not job.failure:
            self._messages.withdraw(self)
