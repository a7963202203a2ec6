"""While files are dragged over the window, shows what dropping them will do."""

from enum import Enum

from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QDragEnterEvent, QDragMoveEvent, QDropEvent
from PySide6.QtWidgets import QFrame, QWidget

from calotype_app.core.widgets.basics import Label, column, frame, row, set_tone
from calotype_app.core.widgets.picture_view import PictureView
from calotype_app.editor.opener import is_picture, local_files
from calotype_app.session import Session


class Zone(Enum):
    FILES = ("Drop to use", "Models and their parts, LoRAs, controls, upscalers, folders and lists")
    SETTINGS = ("Restore its settings", "From Calotype, Civitai, A1111, Forge, ComfyUI and others")
    CANVAS = ("Put it on the canvas", "As a layer, or as a new document")
    START = ("Use as the start image", "Redraw it, or a part of it")
    REFERENCE = ("Edit by instruction", "Say in the prompt what to change")
    CONTROL = ("Use as a control", "Keep its edges, depth or style")
    DESCRIBE = ("Describe it", "Write a prompt from it")


def accept_drops(section: QWidget, zone: Zone) -> None:
    """A picture that is dropped on this part of the window goes where that zone's would."""
    section.setProperty("zone", zone.name)


class DropOverlay(QFrame):
    """Covers its parent. The window hands it the events of every drag."""

    def __init__(self, parent: QWidget, session: Session) -> None:
        super().__init__(parent)
        self._session = session
        self.setObjectName("stage")
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.zones = {zone: _panel(*zone.value) for zone in Zone}
        lower = row(
            *(self.zones[z] for z in (Zone.START, Zone.CONTROL, Zone.REFERENCE, Zone.DESCRIBE)),
            spacing=12,
        )
        upper = row(self.zones[Zone.SETTINGS], self.zones[Zone.CANVAS], spacing=12)
        layout = column(self.zones[Zone.FILES], upper, lower, spacing=12)
        layout.setContentsMargins(16, 16, 16, 16)
        for position, share in enumerate((1, 2, 1)):
            layout.setStretch(position, share)
        self.setLayout(layout)
        self._layout = layout
        self.hide()

    def enter(self, event: QDragEnterEvent) -> None:
        files = local_files(event.mimeData())
        if not files and not event.mimeData().hasImage():
            return
        zones = {Zone.FILES}
        if all(map(is_picture, files)):
            zones = {Zone.CANVAS, Zone.START, Zone.CONTROL, Zone.DESCRIBE}
            if files and not isinstance(event.source(), PictureView):
                zones.add(Zone.SETTINGS)
            if self._session.editor.forecaster.facts.value.heeds("references"):
                zones.add(Zone.REFERENCE)
            if self._session.bench.document.value:  # these two would leave it
                zones -= {Zone.SETTINGS, Zone.START}
        self._offer(zones)
        self.hover(event)

    def hover(self, event: QDragMoveEvent) -> None:
        self._point_at(event.position().toPoint())
        event.setDropAction(Qt.DropAction.CopyAction)  # a move would have the source delete it
        event.accept()

    def drop(self, event: QDropEvent) -> None:
        zone = self._point_at(event.position().toPoint())
        self.hide()
        event.setDropAction(Qt.DropAction.CopyAction)
        event.accept()
        opener = self._session.editor.opener
        if zone is None and event.source() is not None:
            return  # one of our own pictures, let go of on its way out
        files = opener.files_of(event.mimeData())
        if not any(file.is_dir() for file in files):  # a folder shows up on the models page
            self._session.page.set("studio")
        if zone is Zone.CANVAS:
            opener.put_on_canvas(files)
        elif zone is Zone.START:
            opener.start_from_first(files)
        elif zone is Zone.REFERENCE:
            for file in files:
                opener.refer_to(file)
        elif zone is Zone.DESCRIBE and files:
            self._session.editor.writer.describe(files[0])
            opener.tell_of_unused(files)
        elif zone is Zone.CONTROL:
            for file in files:
                self._session.editor.controls.add(file)
        else:
            opener.take(files)

    def _offer(self, zones: set[Zone]) -> None:
        for zone, panel in self.zones.items():
            panel.setVisible(zone in zones)
        if parent := self.parentWidget():
            self.setGeometry(parent.rect())
        self.show()
        self.raise_()
        self._layout.activate()

    def _point_at(self, position: QPoint) -> Zone | None:
        """Highlight and return the zone at this position in the window."""
        section = self.window().childAt(position)
        while section and not section.property("zone"):
            section = section.parentWidget()
        found, inside = None, self.mapFrom(self.window(), position)
        for zone, panel in self.zones.items():
            is_meant = section is not None and section.property("zone") == zone.name
            if panel.isVisible() and (is_meant or panel.geometry().contains(inside)):
                found = zone
            set_tone(panel, "accent" if found is zone else "")
        return found


def _panel(title: str, detail: str) -> QFrame:
    labels = (Label(title, "subtitle", wrap=True), Label(detail, "muted", wrap=True))
    for label in labels:
        label.setAlignment(Qt.AlignmentFlag.AlignCenter)
    return frame(column(None, *labels, None, spacing=4, margins=(8, 4, 8, 4)), "dropZone")
