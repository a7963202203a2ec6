"""A set of files that can be downloaded, with its fit on this device and its licence."""

from PySide6.QtGui import QPainter, QPaintEvent
from PySide6.QtWidgets import QFrame, QWidget

from calotype.events import DeviceInfo
from calotype.library import Download
from calotype.system.units import file_size, memory_size
from calotype_app.core.widgets.basics import Button, Label, ProgressBar, column, row, set_tone
from calotype_app.core.widgets.tiles import paint_monogram
from calotype_app.models.library import Starter
from calotype_app.session import Session


class Monogram(QWidget):
    def __init__(self, name: str, side: int) -> None:
        super().__init__()
        self._name = name
        self.setFixedSize(side, side)

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            paint_monogram(painter, self.rect(), self._name, 10)


class StarterCard(QFrame):
    def __init__(self, session: Session, starter: Starter) -> None:
        super().__init__()
        self._session, self._starter, offer = session, starter, starter.offer
        self.title = offer.title
        self.setObjectName("card")
        self.tag = Label("Recommended for this computer", "tag")
        self.fit = Label(wrap=True)
        self.bar = ProgressBar(f"Download of {offer.title}")
        self.status = Label(tone="caption")
        self.button = Button("", self._act)
        self.button.setMinimumSize(170, 34)
        about = column(
            row(Label(offer.title, "subtitle"), self.tag, None, spacing=10),
            Label(offer.summary, wrap=True),
            self.fit,
            Label(f"Licence: {offer.licence}", "caption", wrap=True),
            *(Label(each, "warning", wrap=True) for each in offer.restrictions),
            spacing=3,
        )
        fetch = column(None, self.button, self.bar, self.status, None, spacing=4)
        layout = row(Monogram(offer.title, 72), about, fetch, spacing=16, margins=(16, 14, 16, 14))
        layout.setStretch(1, 1)
        self.setLayout(layout)

    def display(self, starter: Starter, *, is_best: bool) -> None:
        self._starter, session = starter, self._session
        active = session.editor.downloads.active.value
        mine = active if active and active.offer.name == starter.offer.name else None
        self.tag.setVisible(is_best)
        self.fit.say(*_fit(starter.offer, session.memory.device.value))
        for widget in (self.bar, self.status):
            widget.setVisible(mine is not None)
        if mine:
            self.bar.display(mine.fraction if mine.total else None)
            amounts = " of ".join(map(file_size, (mine.done, mine.total)))
            waits = " · waiting" if mine.waiting else ""
            self.status.setText(amounts + waits if mine.total else "Connecting…")
            text, tone = "Cancel", ""
        else:
            verb = "Resume" if starter.begun else "Download"
            text = "Use this model" if starter.model else f"{verb} · {file_size(starter.size)}"
            tone = "primary" if is_best or starter.model else ""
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


def _fit(offer: Download, device: DeviceInfo | None) -> tuple[str, str]:
    """The catalogue's figure is a GPU's. The processor holds no weights, so it needs another."""
    if device is None:
        return "", ""
    if device.kind == "cpu":
        return "Runs on the processor, slowly", "muted"
    if offer.fit(device.total_bytes) == "fits":
        return f"Fits your GPU, in about {memory_size(offer.memory)}", "good"
    return "Runs by streaming, a little slower", "warning"
