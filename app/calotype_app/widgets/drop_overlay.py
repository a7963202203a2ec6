"""While files are dragged over the window, shows what dropping them will do."""

from enum import Enum

from PySide6.QtCore import QPoint, Qt
from PySide6.QtWidgets import QFrame, QWidget

from calotype_app.widgets.basics import Label, column, frame, row, set_tone


class Zone(Enum):
    FILES = ("Drop to use", "Models, LoRAs, VAEs, text encoders and model folders")
    SETTINGS = ("Restore its settings", "From Calotype, A1111, Forge or ComfyUI")
    START = ("Use as the start image", "Redraw it, or a part of it")
    REFERENCE = ("Edit by instruction", "Say in the prompt what to change")


class DropOverlay(QFrame):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setObjectName("stage")
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.zones = {zone: _panel(*zone.value) for zone in Zone}
        lower = row(self.zones[Zone.START], self.zones[Zone.REFERENCE], spacing=12)
        layout = column(self.zones[Zone.FILES], self.zones[Zone.SETTINGS], lower, spacing=12)
        layout.setContentsMargins(16, 16, 16, 16)
        for position, share in enumerate((1, 2, 1)):
            layout.setStretch(position, share)
        self.setLayout(layout)
        self._layout = layout
        self.hide()

    def offer(self, zones: set[Zone]) -> None:
        for zone, panel in self.zones.items():
            panel.setVisible(zone in zones)
        if parent := self.parentWidget():
            self.setGeometry(parent.rect())
        self.show()
        self.raise_()
        self._layout.activate()

    def point_at(self, position: QPoint) -> Zone | None:
        """Highlight and return the zone at this position in the window."""
        position = self.mapFrom(self.window(), position)
        found = None
        for zone, panel in self.zones.items():
            if panel.isVisible() and panel.geometry().contains(position):
                found = zone
            set_tone(panel, "accent" if found is zone else "")
        return found


def _panel(title: str, detail: str) -> QFrame:
    labels = (Label(title, "subtitle"), Label(detail, "muted"))
    for label in labels:
        label.setAlignment(Qt.AlignmentFlag.AlignCenter)
    return frame(column(None, *labels, None, spacing=4), "dropZone")
