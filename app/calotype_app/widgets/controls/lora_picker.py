"""The searchable list of the library's LoRAs."""

from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QFrame, QLineEdit, QListWidget, QListWidgetItem, QWidget

from calotype import demo
from calotype.library import Entry, family_title
from calotype_app.state.session import Session
from calotype_app.widgets import dialogs
from calotype_app.widgets.basics import Button, Label, column, tooltip

LISTED = 200
FILE = Qt.ItemDataRole.UserRole


class LoraPicker(QFrame):
    def __init__(self, session: Session, anchor: QWidget) -> None:
        super().__init__(anchor, Qt.WindowType.Popup)
        self._session, self._anchor = session, anchor
        self.setObjectName("popup")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.search = QLineEdit(placeholderText="Search your LoRAs")
        self.search.setAccessibleName("Search your LoRAs")
        self.search.textChanged.connect(self._list)
        self.loras = QListWidget()
        self.loras.setUniformItemSizes(True)
        self.search.returnPressed.connect(lambda: self._pick(self.loras.currentItem()))
        self.loras.setAccessibleName("LoRAs")
        self.loras.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.loras.itemClicked.connect(self._pick)
        self.loras.itemActivated.connect(self._pick)
        self.note = Label(tone="muted", wrap=True)
        self.browse = Button("Choose a file…", self._browse)
        self.setLayout(
            column(self.search, self.loras, self.note, self.browse, margins=(8, 8, 8, 8))
        )
        self._list("")

    def pop_up(self) -> None:
        self.resize(max(self._anchor.width(), 320), 300)
        place = self._anchor.mapToGlobal(QPoint(0, 28))
        place.setY(min(place.y(), self.screen().availableGeometry().bottom() - self.height()))
        self.move(place)
        self.show()
        self.search.setFocus()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Up, Qt.Key.Key_Down):
            self.loras.keyPressEvent(event)
        else:
            super().keyPressEvent(event)

    def _list(self, query: str) -> None:
        """Those made for the chosen model come first; the rest are greyed, and say why."""
        description = self._session.editor.forecaster.facts.value.description
        family = description.family if description else None
        words = query.casefold().split()
        known = {entry.path: entry for entry in self._session.editor.library.listing.value.loras}
        if description and description.is_demo:
            known = {path: Entry(path, path.stem, "lora", 0) for path in demo.lora_paths()} | known
        found = [each for each in known.values() if all(w in each.name.casefold() for w in words)]
        found.sort(key=lambda entry: entry.family not in (family, None))
        self.loras.clear()
        for entry in found[:LISTED]:
            suits = entry.family in (family, None)
            text = entry.name if suits else f"{entry.name} · for {family_title(entry.family)}"
            item = QListWidgetItem(text)
            item.setData(FILE, str(entry.path))
            item.setToolTip(tooltip(f"{entry.summary}\n{entry.path}".strip()))
            if not suits:
                item.setForeground(self.palette().placeholderText())
            self.loras.addItem(item)
        self.loras.setCurrentRow(0)
        if len(found) > LISTED:
            self.note.say(f"And {len(found) - LISTED:,} more. Type to narrow the list.")
        else:
            self.note.say(
                "" if found else "None match." if known else "Your folders hold no LoRAs."
            )

    def _pick(self, item: QListWidgetItem | None) -> None:
        if item:
            self._session.draft.add_lora(item.data(FILE))
            self.close()

    def _browse(self) -> None:
        session, window = self._session, self._anchor.window()
        self.close()
        session.editor.opener.take(dialogs.choose_model_files(window, "Choose LoRAs"))
