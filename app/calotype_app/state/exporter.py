"""Exporting pictures, some of them by way of the upscaler and so of the queue."""

from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path

from calotype_app.state.finishing import Finishing
from calotype_app.state.picture_files import named, report_errors
from calotype_app.state.preferences import from_plain
from calotype_app.state.queue import Job
from calotype_app.state.runner import Runner
from calotype_app.state.services import Services
from calotype_app.worker import moving
from calotype_app.worker.exporting import Exported, ExportOptions, TooSmall, export
from calotype_app.worker.moving import Outcome

Result = Exported | TooSmall


class Exporter:
    def __init__(self, services: Services, runner: Runner, finishing: Finishing) -> None:
        self.options = services.settings.remembered(
            "export", ExportOptions(), lambda data: from_plain(ExportOptions, data), asdict
        )
        self._messages, self._finishing = services.messages, finishing
        self._worker = services.new_worker("exporter")
        runner.saved.connect(self._export_enlarged)

    def export_as(self, source: Path, target: Path, options: ExportOptions) -> None:
        self._run([source], lambda path: export(path, target, options), options)

    def export_into(self, sources: Iterable[Path], folder: Path, options: ExportOptions) -> None:
        """Under their own names, or others where those are taken."""
        promised: set[Path] = set()  # to pictures that go through the upscaler first

        def work(source: Path) -> Result:
            # Our file names quote the prompt, which is the very thing being left out.
            stem = source.stem if options.keep_settings else f"picture-{len(promised) + 1}"
            target = moving.free_name(folder / f"{stem}{options.suffix}", promised)
            promised.add(target)
            return export(source, target, options)

        self._run(sources, work, options)

    def _run(
        self, sources: Iterable[Path], work: Callable[[Path], Result], options: ExportOptions
    ) -> None:
        self._worker.submit(
            lambda: moving.for_each(sources, work), lambda outcome: self._done(outcome, options)
        )

    def _done(self, outcome: Outcome[Result], options: ExportOptions) -> None:
        if exported := [each for each in outcome.done if isinstance(each, Exported)]:
            first = exported[0].target
            text = f"Exported {named(exported, first)} to {first.parent}."
            if all(each.is_new for each in exported):
                self._messages.offer_undo(text, lambda: self._undo(exported))
            else:
                self._messages.confirm(text)
        if small := [each for each in outcome.done if isinstance(each, TooSmall)]:
            self._finishing.upscale_for(
                (each.source, each.scale, {"export": asdict(options), "target": str(each.target)})
                for each in small
            )
        report_errors(outcome, self._messages)

    def _undo(self, exported: list[Exported]) -> None:
        self._worker.submit(
            lambda: moving.for_each(exported, lambda each: moving.trash(each.target)),
            lambda outcome: report_errors(outcome, self._messages),
        )

    def _export_enlarged(self, job: Job, enlarged: Path) -> None:
        if "export" in job.notes:
            options, target = from_plain(ExportOptions, job.notes["export"]), job.notes["target"]
            self._run(
                [Path(str(job.request.image))],
                lambda source: export(source, Path(target), options, enlarged),
                options,
            )
