"""Handing files to the rest of the desktop."""

import sys
from contextlib import suppress
from pathlib import Path

from PySide6.QtCore import QMimeData, QProcess, Qt, QUrl
from PySide6.QtGui import QDesktopServices, QDrag, QImage, QPixmap
from PySide6.QtWidgets import QWidget

DRAG_ICON_SIDE = 96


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


def drag_files(source: QWidget, files: list[Path], picture: QImage | None) -> None:
    drag = QDrag(source)
    drag.setMimeData(file_data(files))
    if picture is not None:
        small = picture.scaled(DRAG_ICON_SIDE, DRAG_ICON_SIDE, Qt.AspectRatioMode.KeepAspectRatio)
        drag.setPixmap(QPixmap.fromImage(small))
    drag.exec(Qt.DropAction.CopyAction)
