"""The few dialogs that there are."""

from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QDialog, QFileDialog, QLineEdit, QPlainTextEdit, QWidget

from calotype import images
from calotype_app.widgets.basics import Button, Label, column, row
from calotype_app.widgets.picture_view import PictureView

PICTURES = "Pictures ({})".format(" ".join(f"*{suffix}" for suffix in images.SUFFIXES))
MODELS = "Model files (*.safetensors *.sft *.gguf *.ckpt *.pt *.pth *.bin *.onnx);;All files (*)"
TEXTS = "Text files (*.txt);;All files (*)"


def choose_picture(parent: QWidget, title: str) -> Path | None:
    name = QFileDialog.getOpenFileName(parent, title, "", PICTURES)[0]
    return Path(name) if name else None


def choose_pictures(parent: QWidget, title: str) -> list[Path]:
    return [Path(name) for name in QFileDialog.getOpenFileNames(parent, title, "", PICTURES)[0]]


def choose_model_files(parent: QWidget, title: str) -> list[Path]:
    return [Path(name) for name in QFileDialog.getOpenFileNames(parent, title, "", MODELS)[0]]


def choose_folder(parent: QWidget, title: str, start: Path | None = None) -> Path | None:
    name = QFileDialog.getExistingDirectory(parent, title, str(start or Path.home()))
    return Path(name) if name else None


def choose_text(parent: QWidget, title: str) -> Path | None:
    name = QFileDialog.getOpenFileName(parent, title, "", TEXTS)[0]
    return Path(name) if name else None


class Dialog(QDialog):
    """No larger than the window that it opens over, and deleted when it closes."""

    def __init__(self, parent: QWidget, title: str, size: tuple[int, int]) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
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
    _show(Dialog(parent, title, (680, 420)), view)


def show_picture(parent: QWidget, title: str, image: QImage) -> None:
    view = PictureView()
    view.display(image)
    _show(Dialog(parent, title, (760, 680)), view)


def _show(dialog: Dialog, view: QWidget) -> None:
    view.setAccessibleName(dialog.windowTitle())
    close = row(None, Button("Close", dialog.accept))
    layout = column(view, close, margins=(16, 12, 16, 16))
    layout.setStretch(0, 1)
    dialog.setLayout(layout)
    dialog.open()
