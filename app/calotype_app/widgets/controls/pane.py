"""The sections, one below the other."""

from collections.abc import Callable

from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QFrame, QScrollArea, QWidget

from calotype_app.state.session import Session
from calotype_app.widgets.basics import column, rule
from calotype_app.widgets.controls.advanced import AdvancedSection
from calotype_app.widgets.controls.hires import HiresSection
from calotype_app.widgets.controls.loras import LoraSection
from calotype_app.widgets.controls.model import ModelSection
from calotype_app.widgets.controls.sampling import SamplingSection
from calotype_app.widgets.controls.size import SizeSection
from calotype_app.widgets.controls.sources import ReferencesSection, StartImageSection


class ControlsPane(QFrame):
    def __init__(self, session: Session, insert_phrase: Callable[[str], object]) -> None:
        super().__init__()
        self.setObjectName("panel")
        self.setMinimumWidth(290)
        self.model = ModelSection(session)
        self.sizes = SizeSection(session)
        self.sampling = SamplingSection(session)
        self.loras = LoraSection(session, insert_phrase)
        self.start_image = StartImageSection(session)
        self.references = ReferencesSection(session)
        self.hires = HiresSection(session)
        self.advanced = AdvancedSection(session)

        content = QWidget()
        content.setLayout(
            column(
                column(self.sizes, self.sampling, spacing=6, margins=(0, 0, 0, 4)),
                rule(),
                self.loras,
                self.start_image,
                self.references,
                self.hires,
                rule(),
                self.advanced,
                None,
                margins=(14, 12, 4, 12),
            )
        )
        self.scroller = QScrollArea(widgetResizable=True)
        self.scroller.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.scroller.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.scroller.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        self.scroller.setWidget(content)
        self.advanced.toggle.clicked.connect(lambda: QTimer.singleShot(50, self, self._reveal))
        # The model and its forecast stay in sight, since every other setting bears on them.
        top = column(self.model, margins=(14, 10, 14, 10))
        self.setLayout(column(top, rule(), self.scroller, spacing=0))

    def _reveal(self) -> None:
        """Once the layout has settled, bring what has just been opened into sight."""
        self.scroller.verticalScrollBar().setValue(self.advanced.y())
