"""The browser for models, LoRAs and embeddings."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from PySide6.QtCore import (
    QAbstractListModel,
    QItemSelectionModel,
    QModelIndex,
    QPersistentModelIndex,
    QRect,
    QSignalBlocker,
    QSize,
    Qt,
)
from PySide6.QtGui import QColor, QKeyEvent, QPainter, QPen, QResizeEvent
from PySide6.QtWidgets import (
    QLineEdit,
    QListView,
    QListWidgetItem,
    QPlainTextEdit,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QWidget,
)

from calotype import demo
from calotype.library import Sidecar, Wanted, family_title
from calotype.system.units import file_size
from calotype_app.core import phrases
from calotype_app.core.messages import in_window_terms
from calotype_app.core.widgets import dialogs, theme
from calotype_app.core.widgets.basics import (
    Button,
    ElidedLabel,
    Label,
    NameList,
    column,
    describe,
    frame,
    row,
    tooltip,
)
from calotype_app.core.widgets.fields import ChoiceBox, Segments
from calotype_app.core.widgets.tiles import paint_name, rounded
from calotype_app.models.file_tile import paint_file
from calotype_app.models.library import Card
from calotype_app.session import Session

#: Each tab's name, what it counts, and what its button does.
TABS: dict[Wanted, tuple[str, str, str]] = {
    "model": ("Models", "model", "Use this model"),
    "lora": ("LoRAs", "LoRA", "Add this LoRA"),
    "embedding": ("Embeddings", "embedding", "Add to the prompt"),
}
FITTING, ANY = "fitting", "any"
SHOWN_CHARACTERS = 20_000
_FOLDER = Qt.ItemDataRole.UserRole
LEAST_WIDTH = 150
GAP = 4
Index = QModelIndex | QPersistentModelIndex


class Browser(dialogs.Dialog):
    def __init__(
        self, session: Session, parent: QWidget, kind: Wanted, insert: Callable[[str], object]
    ) -> None:
        super().__init__(parent, "Models and LoRAs", (1160, 700))
        self._session, self._library, self._insert = session, session.editor.library, insert
        self._kind, self._family, self._folder = kind, ANY, ""
        self._folders_shown: dict[str, int] = {}
        self._described: Card | None = None
        self.tabs = Segments("Kind", self._turn_to, ((k, names[0]) for k, names in TABS.items()))
        self.search = QLineEdit(placeholderText="Search names, folders and trigger words")
        self.search.setAccessibleName("Search")
        self.search.setClearButtonEnabled(True)
        self.family = ChoiceBox("Show", "Which files are shown", self._choose_family)
        self.family.setFixedWidth(200)
        self.folders = NameList("Folders")
        describe(self.folders, "Folders")
        self.folders.setFixedWidth(170)
        self.cards = CardView(session)
        self.title = Label(tone="subtitle", wrap=True)
        self.about = QPlainTextEdit(readOnly=True, tabChangesFocus=True)
        self.about.setAccessibleName("About this file")
        self.about.document().setDocumentMargin(0)
        self.count = ElidedLabel(tone="muted")
        self.open_file = Button("Choose a file…", self._open_file)
        self.use = Button("", self._use, "primary")

        details = frame(column(self.title, self.about, spacing=4, margins=(4, 4, 0, 0)))
        details.setFixedWidth(230)
        middle = row(self.folders, self.cards, details)
        middle.setStretch(1, 1)
        top = row(self.tabs, self.search, self.family, spacing=12)
        bottom = row(self.count, self.open_file, Button("Done", self.reject), self.use)
        self.setLayout(column(top, middle, bottom, spacing=10, margins=(14, 12, 14, 12)))
        self.use.setDefault(True)

        self.search.textChanged.connect(self._list)
        self.folders.currentItemChanged.connect(self._choose_folder)
        self.cards.doubleClicked.connect(self._use)
        self.cards.selectionModel().currentChanged.connect(self._describe)
        self.cards.selectionModel().selectionChanged.connect(self._state_use)
        session.draft.request.changed.connect(self._state_use)
        self._library.listing.changed.connect(self._follow_scan)
        self._library.scanning.changed.connect(self._follow_scan)
        self.finished.connect(session.editor.previews.drop_notes)
        self._turn_to(kind)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Down and self.search.hasFocus():
            self.cards.setFocus()
        else:
            super().keyPressEvent(event)

    def _turn_to(self, kind: Wanted) -> None:
        self._kind, self._folder = kind, ""
        self._family = ANY if kind == "model" else FITTING
        self.tabs.display(kind)
        modes = QListView.SelectionMode
        self.cards.setSelectionMode(
            modes.SingleSelection if kind == "model" else modes.ExtendedSelection
        )
        model = self._session.editor.forecaster.facts.value.description
        self._list(current=model.path if model else None)
        self.search.setFocus()

    def _choose_family(self, family: str) -> None:
        self._family = family
        self._list()

    def _choose_folder(self, item: QListWidgetItem | None) -> None:
        self._folder = item.data(_FOLDER) if item else ""
        self._list()

    def _follow_scan(self) -> None:
        bar, card = self.cards.verticalScrollBar(), self.cards.card
        position = bar.value()
        self._list(current=card.entry.path if card else None)
        self.cards.doItemsLayout()
        bar.setValue(position)

    def _list(self, _: object = None, *, current: Path | None = None) -> None:
        known = self._library.listing.value.cards.get(self._kind, ())
        self._list_families({card.entry.family or "" for card in known} - {""})
        words = self.search.text().casefold().split()
        matching = [card for card in known if all(word in card.words for word in words)]
        found = list(filter(self._is_wanted, matching))
        self._list_folders(found)
        inside = f"{self._folder}/" if self._folder else ""
        shown = [card for card in found if f"{card.entry.folder}/".startswith(inside)]
        self.cards.display(shown, current)
        self._describe()

        said = [phrases.counted(len(shown), TABS[self._kind][1])]
        if others := len(matching) - len(found):
            said.append(f"{others:,} more for other models")
        if self._library.scanning.value:
            said.append(f"looking, {len(self._library.listing.value.entries):,} files so far…")
        self.count.setText(" · ".join(said))

    def _is_wanted(self, card: Card) -> bool:
        if self._family != FITTING:
            return self._family in (ANY, card.entry.family)
        model = self._session.editor.forecaster.facts.value.description
        if model is None:
            return True
        # The demo has a family's form but not its sizes.
        return card.is_built_in == model.is_demo and card.entry.family in (model.family, None)

    def _list_families(self, families: set[str]) -> None:
        options = {} if self._kind == "model" else {FITTING: "Those that fit the model"}
        options[ANY] = "All families"
        self.family.offer(
            (options | {each: family_title(each) for each in sorted(families)}).items()
        )
        self.family.display(self._family)

    def _list_folders(self, cards: list[Card]) -> None:
        """Each counts what lies anywhere within it."""
        counts = Counter({"": 0, self._folder: 0})
        for folder, files in Counter(card.entry.folder for card in cards).items():
            names = folder.split("/") if folder else []
            for depth in range(len(names) + 1):
                counts["/".join(names[:depth])] += files
        with QSignalBlocker(self.folders):
            if dict(counts) != self._folders_shown:
                self._folders_shown = dict(counts)
                self.folders.clear()
                for folder in sorted(counts, key=lambda each: each.casefold().split("/")):
                    name = "    " * folder.count("/") + (folder.rpartition("/")[2] or "All")
                    item = QListWidgetItem(f"{name}  ({counts[folder]:,})", self.folders)
                    item.setData(_FOLDER, folder)
                    item.setToolTip(tooltip(folder))
            items = map(self.folders.item, range(self.folders.count()))
            self.folders.setCurrentItem(next(i for i in items if i.data(_FOLDER) == self._folder))
        self.folders.setVisible(len(counts) > 1)

    def _describe(self, *_: object) -> None:
        card = self.cards.card
        self._state_use()
        self.title.setText(card.title[:200] if card else "Nothing here")
        if card is None:
            self.about.setPlainText(
                "Try other words or all families, or add a folder in Get models."
            )
        elif card != self._described:
            self.about.setPlainText(_about(card, Sidecar()))
            self._session.editor.previews.read_notes(card.entry.path, self._add_notes)
        self._described = card

    def _add_notes(self, file: Path, sidecar: Sidecar) -> None:
        if (card := self.cards.card) and card.entry.path == file:
            self.about.setPlainText(_about(card, sidecar))

    def _state_use(self, *_: object) -> None:
        cards, text = self.cards.chosen(), TABS[self._kind][2]
        if self._kind == "lora" and cards:
            are_in_use = all(is_in_use(self._session, card) for card in cards)
            what = "this LoRA" if len(cards) == 1 else f"{len(cards):,} LoRAs"
            text = f"{'Remove' if are_in_use else 'Add'} {what}"
        self.use.setText(text)
        self.use.setEnabled(bool(cards))
        self.cards.viewport().update()

    def _use(self, *_: object) -> None:
        """Only a model closes the browser, since there can be only one."""
        draft, cards = self._session.draft, self.cards.chosen()
        are_in_use = all(is_in_use(self._session, card) for card in cards)
        for card in cards:
            file = str(card.entry.path)
            if self._kind == "model":
                self._session.editor.opener.choose_model(None if card.is_built_in else file)
                self.accept()
            elif self._kind == "embedding":
                self._insert(card.entry.name)
            elif are_in_use:
                draft.remove_lora(file)
            else:
                draft.add_lora(file, card.entry.strength)

    def _open_file(self) -> None:
        if files := dialogs.choose_model_files(self, "Choose models or LoRAs"):
            self._session.editor.opener.take(files)
            self.accept()


def _about(card: Card, sidecar: Sidecar) -> str:
    entry = card.entry
    size = file_size(entry.size) if entry.size >= 1e6 else ""
    paragraphs = [
        " · ".join(filter(None, (entry.summary, sidecar.version, size))),
        "" if entry.complete else "It takes its text encoder or VAE from other files.",
        f"Preferred strength: {entry.strength:g}" if entry.strength else "",
        f"Trigger words: {', '.join(entry.trigger_words)}" if entry.trigger_words else "",
        f"For the negative prompt: {sidecar.negative}" if sidecar.negative else "",
        phrases.clipped(sidecar.notes, SHOWN_CHARACTERS),
        *map(in_window_terms, sidecar.problems),
        "" if card.is_built_in else str(entry.path),
    ]
    return "\n\n".join(filter(None, paragraphs))


def is_in_use(session: Session, card: Card) -> bool:
    request = session.draft.request.value
    files = (request.model or demo.model_path(), *(lora.file for lora in request.loras))
    return card.entry.path in map(Path, files)


class CardModel(QAbstractListModel):
    def __init__(self) -> None:
        super().__init__()
        self.cards: Sequence[Card] = ()

    def show(self, cards: Sequence[Card]) -> None:
        self.beginResetModel()
        self.cards = cards
        self.endResetModel()

    def rowCount(self, parent: Index | None = None) -> int:
        return len(self.cards)

    def data(self, index: Index, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        card = self.cards[index.row()]
        if role == Qt.ItemDataRole.ToolTipRole:
            return tooltip(f"{card.title}\n{card.entry.path}")
        return card.title if role == Qt.ItemDataRole.DisplayRole else None


class CardView(QListView):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self.setAccessibleName("Files")
        self.list = CardModel()
        self.setModel(self.list)
        self.setItemDelegate(_CardPainter(session, self))
        self.setViewMode(QListView.ViewMode.IconMode)
        self.setMovement(QListView.Movement.Static)
        self.setResizeMode(QListView.ResizeMode.Adjust)
        self.setUniformItemSizes(True)
        self.setVerticalScrollMode(QListView.ScrollMode.ScrollPerPixel)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setMinimumWidth(LEAST_WIDTH + 20)
        self._previews = session.editor.previews
        self._previews.made.connect(self._repaint)
        self.verticalScrollBar().valueChanged.connect(self._scrolled)

    @property
    def card(self) -> Card | None:
        index = self.currentIndex()
        return self.list.cards[index.row()] if index.isValid() else None

    def chosen(self) -> list[Card]:
        rows = sorted(index.row() for index in self.selectedIndexes())
        return [self.list.cards[row] for row in rows]

    def display(self, cards: Sequence[Card], current: Path | None) -> None:
        self.list.show(cards)
        places = (place for place, card in enumerate(cards) if card.entry.path == current)
        flags = QItemSelectionModel.SelectionFlag.ClearAndSelect
        self.selectionModel().setCurrentIndex(self.list.index(next(places, 0)), flags)

    def resizeEvent(self, event: QResizeEvent) -> None:
        room = self.viewport().width() - 1
        width = room // max(room // LEAST_WIDTH, 1)
        self.setGridSize(QSize(width, width + 3 * self.fontMetrics().height() + 2 * GAP))
        super().resizeEvent(event)
        self.verticalScrollBar().setSingleStep(24)

    def _repaint(self) -> None:
        self.viewport().update()

    def _scrolled(self) -> None:
        self._previews.forget_wanted()
        self._repaint()  # which asks again for those in sight


class _CardPainter(QStyledItemDelegate):
    def __init__(self, session: Session, view: CardView) -> None:
        super().__init__(view)
        self._session, self._view = session, view

    def sizeHint(self, option: QStyleOptionViewItem, index: Index) -> QSize:
        return self._view.gridSize()

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        card, colours = self._view.list.cards[index.row()], theme.colours()
        is_current = bool(option.state & QStyle.StateFlag.State_Selected)
        area = option.rect.adjusted(GAP, GAP, -GAP, -GAP)
        picture = QRect(area.topLeft(), QSize(area.width(), area.width()))
        outline = rounded(area, 8)
        painter.save()
        painter.setRenderHints(
            QPainter.RenderHint.Antialiasing | QPainter.RenderHint.SmoothPixmapTransform
        )
        painter.fillPath(outline, QColor(colours.accent_wash if is_current else colours.raised))
        painter.setClipPath(outline, Qt.ClipOperation.IntersectClip)
        paint_file(painter, picture, self._session, card.entry.path, 0)
        if is_in_use(self._session, card):
            disc = QRect(picture.right() - 26, picture.top() + 7, 20, 20)
            painter.fillPath(rounded(disc, 10), QColor(colours.accent))
            theme.icon("check", "on_accent").paint(painter, disc.adjusted(3, 3, -3, -3))
        text = area.adjusted(8, picture.height() + 5, -6, 0)
        painter.setFont(option.font)
        painter.setPen(QColor(colours.text))
        text.setTop(text.top() + paint_name(painter, text, card.title))
        painter.setFont(theme.small(option.font))
        painter.setPen(QColor(colours.muted))
        painter.drawText(text, "Built in" if card.is_built_in else card.entry.made_for)
        if is_current or option.state & QStyle.StateFlag.State_HasFocus:
            painter.strokePath(outline, QPen(QColor(colours.accent), 4 if is_current else 2))
        painter.restore()
