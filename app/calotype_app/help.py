"""The manual, the list of shortcuts and the About box."""

import re
from importlib.metadata import version
from pathlib import Path

from PySide6.QtCore import Qt, QUrl, qVersion
from PySide6.QtGui import QImage, QKeySequence, QTextDocument
from PySide6.QtWidgets import (
    QGridLayout,
    QMainWindow,
    QMenu,
    QScrollArea,
    QTextBrowser,
    QWidget,
)

from calotype.system.files import asset
from calotype_app.core.widgets import dialogs
from calotype_app.core.widgets.basics import Button, Label, column, frame, row
from calotype_app.core.widgets.theme import Logo

MANUAL_SIZE = (860, 640)
MARGIN = 20
#: Keys that no menu lists.
OTHER_KEYS = {
    "Arrows": "Another picture",
    "Shift+Arrows": "Select more pictures",
    "Ctrl+Space": "Select one more",
    "Ctrl+A": "Select all pictures",
    "Left, Right": "Move a comparison's slider",
    "Del": "Remove a job, in the queue",
    "Ctrl+Up, Down": "A word's weight, in the prompt",
    "[, ]": "Brush size",
    "Space": "Hold to pan a document",
    "Enter": "Keep a candidate",
    "\\": "Hold to see below a candidate",
    "Tab": "The next control",
}


def anchor_of(heading: str) -> str:
    """As links to a Markdown heading spell it."""
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


class _Pages(QTextBrowser):
    def doSetSource(
        self,
        name: QUrl | str,
        kind: QTextDocument.ResourceType = QTextDocument.ResourceType.UnknownResource,
    ) -> None:
        """Qt gives Markdown's headings no anchors."""
        super().doSetSource(name, kind)
        document, anchor = self.document(), QUrl(name).fragment()
        for block in map(document.findBlockByNumber, range(document.blockCount())):
            if block.blockFormat().headingLevel() and anchor_of(block.text()) == anchor:
                document.size()  # finishes the layout, and so the scroll bar's range
                top = document.documentLayout().blockBoundingRect(block).top()
                self.verticalScrollBar().setValue(round(top) - MARGIN)
                return

    def loadResource(self, kind: int, name: QUrl | str) -> object:
        if kind != self.document().ResourceType.ImageResource:
            return super().loadResource(kind, name)
        image = QImage(self.source().resolved(QUrl(name)).toLocalFile())
        scale, room = self.devicePixelRatioF(), self.viewport().width() - 3 * MARGIN
        if image.width() > room:
            smooth = Qt.TransformationMode.SmoothTransformation
            image = image.scaledToWidth(round(room * scale), smooth)
            image.setDevicePixelRatio(scale)
        return image


def manual_folder() -> Path:
    """Installed with the assets, or else beside them in a checkout."""
    installed = asset("manual")
    return installed if installed.is_dir() else asset().resolve().parent / "docs"


def show_manual(parent: QWidget) -> None:
    pages = _Pages(openExternalLinks=True)
    pages.document().setDocumentMargin(MARGIN)
    back = Button("Back", pages.backward)
    back.setEnabled(False)
    pages.backwardAvailable.connect(back.setEnabled)
    contents = Button("Contents", pages.home)
    _show(parent, "Manual", pages, back, contents)
    pages.setSource(QUrl.fromLocalFile(manual_folder() / "index.md"))


def show_shortcuts(window: QMainWindow) -> None:
    groups = {
        title.text().replace("&", ""): _shortcuts(menu)
        for title in window.menuBar().actions()
        if isinstance(menu := title.menu(), QMenu)
    }
    sides, lines = (QGridLayout(), QGridLayout()), [0, 0]
    for title, shortcuts in (groups | {"Elsewhere": OTHER_KEYS}).items():
        side = lines.index(min(lines))
        sides[side].setColumnStretch(1, 1)
        sides[side].setHorizontalSpacing(14)
        heading = Label(title, "heading")
        heading.setContentsMargins(0, 8, 0, 0)
        sides[side].addWidget(heading, lines[side], 0)
        for line, (keys, text) in enumerate(shortcuts.items(), lines[side] + 1):
            sides[side].addWidget(Label(keys, "muted"), line, 0)
            sides[side].addWidget(Label(text), line, 1)
        lines[side] += len(shortcuts) + 1
    scroller = QScrollArea(widgetResizable=True)
    scroller.setWidget(frame(row(*(column(side, None) for side in sides), spacing=28)))
    _show(window, "Shortcuts", scroller)


def _shortcuts(menu: QMenu) -> dict[str, str]:
    found: dict[str, str] = {}
    for action in menu.actions():
        if isinstance(inner := action.menu(), QMenu):
            found |= _shortcuts(inner)
        elif keys := action.shortcut().toString(QKeySequence.SequenceFormat.NativeText):
            found[keys] = action.iconText().removesuffix("…")
    return found


def _show(parent: QWidget, title: str, content: QWidget, *buttons: Button) -> None:
    dialog = dialogs.around(dialogs.Dialog(parent, title), content, *buttons)
    room = parent.screen().availableSize()
    dialog.resize(min(MANUAL_SIZE[0], room.width() - 40), min(MANUAL_SIZE[1], room.height() - 60))
    dialog.show()


def show_about(parent: QWidget) -> None:
    dialog = dialogs.Dialog(parent, "About Calotype")
    texts = column(
        Label(f"Calotype {version('calotype')}", "subtitle"),
        Label("Pictures made on your own computer, from the model files you already own."),
        Label(f"Uses Qt {qVersion()} through PySide6, under the GNU LGPL, version 3.", "muted"),
        spacing=4,
    )
    close = row(None, Button("Close", dialog.accept))
    dialog.setLayout(column(row(Logo(64), texts, spacing=16), close, margins=(20, 20, 20, 16)))
    dialog.open()
