"""Exporting pictures, some of them by way of the upscaler and so of the queue."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from calotype import images
from calotype.system.files import stamp_of
from calotype_app.state.finishing import Finishing
from calotype_app.state.picture_files import named, report_errors
from calotype_app.state.preferences import from_plain
from calotype_app.state.queue import Job
from calotype_app.state.runner import Runner
from calotype_app.state.services import Services
from calotype_app.worker import moving
from calotype_app.worker.exporting import ExportOptions, TooSmall, export
from calotype_app.worker.moving import Outcome

Result = images.Written | TooSmall


class Exporter:
    def __init__(self, services: Services, runner: Runner, finishing: Finishing) -> None:
        self.options = services.settings.remembered(
            "export", ExportOptions(), lambda data: from_plain(ExportOptions, data), asdict
        )
        self._messages, self._finishing = services.messages, finishing
        self._worker = services.new_worker("exporter")
        runner.saved.connect(self._export_enlarged)

    def export_as(self, source: Path, target: Path, options: ExportOptions) -> None:
        self._run([source], lambda path: export(path, images.Named(target), options), options)

    def export_into(self, sources: Iterable[Path], folder: Path, options: ExportOptions) -> None:
        """Under their own names, or others where those are taken."""

        def work(source: Path) -> Result:
            if options.keep_settings:
                return export(source, images.Free(folder / (source.stem + options.suffix)), options)
            # Our file names quote the prompt, which is the very thing being left out.
            return export(source, images.Series(folder / f"picture{options.suffix}"), options)

        self._run(sources, work, options)

    def _run(
        self, sources: Iterable[Path], work: Callable[[Path], Result], options: ExportOptions
    ) -> None:
        self._worker.submit(
            lambda: moving.for_each(sources, work), lambda outcome: self._done(outcome, options)
        )

    def _done(self, outcome: Outcome[Result], options: ExportOptions) -> None:
        if exported := [each for each in outcome.done if isinstance(each, images.Written)]:
            first = exported[0].path
            text = f"Exported {named(exported, first)} to {first.parent}."
            if notices := dict.fromkeys(notice for each in exported for notice in each.notices):
                self._messages.tell(" ".join([text, *notices]))
            else:
                self._messages.confirm(text)
        if small := [each for each in outcome.done if isinstance(each, TooSmall)]:
            self._finishing.upscale_for(
                (each.source, each.scale, _notes(each.target, options)) for each in small
            )
        report_errors(outcome, self._messages)

    def _export_enlarged(self, job: Job, enlarged: Path) -> None:
        if "export" in job.notes:
            options = from_plain(ExportOptions, job.notes["export"])
            self._run(
                [Path(str(job.request.image))],
                lambda source: export(source, _target(job.notes), options, enlarged),
                options,
            )


def _notes(target: images.Target, options: ExportOptions) -> dict[str, Any]:
    """What a queued export remembers: also which file, if any, the user agreed to replace."""
    agreed = stamp_of(target.path) if isinstance(target, images.Named) else None
    return {
        "export": asdict(options),
        "target": str(target.path),
        "series": isinstance(target, images.Series),
        "replaces": agreed and list(agreed.lasting),
    }


def _target(notes: Mapping[str, Any]) -> images.Target:
    """A file that has taken the name while the job waited is not replaced."""
    path = Path(notes["target"])
    if (there := stamp_of(path)) and list(there.lasting) == notes.get("replaces"):
        return images.Named(path)
    return images.Series(path) if notes.get("series") else images.Free(path)
