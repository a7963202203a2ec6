"""Calotype's icon."""

from PySide6.QtGui import QIcon
from PySide6.QtWidgets import QLabel

from calotype.system.files import asset


def application_icon() -> QIcon:
    return QIcon(str(asset("icon.svg")))


class Logo(QLabel):
    def __init__(self, side: int) -> None:
        super().__init__(scaledContents=True)
        self.setFixedSize(side, side)
        self.setPixmap(application_icon().pixmap(3 * side))
