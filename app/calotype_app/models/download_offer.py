"""A file that a setting lacks, with its licence and the button that fetches it."""

from collections.abc import Callable

from PySide6.QtWidgets import QWidget

from calotype.library import Download
from calotype.system.units import file_size
from calotype_app.core.widgets.basics import Button, Label, column, row, show_if
from calotype_app.models.downloads import Downloads, terms


class DownloadOffer(QWidget):
    def __init__(
        self, downloads: Downloads, tone: str = "", then: Callable[[Download], object] | None = None
    ) -> None:
        super().__init__()
        self._downloads, self._then = downloads, then
        self._offer: Download | None = None
        self.text = Label(wrap=True)
        self.button = Button("", self._fetch, tone)
        self.setLayout(column(self.text, row(self.button, None), spacing=4))
        downloads.active.changed.connect(self._show_progress)

    def display(self, offer: Download | None, why: str = "") -> None:
        self._offer = offer
        show_if(self, offer is not None)
        if offer:
            tone = "warning" if offer.restrictions else "muted"
            self.text.say(f"{why} {terms(offer)}".strip(), tone)
            self._show_progress()

    def _show_progress(self) -> None:
        offer, active = self._offer, self._downloads.active.value
        is_mine = offer and active and active.offer == offer
        self.button.setEnabled(active is None or bool(is_mine))
        if active and is_mine:
            self.button.setText(f"Cancel at {active.fraction:.0%}")
        elif offer:
            self.button.setText(f"Download {file_size(offer.size)}")

    def _fetch(self) -> None:
        offer, then = self._offer, self._then
        if self._downloads.active.value:
            self._downloads.cancel()
        elif offer:
            self._downloads.start(offer, (lambda: then(offer)) if then else None)
