"""The sections, one below the other: the present task first, and the rest folded."""

from collections.abc import Callable

from PySide6.QtCore import QPoint, Qt, QTimer
from PySide6.QtWidgets import QFrame, QScrollArea, QWidget
from shiboken6 import isValid

from calotype.library import Wanted
from calotype_app.core.watched import watch_all
from calotype_app.core.widgets.basics import column, rule
from calotype_app.core.widgets.focus import mend_tab_order, tab_stops
from calotype_app.core.widgets.fold import Fold
from calotype_app.editor.advanced_section import AdvancedSection
from calotype_app.editor.control_section import ControlSection
from calotype_app.editor.finish_section import FacesSection, HiresSection
from calotype_app.editor.lora_section import LoraSection
from calotype_app.editor.model_section import ModelSection, NotesSection
from calotype_app.editor.sampling_section import SamplingSection, SizeSection
from calotype_app.editor.section import OptionField, PaneSection
from calotype_app.editor.source_section import ReferencesSection, StartImageSection
from calotype_app.models.browser import Browser
from calotype_app.session import Session

FOLLOWING_MS = 1500


class ControlsPane(QFrame):
    def __init__(self, session: Session, insert_phrase: Callable[[str], object]) -> None:
        super().__init__()
        self.setObjectName("panel")
        self.setMinimumWidth(290)

        def browse(kind: Wanted) -> None:
            Browser(session, self, kind, insert_phrase).open()

        self.model = ModelSection(session, lambda: browse("model"))
        self.notes = NotesSection(session)
        self.sizes = SizeSection(session)
        self.sampling = SamplingSection(session)
        self.loras = LoraSection(session, insert_phrase, lambda: browse("lora"))
        self.start_image = StartImageSection(session)
        self.references = ReferencesSection(session)
        self.control = ControlSection(session)
        self.hires = HiresSection(session)
        self.faces = FacesSection(session)
        self.advanced = AdvancedSection(session)
        extras: tuple[PaneSection, ...] = (
            self.loras,
            self.start_image,
            self.references,
            self.control,
            self.hires,
            self.faces,
        )

        self._task, self._extras = column(spacing=4), column(*extras, spacing=4)
        self._content = QWidget()
        self._content.setLayout(
            column(
                self._task,
                column(self.sizes, self.sampling, spacing=6, margins=(0, 2, 0, 4)),
                rule(),
                self._extras,
                rule(),
                column(self.sampling.fold, self.advanced, spacing=0),
                self.notes,  # last, since they come and go while a slider is held
                None,
                spacing=6,
                margins=(14, 8, 4, 8),
            )
        )
        self.scroller = QScrollArea(widgetResizable=True)
        self.scroller.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.scroller.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.scroller.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        self.scroller.setWidget(self._content)
        for section in (*extras, self.advanced):
            section.grown.connect(self._follow)
            section.rearranged.connect(lambda: mend_tab_order(self))
        self.sampling.fold.opened.connect(lambda: self._follow(self.sampling.fold))
        self._grown: QWidget = self._content
        self._following = QTimer(self, singleShot=True, interval=FOLLOWING_MS)
        bar = self.scroller.verticalScrollBar()
        bar.rangeChanged.connect(self._reveal, Qt.ConnectionType.QueuedConnection)
        bar.actionTriggered.connect(self._following.stop)  # the user scrolls
        # The model and its forecast stay in sight, since every other setting bears on them.
        top = column(self.model, margins=(14, 6, 14, 4))
        self.setLayout(column(top, rule(), self.scroller, spacing=0))
        self._sections = extras
        watch_all(self._put_task_first, *(section.in_use for section in extras))

    def reveal(self, option: str) -> None:
        """Scroll to the option's controls, unfolding them, and give the first the keyboard."""
        places: dict[str, QWidget] = {
            "image": self.start_image,
            "references": self.references,
            "controls": self.control,
            "loras": self.loras,
            "hires": self.hires,
            "fix_faces": self.faces,
            "upscale": self.notes,
            "sigmas": self.notes,
            "seed": self.sampling.seed,
        }
        fields = (each for each in self.findChildren(OptionField) if each.name == option)
        place = places.get(option) or next(fields, self.advanced)
        for fold in self.findChildren(Fold):
            if fold.isAncestorOf(place) or fold.parent() is place:
                fold.is_open.set(True)
        self._follow(place)
        inner = (each for each in tab_stops(place) if each.isVisible() and each.isEnabled())
        next(inner, place).setFocus()

    def _put_task_first(self) -> None:
        for section in self._sections:
            self._task.removeWidget(section)
            self._extras.removeWidget(section)
            (self._task if section.in_use.value else self._extras).addWidget(section)
        mend_tab_order(self)

    def _follow(self, grown: QWidget) -> None:
        """For a moment, since it may go on growing as its files are read."""
        mend_tab_order(self)
        self._grown = grown
        self._following.start()
        QTimer.singleShot(0, self, self._reveal)

    def _reveal(self) -> None:
        """As much of it as fits, with its top first."""
        if self._following.isActive() and isValid(self._grown):
            top = self._grown.mapTo(self._content, QPoint()).y()
            lowest = top + self._grown.height() + 8 - self.scroller.viewport().height()
            bar = self.scroller.verticalScrollBar()
            bar.setValue(min(max(bar.value(), lowest), top))
