"""Asks for an export's format, size, crop, quality and resolution, and then where it goes."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from PySide6.QtGui import QImage
from PySide6.QtWidgets import QFileDialog, QStackedWidget, QWidget

from calotype.request.request import MAX_RESULT_SIDE
from calotype_app.core.phrases import counted, size_text
from calotype_app.core.widgets import dialogs
from calotype_app.core.widgets.basics import Button, IconButton, Label, column, frame, row
from calotype_app.core.widgets.fields import (
    ChoiceBox,
    NumberBox,
    Segments,
    SliderField,
    SwitchBox,
    captioned,
)
from calotype_app.gallery.crop_view import CropView
from calotype_app.gallery.export import PER_INCH, turned_as
from calotype_app.session import Session

FORMATS = {".png": "PNG", ".jpg": "JPEG", ".webp": "WebP", ".tif": "TIFF"}
SIZINGS = {"long side": "Long side", "pixels": "Width × height", "print": "Print size"}
PAPERS = {
    (4.0, 6.0, "in"): "4 × 6 in, photo",
    (5.0, 7.0, "in"): "5 × 7 in, photo",
    (6.0, 9.0, "in"): "6 × 9 in, book",
    (8.0, 10.0, "in"): "8 × 10 in",
    (8.5, 11.0, "in"): "US Letter",
    (14.8, 21.0, "cm"): "A5",
    (21.0, 29.7, "cm"): "A4",
    (29.7, 42.0, "cm"): "A3",
}


class ExportDialog(dialogs.Dialog):
    """For the chosen pictures. It opens as it was left."""

    def __init__(self, parent: QWidget, session: Session, *, keep_settings: bool) -> None:
        view, files = session.viewer.view.value, session.picture_files
        super().__init__(parent, f"Export {counted(files.count(), 'picture')}")
        self._session, self._count, self._paths = session, files.count(), files.paths()
        image = view.image if view else QImage()
        self._size = image.width(), image.height()
        last = replace(session.exporter.options.value, keep_settings=keep_settings)
        width, height = turned_as(self._size, (last.print_width, last.print_height))
        self._options = replace(
            last, print_width=width, print_height=height, turns_paper=self._count > 1
        )

        edit = self._setter
        self.crop = CropView(image, edit("crop_at"))
        self.sizing = Segments("Size", edit("sizing"), SIZINGS.items())
        self._sizes = self._build_sizes()
        self.format = ChoiceBox(
            "Format", "JPEG has no transparency", edit("suffix"), FORMATS.items()
        )
        self.quality = SliderField(
            "Quality", "Higher is truer, and a larger file", edit("quality"), usual=(1, 100)
        )
        self.dpi = NumberBox("DPI", "For printing. 0 keeps it.", edit("dpi"), (0, 2400), 50)
        self.dpi.setSpecialValueText("As it is")
        hint = "As a job in the queue. The enlarged picture also joins the gallery."
        self.upscaler = SwitchBox("Enlarge with the upscaler", hint, edit("use_upscaler"))
        hint = "The prompt and all else that makes it again, and a camera's data, such as the place"
        self.keep_settings = SwitchBox("Keep the settings in the file", hint, edit("keep_settings"))
        self.outcome = Label(tone="muted", wrap=True)
        self.export = Button("Export…", self._export, "primary")
        self.export.setDefault(True)
        cancel = Button("Cancel", self.reject)
        cancel.setAutoDefault(False)
        fields = frame(
            column(
                *(self.sizing, self._sizes, captioned("DPI", self.dpi)),
                *(captioned("Format", self.format), self.quality, self.upscaler),
                *(self.keep_settings, None, self.outcome, row(None, cancel, self.export)),
            )
        )
        fields.setFixedWidth(340)
        self.setLayout(row(self.crop, fields, spacing=18, margins=(16, 16, 18, 16)))
        self._display()

    def _build_sizes(self) -> QStackedWidget:
        edit, sides = self._setter, (1, MAX_RESULT_SIDE)
        hint = "In pixels. 0 keeps the size."
        self.long_side = NumberBox("Long side", hint, edit("long_side"), (0, sides[1]), 256)
        self.long_side.setSpecialValueText("As it is")
        self.width_box = NumberBox("Width", "Width in pixels", edit("width"), sides, 10)
        self.height_box = NumberBox("Height", "Height in pixels", edit("height"), sides, 10)
        self.paper = ChoiceBox("Paper", "Usual sizes", self._choose_paper, PAPERS.items())
        self.paper.setPlaceholderText("Your own size")
        self.print_width, self.print_height = (
            NumberBox(f"Printed {side}", "", edit(f"print_{side}"), (0.1, 5000), 0.5)
            for side in ("width", "height")
        )
        self.unit = ChoiceBox("Unit", "", self._choose_unit, ((each, each) for each in PER_INCH))
        self.unit.setFixedWidth(66)
        swaps = [IconButton("swap", "Swap width and height", self._swap) for _ in range(2)]
        printed = captioned("Size", self.print_width, swaps[1], self.print_height, self.unit)
        hint = "Upright pictures get upright paper, and wide ones wide paper"
        self.turns = SwitchBox("Turn the paper with each picture", hint, edit("turns_paper"))
        self.turns.setHidden(self._count == 1)
        pages = QStackedWidget()
        for rows in (
            [captioned("Pixels", self.long_side)],
            [captioned("Pixels", self.width_box, swaps[0], self.height_box)],
            [captioned("Paper", self.paper), printed, self.turns],
        ):
            pages.addWidget(frame(column(*rows, None)))
        pages.setSizePolicy(pages.sizePolicy().Policy.Preferred, pages.sizePolicy().Policy.Fixed)
        return pages

    def _setter(self, name: str) -> Callable[[object], None]:
        return lambda value: self._edit(**{name: value})

    def _edit(self, **fields: Any) -> None:
        self._options = replace(self._options, **fields)
        self._display()

    def _choose_paper(self, paper: tuple[float, float, str]) -> None:
        width, height = turned_as(self._size, paper[:2])
        self._edit(print_width=width, print_height=height, unit=paper[2])

    def _choose_unit(self, unit: str) -> None:
        old = self._options
        factor = PER_INCH[unit] / PER_INCH.get(old.unit, 1)
        width, height = (round(side * factor, 6) for side in (old.print_width, old.print_height))
        self._edit(unit=unit, print_width=width, print_height=height)

    def _swap(self) -> None:
        old = self._options
        if old.sizing == "print":
            self._edit(
                print_width=old.print_height, print_height=old.print_width, turns_paper=False
            )
        else:
            self._edit(width=old.height, height=old.width)

    def _display(self) -> None:
        options = self._options
        self.crop.display(options)
        self.sizing.display(options.sizing)
        self._sizes.setCurrentIndex(max(self.sizing.chosen_place(), 0))
        self.format.display(options.suffix)
        self.quality.display(options.quality)
        self.quality.setEnabled(options.suffix in (".jpg", ".webp"))
        self.long_side.display(options.long_side)
        self.width_box.display(options.width)
        self.height_box.display(options.height)
        self.print_width.display(options.print_width)
        self.print_height.display(options.print_height)
        self.unit.display(options.unit)
        self.paper.display((*sorted((options.print_width, options.print_height)), options.unit))
        self.turns.setChecked(options.turns_paper)
        self.dpi.display(options.resolution)
        self.upscaler.setChecked(options.use_upscaler)
        self.keep_settings.setChecked(options.keep_settings)
        if all(self._size):
            self.upscaler.setEnabled(self._count > 1 or options.enlargement(self._size) > 1)
            fits = max(options.size_for(self._size)) <= max(MAX_RESULT_SIDE, *self._size)
            self.export.setEnabled(fits)
            limit = "" if fits else f". A side can have {MAX_RESULT_SIDE:,} at most."
            self.outcome.say(self._outcome() + limit, "muted" if fits else "danger")

    def _outcome(self) -> str:
        options = self._options
        size, dpi = options.size_for(self._size), options.resolution
        said = ["The one shown: " * (self._count > 1) + f"{size_text(size)} pixels"]
        if dpi and options.sizing != "print":
            said.append("{:.1f} × {:.1f} cm".format(*(x / dpi * PER_INCH["cm"] for x in size)))
        left, top, right, bottom = options.crop_for(self._size)
        kept = (right - left) * (bottom - top)
        if lost := round(100 - 100 * kept / self._size[0] / self._size[1]):
            said.append(f"{lost}% cropped")
        if (scale := options.enlargement(self._size)) > 1:
            said.append(f"enlarged {scale:.3g}×")
        return ", ".join(said)

    def _export(self) -> None:
        for box in self.findChildren(NumberBox):
            box.interpretText()
        if not self.export.isEnabled():
            return
        session, options = self._session, self._options
        folder = Path(session.preferences.value.export_folder or Path.home())
        if self._count == 1:
            (source,) = self._paths = list(self._paths)
            # Our file names quote the prompt, which is the very thing being left out.
            name = (source.stem if options.keep_settings else "picture") + options.suffix
            if not (target := self._choose_file(folder / name)):
                return
            session.exporter.export_as(source, target, options)
            folder = target.parent
        elif chosen := dialogs.choose_folder(self, "Export into a folder", folder):
            session.exporter.export_into(self._paths, folder := chosen, options)
        else:
            return
        session.exporter.options.set(replace(options, crop_at=0.5))
        session.preferences.update(export_folder=str(folder))
        self.accept()

    def _choose_file(self, suggestion: Path) -> Path | None:
        suffix = suggestion.suffix
        dialog = QFileDialog(self, "Export", str(suggestion), f"{FORMATS.get(suffix)} (*{suffix})")
        dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
        dialog.setDefaultSuffix(suffix)  # added by the dialog, which so still asks before replacing
        chosen = Path(dialog.selectedFiles()[0]) if dialog.exec() else None
        dialog.deleteLater()
        return chosen
