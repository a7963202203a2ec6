"""Copies of pictures for use elsewhere, some of them by way of the upscaler and so of the queue."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from calotype import images
from calotype.images.pixels import Size, scaled
from calotype.request import OPTIONS
from calotype.system.files import stamp_of
from calotype_app.core import moves
from calotype_app.core.moves import Outcome
from calotype_app.core.services import Services
from calotype_app.core.settings import from_plain
from calotype_app.gallery.follow_ups import Finishing, source_of
from calotype_app.gallery.picture_files import named, report_errors
from calotype_app.queue.jobs import JobNotes, QueuedJob
from calotype_app.queue.runner import Runner

PRINT_DPI = 300
FINISHING_SECONDS = 600  # that exports may take once the window has closed
PER_INCH = {"in": 1.0, "cm": 2.54, "mm": 25.4}


def turned_as(size: Size, paper: tuple[float, float]) -> tuple[float, float]:
    """Upright or lying as the picture is, unless that is square."""
    is_across = (size[0] - size[1]) * (paper[0] - paper[1]) < 0
    return (paper[1], paper[0]) if is_across else paper


@dataclass(frozen=True)
class ExportOptions:
    suffix: str = ".png"
    sizing: str = "long side"  # or "pixels" or "print", which crop to their shape
    long_side: int = 0  # 0 keeps each picture's size
    width: int = 1920
    height: int = 1080
    print_width: float = 6.0
    print_height: float = 9.0
    unit: str = "in"
    turns_paper: bool = False  # to lie as each picture does
    crop_at: float = 0.5  # from the left or top, 0, to the right or bottom, 1
    use_upscaler: bool = True  # where that enlarges it
    quality: int = 92
    dpi: int = 0  # 0 keeps each picture's own
    keep_settings: bool = True  # and EXIF and XMP data

    @property
    def resolution(self) -> int:
        return self.dpi or (PRINT_DPI if self.sizing == "print" else 0)

    def size_for(self, size: Size) -> Size:
        if self.sizing == "pixels":
            return self.width, self.height
        if self.sizing == "print":
            dots = self.resolution / PER_INCH.get(self.unit, 1)
            paper = self.print_width, self.print_height
            width, height = turned_as(size, paper) if self.turns_paper else paper
            return max(round(width * dots), 1), max(round(height * dots), 1)
        return scaled(size, self.long_side / max(size)) if self.long_side else size

    def enlargement(self, size: Size) -> float:
        wanted = self.size_for(size)
        if self.sizing == "long side":
            return max(wanted) / max(size)
        return max(wanted[0] / size[0], wanted[1] / size[1])

    def crop_for(self, size: Size) -> tuple[int, int, int, int]:
        """The left, top, right and bottom of what is kept."""
        if self.sizing == "long side":
            return 0, 0, *size
        scale = self.enlargement(size)
        width, height = (max(round(side / scale), 1) for side in self.size_for(size))
        left, top = (
            round((size[0] - width) * self.crop_at),
            round((size[1] - height) * self.crop_at),
        )
        return left, top, left + width, top + height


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
    if options.use_upscaler and not enlarged and (scale := options.enlargement(photo.size)) > 1:
        return TooSmall(source, target, min(scale, OPTIONS["scale"].limits[1]))
    dpi = options.resolution
    traits = replace(photo.traits, dpi=(dpi, dpi)) if dpi else photo.traits
    if not options.keep_settings:
        traits = images.Traits(traits.profile, traits.dpi)
        _wipe_hidden_settings(photo)
    fields = images.all_fields(source) if options.keep_settings else {}
    left, top, right, bottom = options.crop_for(photo.size)
    photo = images.Photo(photo.values[top:bottom, left:right], traits).fitted(size)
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
        self.options = services.settings.plain("export", ExportOptions())
        self._messages, self._finishing = services.messages, finishing
        self._worker = services.new_worker("exporter")
        runner.saved.connect(self._export_enlarged)

    @property
    def busy(self) -> bool:
        return self._worker.busy

    def close(self) -> None:
        """Every export is written, or else waits in the queue."""
        self._worker.finish(FINISHING_SECONDS)
        self._finishing.close(FINISHING_SECONDS)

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
        def work(source: Path) -> Result:
            if not source.exists():  # it has been moved while it was enlarged
                source = source_of(enlarged) or source
            return export(source, _target(job.notes), options, enlarged)

        if "export" in job.notes:
            options = from_plain(ExportOptions, job.notes["export"])
            self._run([Path(str(job.request.image))], work, options)


def _notes(target: images.Target, options: ExportOptions) -> JobNotes:
    """What a queued export remembers: also which file, if any, the user agreed to replace."""
    agreed = stamp_of(target.path) if isinstance(target, images.Named) else None
    return {
        "title": f"Export {target.path.name}",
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
