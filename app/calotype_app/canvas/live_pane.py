"""The result of live painting, beside the canvas."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction, QImage
from PySide6.QtWidgets import QSizePolicy, QWidget

from calotype_app.core.watched import watch_all
from calotype_app.core.widgets.basics import Button, IconButton, Label, column, frame, row, show_if
from calotype_app.core.widgets.fields import SliderField
from calotype_app.core.widgets.picture_view import PictureView
from calotype_app.session import Session

_STRENGTH = "How far the result may leave the canvas. At 1, a model that edits is told the prompt."


class LivePane(QWidget):
    def __init__(self, session: Session, keep: QAction) -> None:
        super().__init__()
        self._live, self._bench = live, bench = session.live, session.bench
        self.view = PictureView()
        self.view.setAccessibleName("Live picture")
        self.status = Label(tone="muted", wrap=True)
        self.strength = SliderField(
            "Live strength", _STRENGTH, live.strength.set, usual=(0.05, 1), step=0.05, caption=""
        )
        self.reseed = IconButton("dice", "Another seed", live.new_seed)
        self.keep = Button("Keep", keep.trigger, "primary", "Keep it as a layer (Ctrl+Alt+K)")
        bar = row(Label("Strength", "muted"), self.strength, self.reseed, self.keep, spacing=6)
        floating = frame(column(self.status, bar, spacing=2, margins=(10, 5, 6, 6)), "floating")
        floating.setAttribute(Qt.WidgetAttribute.WA_NoMousePropagation)
        self.view.setLayout(column(None, floating, margins=(10, 0, 10, 4)))
        self.setLayout(column(self.view))
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        live.strength.watch(self.strength.display)
        live.status.watch(self.status.setText)
        watch_all(self._display, live.on, live.frame, bench.document)

    def _display(self) -> None:
        shown = self._live.frame.value
        show_if(self, bool(self._live.on.value and self._bench.document.value))
        self.view.display(shown.image if shown else QImage())
        self.keep.setEnabled(shown is not None)
