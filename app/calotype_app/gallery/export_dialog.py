"""Asks for an export's format, size, quality and resolution, and then where it goes."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QFileDialog, QWidget

from calotype.request.request import MAX_RESULT_SIDE
from calotype_app.core.phrases import counted
from calotype_app.core.widgets import dialogs
from calotype_app.core.widgets.basics import Button, Label, column, row
from calotype_app.core.widgets.fields import ChoiceBox, NumberBox, SliderField, SwitchBox, captioned
from calotype_app.session import Session

FORMATS = {".png": "PNG", ".jpg": "JPEG", ".webp": "WebP", ".tif": "TIFF"}
CENTIMETRES_AN_INCH = 2.54


class ExportDialog(QDialog):
    """For the chosen pictures. It opens as it was last left."""

    def __init__(self, parent: QWidget, session: Session, *, keep_settings: bool) -> None:
        super().__init__(parent)
        self._session, view = session, session.viewer.view.value
        self._count, self._paths = session.picture_files.count(), session.picture_files.paths()
        self._size = (view.image.width(), view.image.height()) if view else (0, 0)
        self._options = replace(session.exporter.options.value, keep_settings=keep_settings)
        self.setWindowTitle(f"Export {counted(self._count, 'picture')}")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)

        edit = self._setter
        self.format = ChoiceBox(
            "Format", "JPEG has no transparency", edit("suffix"), FORMATS.items()
        )
        self.quality = SliderField(
            "Quality", "Higher is truer, and a larger file", edit("quality"), usual=(1, 100)
        )
        self.long_side = NumberBox(
            "Long side",
            "In pixels. 0 keeps the size.",
            edit("long_side"),
            (0, MAX_RESULT_SIDE),
            256,
        )
        self.long_side.setSpecialValueText("As it is")
        self.dpi = NumberBox("DPI", "For printing. 0 keeps it.", edit("dpi"), (0, 2400), 50)
        self.dpi.setSpecialValueText("As it is")
        hint = "As a job in the queue. The enlarged picture also joins the gallery."
        self.upscaler = SwitchBox("Enlarge with the upscaler", hint, edit("use_upscaler"))
        hint = "The prompt and all else that makes it again, and a camera's data, such as the place"
        self.keep_settings = SwitchBox("Keep the settings in the file", hint, edit("keep_settings"))
        self.outcome = Label(tone="muted")
        self.export = Button("Export…", self._export, "primary")
        self.export.setDefault(True)
        cancel = Button("Cancel", self.reject)
        cancel.setAutoDefault(False)
        self.setLayout(
            column(
                captioned("Format", self.format),
                self.quality,
                captioned("Long side", self.long_side),
                captioned("DPI", self.dpi),
                self.upscaler,
                self.keep_settings,
                self.outcome,
                row(None, cancel, self.export),
                spacing=10,
                margins=(18, 16, 18, 16),
            )
        )
        self.setMinimumWidth(360)
        self._display()

    def _setter(self, name: str) -> Callable[[object], None]:
        def edit(value: object) -> None:
            self._options = replace(self._options, **{name: value})  # type: ignore[arg-type]
            self._display()

        return edit

    def _display(self) -> None:
        options = self._options
        self.format.display(options.suffix)
        self.quality.display(options.quality)
        self.quality.setEnabled(options.suffix in (".jpg", ".webp"))
        self.long_side.display(options.long_side)
        self.dpi.display(options.dpi)
        self.upscaler.setChecked(options.use_upscaler)
        smallest = max(self._size) if self._count == 1 else 0
        self.upscaler.setEnabled(options.long_side > smallest)
        self.keep_settings.setChecked(options.keep_settings)
        self.outcome.setText(self._outcome() if all(self._size) else "")

    def _outcome(self) -> str:
        size, dpi = self._options.size_for(self._size), self._options.dpi
        text = "{}{} × {} pixels".format("The one shown: " if self._count > 1 else "", *size)
        if not dpi:
            return text
        return text + ", {:.1f} × {:.1f} cm".format(*(x / dpi * CENTIMETRES_AN_INCH for x in size))

    def _export(self) -> None:
        for box in (self.long_side, self.dpi, self.quality.box):
            box.interpretText()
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
        session.exporter.options.set(options)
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
