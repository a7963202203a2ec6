"""The picture that stands for a model or a LoRA."""

from pathlib import Path

from PySide6.QtCore import QRect
from PySide6.QtGui import QPainter, QPaintEvent
from PySide6.QtWidgets import QWidget

from calotype import demo
from calotype.library import display_name
from calotype.system.files import asset
from calotype_app.core.widgets.tiles import paint_monogram, paint_tile
from calotype_app.session import Session

PREVIEW_SIDE = 160


def preview_of(session: Session, file: Path) -> Path | None:
    """The picture beside the file, or else the newest that was made with it."""
    entry = session.editor.library.entry(file)
    beside = entry.preview if entry else None
    found = beside or session.gallery.latest_with(entry.name if entry else file.stem)
    is_built_in = file in (demo.model_path(), *demo.lora_paths())
    return found or (asset("samples", f"{file.stem}.jpg") if is_built_in else None)


def paint_file(painter: QPainter, area: QRect, session: Session, file: Path, radius: int) -> None:
    """Paint again when `session.editor.previews` has made another."""
    side = round(PREVIEW_SIDE * painter.device().devicePixelRatioF())
    preview = preview_of(session, file)
    image = session.editor.previews.get(preview, side) if preview else None
    if image and not image.isNull():
        paint_tile(painter, area, image, radius)
    else:
        paint_monogram(painter, area, display_name(file), radius)


class FileTile(QWidget):
    def __init__(self, session: Session, file: Path, side: int) -> None:
        super().__init__()
        self._session, self._file = session, file
        self.setFixedSize(side, side)
        session.editor.previews.made.connect(self.update)
        session.gallery.found.changed.connect(self.update)

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setOpacity(1 if self.isEnabled() else 0.35)
            paint_file(painter, self.rect(), self._session, self._file, 6)
