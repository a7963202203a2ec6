"""The first thing a new user sees, and later the place to add models."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import QRect, Qt, QTimer
from PySide6.QtGui import QPainter, QPaintEvent
from PySide6.QtWidgets import QFrame, QScrollArea, QWidget

from calotype import library
from calotype.events import DeviceInfo
from calotype.system.files import asset
from calotype.system.units import memory_size
from calotype_app.core import phrases
from calotype_app.core.messages import in_window_terms
from calotype_app.core.watched import Watched, watch_all
from calotype_app.core.widgets import dialogs, theme
from calotype_app.core.widgets.basics import (
    Button,
    ElidedLabel,
    IconButton,
    Label,
    clear,
    column,
    frame,
    row,
    tooltip,
)
from calotype_app.core.widgets.focus import mend_tab_order
from calotype_app.core.widgets.fold import Fold
from calotype_app.core.widgets.theme import Logo
from calotype_app.core.widgets.tiles import paint_tile
from calotype_app.models.library import ModelPreviews
from calotype_app.models.starter_card import StarterCard
from calotype_app.session import Session

WIDTH = 1000
GAP = 12
PADDING = (16, 14, 16, 16)
SAMPLES = ("calotype-demo", "example-1", "example-2", "neon", "example-3")
SAMPLE_SIDE = 256
REVEAL_MS = 50  # until the page has grown


class DemoCard(QFrame):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self.setObjectName("card")
        self.start = Button("Try the demo", partial(session.editor.begin_with, None))
        text = "The tiny built-in model painted these. It needs no download."
        self.setLayout(
            column(
                Label("See it work now", "subtitle"),
                Label(text, "muted", wrap=True),
                None,
                row(self.start, None),
                margins=PADDING,
            )
        )


class FoldersCard(QFrame):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self._library = session, session.editor.library
        self.setObjectName("card")
        self.add = Button("Use my model folder…", self._add)
        self.start = Button("Start", self._start, "primary")
        self.found = Label(tone="muted")
        self.left_out = Button("", self._explain_left_out, "warning")
        self._folders = column(spacing=0)
        self._listed: tuple[Path, ...] = ()
        text = "From ComfyUI, Forge or anywhere else, used where they lie."
        self.setLayout(
            column(
                Label("Use the models you have", "subtitle"),
                Label(text, "muted", wrap=True),
                self._folders,
                row(self.left_out, None),
                None,
                row(self.add, None, self.found, self.start),
                margins=PADDING,
            )
        )
        watch_all(self._display, self._library.listing, self._library.scanning)

    def _list(self, folders: tuple[Path, ...]) -> None:
        self._listed = folders
        clear(self._folders)
        for folder in folders:
            forget = partial(self._library.remove_folder, folder)
            remove = IconButton("close", f"Stop using {folder.name}", forget)
            self._folders.addWidget(frame(row(ElidedLabel(str(folder)), remove)))
        self.add.setText("Add another folder…" if folders else "Use my model folder…")

    def _display(self) -> None:
        listing = self._library.listing.value
        if listing.folders != self._listed:
            self._list(listing.folders)
        counts = ((len(listing.models), "model"), (len(listing.loras), "LoRA"))
        found = ", ".join(phrases.counted(*count) for count in counts) if listing.folders else ""
        self.found.setText(f"Looking… {found}" if self._library.scanning.value else found)
        self.start.setVisible(bool(listing.models and listing.folders))
        self.left_out.setText(f"{phrases.counted(len(listing.problems), 'file')} left out. Why?")
        self.left_out.setVisible(bool(listing.problems))

    def _explain_left_out(self) -> None:
        problems = map(in_window_terms, self._library.listing.value.problems)
        dialogs.show_text(self, "Files that were left out", "\n\n".join(problems))

    def _add(self) -> None:
        if folder := dialogs.choose_folder(self, "Choose a folder of models"):
            self._library.add_folder(folder)

    def _start(self) -> None:
        listing, chosen = self._library.listing.value, self._session.draft.request.value.model
        readiest = max(listing.models, key=lambda file: listing.entries[file].complete)
        self._session.editor.begin_with(str(chosen or readiest))


class Samples(QWidget):
    """A band of the demo's pictures, which are the only ones that can ship with Calotype."""

    def __init__(self, previews: ModelPreviews) -> None:
        super().__init__()
        self._previews = previews
        self.setAccessibleName("Pictures made by the built-in demo")
        self.setToolTip(tooltip(self.accessibleName()))
        self.setFixedHeight(SAMPLE_SIDE)
        previews.made.connect(self.update)

    def paintEvent(self, event: QPaintEvent) -> None:
        count = max(min(self.width() // (SAMPLE_SIDE * 3 // 4), len(SAMPLES)), 1)
        pitch = (self.width() + GAP) / count
        with QPainter(self) as painter:
            for place, name in enumerate(SAMPLES[:count]):
                area = QRect(round(place * pitch), 0, round(pitch) - GAP, self.height())
                image = self._previews.get(asset("samples", f"{name}.jpg"), SAMPLE_SIDE)
                if image and not image.isNull():
                    paint_tile(painter, area, image, 12)


class ModelsPage(QFrame):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.setObjectName("models")
        self.title = Label(tone="title")
        self.device = Label(tone="muted", wrap=True)
        self.back = Button(
            "Back", lambda: session.page.set("studio"), "raised", hint="Back to your pictures"
        )
        self.back.setIcon(theme.grey_icon("back"))
        self.back.setShortcut("Esc")
        self.samples = Samples(session.editor.previews)
        self.demo = DemoCard(session)
        self.folders = FoldersCard(session)
        self.starters: dict[str, StarterCard] = {}
        self._in_front: list[str] = []
        self._front, self._behind = column(spacing=GAP), column(spacing=GAP)
        self.destination = Button("Download to another folder…", self._choose_destination, "raised")
        source = Label("From huggingface.co, each with every part that it needs", "muted")
        rest = column(self._behind, row(source, None, self.destination), spacing=GAP)
        self.more = Fold("More models", Watched(False), rest)

        header = row(Logo(56), column(self.title, self.device, spacing=0), self.back, spacing=14)
        header.setStretch(1, 1)
        own = row(self.demo, self.folders, spacing=GAP)
        own.setStretch(0, 1)
        own.setStretch(1, 1)
        content = frame(column(header, self.samples, self._front, own, self.more, spacing=GAP))
        content.setMaximumWidth(WIDTH)
        centred = row(None, content, None, margins=(24, 20, 24, 20))
        centred.setStretch(1, 100)
        page = QWidget()
        page.setLayout(column(centred, None))
        self._scroller = scroller = QScrollArea(widgetResizable=True)
        scroller.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        scroller.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        scroller.setWidget(page)
        self.setLayout(column(scroller))
        self.more.opened.connect(lambda: QTimer.singleShot(REVEAL_MS, self, self._reveal_more))

        sources = (
            session.editor.library.listing,
            session.editor.downloads.active,
            session.memory.device,
        )
        watch_all(self._display, *sources)
        session.preferences.watch(lambda preferences: self._greet(preferences.welcomed))

    def _reveal_more(self) -> None:
        self._scroller.verticalScrollBar().setValue(self.more.y())

    def _choose_destination(self) -> None:
        if folder := dialogs.choose_folder(self, "Choose where downloads go"):
            self._session.editor.library.download_to(folder)

    def _greet(self, welcomed: bool) -> None:
        self.title.setText("Models" if welcomed else "Welcome to Calotype")
        self.back.setVisible(welcomed)

    def showEvent(self, event: object) -> None:
        self._display()

    def _display(self) -> None:
        if self.starters and not self.isVisible():  # which spares the busy first seconds
            return
        device, editor = self._session.memory.device.value, self._session.editor
        listing = editor.library.listing.value
        self.device.setText(device_sentence(device))
        self.destination.setToolTip(tooltip(f"Now {listing.download_folder}"))
        self.destination.setEnabled(editor.downloads.active.value is None)
        best = library.recommended(device).name
        for starter in listing.starters:
            if (name := starter.offer.name) not in self.starters:
                self.starters[name] = StarterCard(self._session, starter)
                self._behind.addWidget(self.starters[name])
            self.starters[name].display(starter, is_best=name == best)
        # Those that the user has or has begun join it, but never move while the list is open.
        own = [each.offer.name for each in listing.starters if each.model or each.begun]
        kept = self._in_front[1:] if self.more.is_open.value else own
        if (front := list(dict.fromkeys([best, *kept]))) != self._in_front:
            self._arrange(front)

    def _arrange(self, front: list[str]) -> None:
        self._in_front, behind = front, [name for name in self.starters if name not in front]
        for layout, names in ((self._front, front), (self._behind, behind)):
            for card in map(self.starters.__getitem__, names):
                self._front.removeWidget(card)
                self._behind.removeWidget(card)
                layout.addWidget(card)
        self.more.header.state(", ".join(self.starters[name].title for name in behind))
        mend_tab_order(self)


def device_sentence(device: DeviceInfo | None) -> str:
    if device is None:
        return "Looking for a GPU…"
    memory = memory_size(device.total_bytes)
    if device.kind == "cpu":
        return (
            f"Pictures are made on the processor, with {memory} of RAM. "
            "Without a GPU, real models take minutes for each one."
        )
    shared = "shared " if device.kind != "discrete" else ""
    return f"Pictures are made on your {device.name}, with {memory} of {shared}memory."
