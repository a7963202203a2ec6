"""The few dialogs that there are, and handing files to the rest of the desktop."""

import atexit
import sys
from collections.abc import Callable
from contextlib import suppress
from itertools import product
from pathlib import Path

from PySide6.QtCore import QMimeData, QPoint, QProcess, QRectF, QSize, Qt, QUrl
from PySide6.QtGui import QDesktopServices, QDrag, QImage, QPainter, QPixmap
from PySide6.QtWidgets import QApplication, QDialog, QFileDialog, QLineEdit, QPlainTextEdit, QWidget
from shiboken6.Shiboken import createdByPython

from calotype import images, library
from calotype_app.core.widgets.basics import Button, Label, column, row
from calotype_app.core.widgets.picture_view import PictureView

PICTURES = f"Pictures (*{' *'.join(images.SUFFIXES)})"
MODELS = f"Model files (*{' *'.join(library.MODEL_SUFFIXES)});;All files (*)"
TEXTS = "Text files (*.txt);;All files (*)"
DRAG_ICON_SIDE = 96
REPEATS = 3


def choose_file(parent: QWidget, title: str, kinds: str) -> Path | None:
    name = QFileDialog.getOpenFileName(parent, title, "", kinds)[0]
    return Path(name) if name else None


def choose_picture(parent: QWidget, title: str) -> Path | None:
    return choose_file(parent, title, PICTURES)


def choose_pictures(parent: QWidget, title: str) -> list[Path]:
    return [Path(name) for name in QFileDialog.getOpenFileNames(parent, title, "", PICTURES)[0]]


def choose_model_files(parent: QWidget, title: str) -> list[Path]:
    return [Path(name) for name in QFileDialog.getOpenFileNames(parent, title, "", MODELS)[0]]


def choose_folder(parent: QWidget, title: str, start: Path | None = None) -> Path | None:
    name = QFileDialog.getExistingDirectory(parent, title, str(start or Path.home()))
    return Path(name) if name else None


class Dialog(QDialog):
    """Deleted when it closes. `size` is kept within the window that it opens over."""

    def __init__(self, parent: QWidget, title: str, size: tuple[int, int] | None = None) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        if size:
            self.resize(QSize(*size).boundedTo(parent.window().size() - QSize(40, 40)))


def ask_name(parent: QWidget, title: str, hint: str, answered: Callable[[str], object]) -> None:
    dialog, name = Dialog(parent, title, (420, 100)), QLineEdit(maxLength=80)
    name.setAccessibleName("Name")
    save = Button("Save", dialog.accept, "primary")
    save.setEnabled(False)
    name.textChanged.connect(lambda text: save.setEnabled(bool(text.strip())))
    dialog.accepted.connect(lambda: answered(" ".join(name.text().split())))
    buttons = row(None, Button("Cancel", dialog.reject), save)
    dialog.setLayout(column(Label(hint, wrap=True), name, buttons, margins=(16, 12, 16, 16)))
    save.setDefault(True)
    dialog.open()


def show_text(parent: QWidget, title: str, text: str) -> None:
    view = QPlainTextEdit(text, readOnly=True)
    around(Dialog(parent, title, (680, 420)), view).open()


def show_picture(parent: QWidget, title: str, image: QImage) -> None:
    view = PictureView()
    view.display(image)
    around(Dialog(parent, title, (760, 680)), view).open()


class TiledView(PictureView):
    """Three times each way, so that every seam and corner shows."""

    def draw(self, painter: QPainter, area: QRectF) -> None:
        size = (area.size() / REPEATS).toSize()  # whole pixels, or seams of our own would show
        for across, down in product(range(REPEATS), repeat=2):
            corner = area.topLeft().toPoint() + QPoint(across * size.width(), down * size.height())
            self.draw_image(painter, QRectF(corner, size), self.image)


def show_tiled(parent: QWidget, image: QImage) -> None:
    view = TiledView()
    view.display(image, image.size() * REPEATS)
    around(Dialog(parent, "The picture, tiled", (900, 900)), view).open()


def around(dialog: Dialog, view: QWidget, *buttons: Button) -> Dialog:
    """Fills it with something to look at, above those buttons and Close."""
    view.setAccessibleName(dialog.windowTitle())
    below = row(*buttons, None, Button("Close", dialog.accept))
    layout = column(view, below, margins=(16, 12, 16, 16))
    layout.setStretch(0, 1)
    dialog.setLayout(layout)
    return dialog


def open_folder(folder: Path) -> None:
    with suppress(OSError):  # the desktop then says that it is not there
        folder.mkdir(parents=True, exist_ok=True)
    QDesktopServices.openUrl(QUrl.fromLocalFile(folder))


def show_in_folder(file: Path) -> None:
    if sys.platform == "win32":
        QProcess.startDetached("explorer", ["/select,", str(file)])
    elif sys.platform == "darwin":
        QProcess.startDetached("open", ["-R", str(file)])
    else:
        open_folder(file.parent)


def file_data(files: list[Path]) -> QMimeData:
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(file) for file in files])
    return data


def copy_picture(image: QImage | None, files: list[Path]) -> None:
    if not files:
        QApplication.clipboard().setImage(image or QImage())
        return
    data = file_data(files)
    if image:
        data.setImageData(image)
    QApplication.clipboard().setMimeData(data)
    atexit.unregister(_hand_over_clipboard)
    atexit.register(_hand_over_clipboard)


def _hand_over_clipboard() -> None:
    """Qt may free its data after Python has ended, and crashes if Python made them."""
    if QApplication.instance():
        clipboard = QApplication.clipboard()
        if (data := clipboard.mimeData()) and createdByPython(data):
            clipboard.setImage(clipboard.image())


def drag_files(source: QWidget, files: list[Path], picture: QImage | None) -> None:
    drag = QDrag(source)
    drag.setMimeData(file_data(files))
    if picture is not None:
        small = picture.scaled(DRAG_ICON_SIDE, DRAG_ICON_SIDE, Qt.AspectRatioMode.KeepAspectRatio)
        drag.setPixmap(QPixmap.fromImage(small))
    drag.exec(Qt.DropAction.CopyAction)
