"""Copies of pictures for use elsewhere, some of them by way of the upscaler and so of the queue."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from calotype import images
from calotype.system.files import stamp_of
from calotype_app.core import moves
from calotype_app.core.moves import Outcome
from calotype_app.core.services import Services
from calotype_app.core.settings import from_plain
from calotype_app.gallery.follow_ups import Finishing
from calotype_app.gallery.picture_files import named, report_errors
from calotype_app.queue.jobs import JobNotes, QueuedJob
from calotype_app.queue.runner import Runner

Size = tuple[int, int]


@dataclass(frozen=True)
class ExportOptions:
    suffix: str = ".png"
    long_side: int = 0  # 0 keeps each picture's size
    use_upscaler: bool = True  # where that enlarges it
    quality: int = 92
    dpi: int = 0  # 0 keeps each picture's own
    keep_settings: bool = True  # and EXIF and XMP data

    def size_for(self, size: Size) -> Size:
        scale = self.long_side / max(size) if self.long_side else 1
        return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


@dataclass(frozen=True)
class TooSmall:
    """It has to go through the upscaler first."""

    source: Path
    target: images.Target
    scale: float


def export(
    source: Path, target: images.Target, options: ExportOptions, enlarged: Path | None = None
) -> images.Written | TooSmall:
    """The settings always come from `source`, and the pixels from `enlarged` if it is given."""
    inputs = [source, enlarged or source]
    if isinstance(target, images.Named):
        target.check(inputs)
    photo, notices = images.load_photo_with_notices(enlarged or source)
    size = options.size_for(photo.size)
    images.format_of(target.path.suffix, size)
    if options.use_upscaler and not enlarged and max(size) > max(photo.size):
        return TooSmall(source, target, max(size) / max(photo.size))
    traits = replace(photo.traits, dpi=(options.dpi,) * 2) if options.dpi else photo.traits
    if not options.keep_settings:
        traits = replace(traits, exif=b"", xmp=b"")
        _wipe_hidden_settings(photo)
    fields = images.all_fields(source) if options.keep_settings else {}
    photo = images.Photo(photo.values, traits).fitted(size)
    written = images.save_picture(photo, target, fields, inputs=inputs, quality=options.quality)
    return replace(written, notices=notices + written.notices)


def _wipe_hidden_settings(photo: images.Photo) -> None:
    """NovelAI, and an extension of A1111, also spell them in the lowest bits, down the columns."""
    if photo.values.dtype != np.uint8:
        return
    for layers in (photo.values[..., :3], photo.values[..., 3:]):
        bits = layers[:64, :64].swapaxes(0, 1).ravel()[:64] & 1
        if np.packbits(bits).tobytes() == b"stealth_":
            layers[...] = layers & 254 | layers >> 7  # so that 0 and 255 stay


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
            lambda: moves.for_each(sources, work), lambda outcome: self._done(outcome, options)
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

    def _export_enlarged(self, job: QueuedJob, enlarged: Path) -> None:
        if "export" in job.notes:
            options = from_plain(ExportOptions, job.notes["export"])
            self._run(
                [Path(str(job.request.image))],
                lambda source: export(source, _target(job.notes), options, enlarged),
                options,
            )


def _notes(target: images.Target, options: ExportOptions) -> JobNotes:
    """What a queued export remembers: also which file, if any, the user agreed to replace."""
    agreed = stamp_of(target.path) if isinstance(target, images.Named) else None
    return {
        "export": asdict(options),
        "target": str(target.path),
        "series": isinstance(target, images.Series),
        "replaces": agreed and list(agreed.lasting),
    }


def _target(notes: JobNotes) -> images.Target:
    """A file that has taken the name while the job waited is not replaced."""
    path = Path(notes["target"])
    if (there := stamp_of(path)) and list(there.lasting) == notes.get("replaces"):
        return images.Named(path)
    return images.Series(path) if notes.get("series") else images.Free(path)
