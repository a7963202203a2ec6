"""The first thing a new user sees, and later the place to add models."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QScrollArea, QWidget

from calotype.events import DeviceInfo
from calotype.system.units import file_size, memory_size
from calotype_app.core import phrases
from calotype_app.core.messages import in_window_terms
from calotype_app.core.watched import watch_all
from calotype_app.core.widgets import dialogs, theme
from calotype_app.core.widgets.basics import (
    Button,
    ElidedLabel,
    IconButton,
    Label,
    ProgressBar,
    clear,
    column,
    frame,
    row,
    rule,
    set_tone,
    tooltip,
)
from calotype_app.core.widgets.theme import Logo
from calotype_app.models.library import Starter
from calotype_app.session import Session

WIDTH = 1060
PADDING = (16, 14, 16, 16)


class DemoCard(QFrame):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self.setObjectName("card")
        self.start = Button("Try the demo", partial(session.editor.begin_with, None), "primary")
        text = "A tiny built-in model that knows only landscapes. It needs no download."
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
        self.left_out = Button("", self._explain_left_out, "link")
        self._folders = column(spacing=0)
        self._listed: tuple[Path, ...] = ()
        text = "From ComfyUI, Forge, A1111 or anywhere else. Files are used where they are."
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


class StarterRow(QFrame):
    def __init__(self, session: Session, starter: Starter) -> None:
        super().__init__()
        self._session, self._starter = session, starter
        self.fit = Label(wrap=True)
        self.status = Label(tone="muted")
        self.bar = ProgressBar(f"Download of {starter.offer.title}")
        self.button = Button("", self._act)
        self.button.setFixedWidth(160)
        tags = [Label("Recommended", "tag")] if starter.offer.recommended else []
        about = column(
            row(Label(starter.offer.title, "heading"), *tags, None),
            Label(starter.offer.summary, "muted", wrap=True),
            *(Label(each, "warning", wrap=True) for each in starter.offer.restrictions),
            spacing=2,
        )
        self._terms = frame(
            column(
                self.fit, Label(f"Licence: {starter.offer.licence}", "muted", wrap=True), spacing=2
            )
        )
        self._progress = frame(column(None, self.status, self.bar, None, spacing=4))
        for middle in (self._terms, self._progress):
            middle.setFixedWidth(230)
        layout = row(about, self._terms, self._progress, self.button, spacing=20)
        layout.setContentsMargins(0, 10, 0, 10)
        layout.setStretch(0, 1)
        self.setLayout(layout)

    def display(self, starter: Starter) -> None:
        self._starter = starter
        active, device = (
            self._session.editor.downloads.active.value,
            self._session.memory.device.value,
        )
        mine = active if active and active.offer.name == starter.offer.name else None
        self.fit.say(*_fit(starter, device))
        self._progress.setVisible(mine is not None)
        self._terms.setVisible(mine is None)
        size = file_size(starter.size)
        if mine:
            self.bar.display(mine.fraction)
            amounts = " of ".join(map(file_size, (mine.done, mine.total)))
            self.status.setText(amounts if mine.total else "Connecting…")
            text, tone = "Cancel", ""
        else:
            verb = "Resume" if starter.begun else "Download"
            text = "Use this model" if starter.model else f"{verb} · {size}"
            tone = "primary" if starter.offer.recommended or starter.model else ""
        self.button.setText(text)
        self.button.setAccessibleName(f"{text}: {starter.offer.title}")
        self.button.setEnabled(bool(mine or starter.model or not active))
        set_tone(self.button, tone)

    def _act(self) -> None:
        session, starter = self._session, self._starter
        if starter.model:
            session.editor.begin_with(starter.model)
        elif session.editor.downloads.active.value:
            session.editor.downloads.cancel()
        else:
            session.editor.downloads.start(starter.offer)


class ModelsPage(QFrame):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.setObjectName("models")
        self.title = Label(tone="title")
        self.device = Label(tone="muted", wrap=True)
        self.back = Button("Back", lambda: session.page.set("studio"), hint="Back to your pictures")
        self.back.setIcon(theme.grey_icon("back"))
        self.back.setShortcut("Esc")
        self.demo = DemoCard(session)
        self.folders = FoldersCard(session)
        self.starters: dict[str, StarterRow] = {}
        self._starter_list = column(spacing=0, margins=(16, 2, 16, 2))
        self.destination = Button("Download to another folder…", self._choose_destination, "link")

        header = row(Logo(60), column(self.title, self.device, spacing=0), self.back, spacing=14)
        header.setStretch(1, 1)
        own = row(self.demo, self.folders, spacing=14)
        own.setStretch(0, 1)
        own.setStretch(1, 1)
        source = Label("From huggingface.co, with every part that it needs", "muted")
        downloads = row(Label("Or download a model", "subtitle"), source, None, self.destination)
        content = frame(
            column(
                header,
                own,
                column(downloads, frame(self._starter_list, "card")),
                spacing=18,
            )
        )
        content.setMaximumWidth(WIDTH)
        centred = row(None, content, None, margins=(24, 20, 24, 20))
        centred.setStretch(1, 100)
        page = QWidget()
        page.setLayout(column(None, centred, None))
        scroller = QScrollArea(widgetResizable=True)
        scroller.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        scroller.setWidget(page)
        self.setLayout(column(scroller))

        sources = (
            session.editor.library.listing,
            session.editor.downloads.active,
            session.memory.device,
        )
        watch_all(self._display, *sources)
        session.preferences.watch(lambda preferences: self._greet(preferences.welcomed))

    def _choose_destination(self) -> None:
        if folder := dialogs.choose_folder(self, "Choose where downloads go"):
            self._session.editor.library.download_to(folder)

    def _greet(self, welcomed: bool) -> None:
        self.title.setText("Models" if welcomed else "Welcome to Calotype")
        self.back.setVisible(welcomed)

    def _display(self) -> None:
        self.device.setText(device_sentence(self._session.memory.device.value))
        listing = self._session.editor.library.listing.value
        self.destination.setToolTip(tooltip(f"Now {listing.download_folder}"))
        self.destination.setEnabled(self._session.editor.downloads.active.value is None)
        for starter in listing.starters:
            name = starter.offer.name
            if name not in self.starters:
                if self.starters:
                    self._starter_list.addWidget(rule())
                self.starters[name] = StarterRow(self._session, starter)
                self._starter_list.addWidget(self.starters[name])
            self.starters[name].display(starter)


def _fit(starter: Starter, device: DeviceInfo | None) -> tuple[str, str]:
    if device is None:
        return "", ""
    needed = memory_size(starter.offer.memory)
    fits = starter.offer.fit(device.total_bytes) == "fits"
    if device.kind == "cpu":
        return f"{'Fits in' if fits else 'Wants'} {needed} of RAM, but slow", "warning"
    if fits:
        return f"Fits, in about {needed}", "good"
    return "Runs by streaming, a little slower", "warning"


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
