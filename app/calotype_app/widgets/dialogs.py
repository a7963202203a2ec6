"""The few dialogs that there are."""

from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QFileDialog, QPlainTextEdit, QWidget

from calotype import images
from calotype_app.widgets.basics import Button, column, row

PICTURES = "Pictures ({})".format(" ".join(f"*{suffix}" for suffix in images.SUFFIXES))
MODELS = "Model files (*.safetensors *.sft *.gguf);;All files (*)"
EXPORTS = {"PNG (*.png)": ".png", "JPEG (*.jpg *.jpeg)": ".jpg", "WebP (*.webp)": ".webp"}


def choose_pictures(parent: QWidget, title: str) -> list[Path]:
    return [Path(name) for name in QFileDialog.getOpenFileNames(parent, title, "", PICTURES)[0]]


def choose_model_files(parent: QWidget, title: str) -> list[Path]:
    return [Path(name) for name in QFileDialog.getOpenFileNames(parent, title, "", MODELS)[0]]


def choose_folder(parent: QWidget, title: str, start: Path | None = None) -> Path | None:
    name = QFileDialog.getExistingDirectory(parent, title, str(start or Path.home()))
    return Path(name) if name else None


def choose_export(parent: QWidget, title: str, suggestion: Path) -> Path | None:
    dialog = QFileDialog(parent, title, str(suggestion), ";;".join(EXPORTS))
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.setDefaultSuffix(".png")  # added by the dialog, so that it still asks before replacing
    dialog.filterSelected.connect(lambda chosen: dialog.setDefaultSuffix(EXPORTS[chosen]))
    chosen = Path(dialog.selectedFiles()[0]) if dialog.exec() else None
    dialog.deleteLater()
    return chosen


def show_text(parent: QWidget, title: str, text: str) -> None:
    dialog = QDialog(parent)
    dialog.setWindowTitle(title)
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    view = QPlainTextEdit(text, readOnly=True)
    view.setAccessibleName(title)
    close = row(None, Button("Close", dialog.accept))
    dialog.setLayout(column(view, close, margins=(16, 12, 16, 16)))
    dialog.resize(680, 420)
    dialog.open()
