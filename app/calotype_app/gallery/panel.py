"""The gallery: its boards, search box and thumbnails, and the tools for a selection."""

from functools import partial

from PySide6.QtCore import QEvent, Qt
from PySide6.QtWidgets import QLineEdit, QWidget

from calotype_app.commands import Commands
from calotype_app.core.phrases import day_name
from calotype_app.core.watched import watch_all
from calotype_app.core.widgets import theme
from calotype_app.core.widgets.basics import (
    ElidedLabel,
    IconButton,
    Label,
    column,
    describe,
    frame,
    row,
    takes_escape,
)
from calotype_app.core.widgets.fields import ChoiceBox
from calotype_app.gallery.thumbnail_grid import GAP, ThumbnailGrid
from calotype_app.session import Session

HEADER_HEIGHT = 28
SEARCH_HINT = (
    "Words of the prompt, model, LoRAs, seed or file name (Ctrl+F).\n"
    'To be exact: "two words", lora:name, model:name, seed:123, date:2026-03'
)


class SearchBox(QLineEdit):
    """Esc clears it, where elsewhere it would stop the running job."""

    def __init__(self) -> None:
        super().__init__(placeholderText="Search", clearButtonEnabled=True)
        describe(self, "Search the gallery", SEARCH_HINT)
        self.addAction(theme.grey_icon("search"), QLineEdit.ActionPosition.LeadingPosition)

    def event(self, event: QEvent) -> bool:
        return takes_escape(event, self.clear) or super().event(event)


class GalleryPanel(QWidget):
    def __init__(self, session: Session, commands: Commands) -> None:
        super().__init__()
        self._gallery = gallery = session.gallery
        self._title = ElidedLabel("Gallery", "heading")  # until there are boards to choose from
        self.count = ElidedLabel(tone="caption")
        self.count.setAlignment(Qt.AlignmentFlag.AlignRight)
        self.day = Label(tone="caption")
        self.board = ChoiceBox(
            "Board",
            "The subfolders of the output folder",
            lambda board: gallery.filter.update(board=board),
        )
        self._title.setFixedHeight(HEADER_HEIGHT)
        self.board.setFixedHeight(HEADER_HEIGHT)
        toggle = partial(gallery.filter.toggle, "starred")
        self.starred = IconButton("star", "Show only starred pictures", toggle)
        self.starred.setCheckable(True)
        self.sizes = IconButton.for_menu("cells", "Thumbnail size", commands.thumbnail_menu)
        self.search = SearchBox()
        self.search.textChanged.connect(lambda query: gallery.filter.update(query=query))
        self.empty = Label(tone="muted", wrap=True)
        self.empty.setAlignment(Qt.AlignmentFlag.AlignHCenter)
        self.empty.setContentsMargins(10, 24, 20, 0)
        self.thumbnails = ThumbnailGrid(session)
        self.thumbnails.setMinimumHeight(60)
        self.search.returnPressed.connect(self.thumbnails.setFocus)

        pictures = commands.pictures
        hint = "Move to a board (Ctrl+B)"
        self.tools = {
            "compare": IconButton.for_action("compare", pictures.compare),
            "star": IconButton.for_action("star", pictures.star),
            "board": IconButton.for_menu("board", "Move to a board", pictures.board_menu, hint),
            "export": IconButton.for_action("export", pictures.export),
            "trash": IconButton.for_action("trash", pictures.trash),
        }
        tools = self.tools.values()
        self._tools = frame(row(None, *tools, None, spacing=6, margins=(GAP, 0, 10, 4)))

        header = column(
            row(self._title, self.board, self.starred, self.sizes, spacing=2),
            self.search,
            row(self.day, self.count),
            spacing=5,
            margins=(GAP, 0, 10 + GAP, 0),
        )
        parts = (header, self.empty, self.thumbnails, self._tools)
        self.setLayout(column(*parts, spacing=3, margins=(9, 6, 0, 0)))
        watch_all(self._display, gallery.found, gallery.filter)
        watch_all(self._display_selection, gallery.selected, gallery.found)
        self.thumbnails.verticalScrollBar().valueChanged.connect(self._display_day)

    def _display(self) -> None:
        found, wanted = self._gallery.found.value, self._gallery.filter.value
        self.starred.setChecked(wanted.starred)
        self.starred.show_icon(*(("starred", "accent") if wanted.starred else ("star", "text")))
        boards = [(name, name or "On no board") for name in found.boards]
        self.board.offer([(None, "All boards"), *boards])
        self.board.display(wanted.board)
        self.board.setVisible(len(boards) > 1)
        self._title.setVisible(len(boards) <= 1)
        why = "No picture matches." if found.total else "Your pictures will appear here."
        self.empty.say("" if found.pictures else why)
        self._display_day()

    def _display_day(self) -> None:
        top = self.thumbnails.top_picture()
        self.day.setText(day_name(top.day) if top else "")

    def _display_selection(self) -> None:
        selected = len(self._gallery.selected.value)
        self._tools.setVisible(selected > 1)
        self.tools["compare"].setVisible(selected == 2)
        found = self._gallery.found.value
        shown, is_reading = found.matches, self._gallery.filter.value.query and found.unread
        count = f"{shown:,} of {found.total:,}" if shown < found.total else f"{found.total:,}"
        if selected > 1:
            count = f"{selected:,} selected"
        self.count.setText(f"{count}, reading…" if is_reading else count if found.total else "")
