"""Controls for numbers and choices.

Each calls `edited` only when the user changes it, so that showing a value never feeds back.
"""

import math
import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from PySide6.QtCore import QLocale, QRegularExpression, QSignalBlocker, Qt
from PySide6.QtGui import QRegularExpressionValidator, QValidator, QWheelEvent
from PySide6.QtWidgets import (
    QCheckBox,
    QComboBox,
    QDoubleSpinBox,
    QFrame,
    QLineEdit,
    QListView,
    QSizePolicy,
    QSlider,
    QStyledItemDelegate,
    QStyleOptionComboBox,
    QWidget,
)

from calotype.request.request import MAX_SEED
from calotype_app.core.widgets.basics import Button, Label, describe, row, without_mnemonics

WIDEST_CAPTION = "Memory cap"
_THOUSANDS_MARK = re.compile(r"(?<=\d)[.,\s](?=\d{3}\b)")


def captioned(caption: str, *controls: QWidget) -> QWidget:
    label = Label(caption, "muted")
    label.setMinimumWidth(label.fontMetrics().horizontalAdvance(WIDEST_CAPTION) + 2)
    label.setBuddy(controls[0])
    result = QWidget()
    result.setLayout(row(label, *controls, spacing=6))
    return result


class NumberBox(QDoubleSpinBox):
    """It reads what was typed as a whole. Qt would drop keys, and make 75 of "7,5"."""

    def __init__(
        self,
        name: str,
        hint: str,
        edited: Callable[[float], object],
        limits: tuple[float, float],
        step: float = 1,
    ) -> None:
        super().__init__()
        describe(self, name, hint)
        self.setDecimals(0 if step >= 1 else 2)
        self.setRange(*limits)
        self.setSingleStep(step)
        self.setButtonSymbols(self.ButtonSymbols.NoButtons)
        self.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setKeyboardTracking(False)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        self.valueChanged.connect(lambda value: edited(value if self.decimals() else round(value)))

    def display(self, value: float) -> None:
        if value != self.value():
            with QSignalBlocker(self):
                self.setValue(value)

    def number_in(self, typed: str) -> float | None:
        """A point and a comma are both decimal marks, but for a whole number's thousands."""
        if self.specialValueText() and typed in ("", self.specialValueText()):
            return self.minimum()
        typed = typed if self.decimals() else _THOUSANDS_MARK.sub("", typed)
        for locale in (self.locale(), QLocale.c()):
            number, is_read = locale.toDouble(re.sub("[.,]", locale.decimalPoint(), typed))
            if is_read and math.isfinite(number):
                return float(number)
        return None

    def _read(self, text: str) -> float | None:
        return self.number_in(text.removesuffix(self.suffix()).strip().removesuffix(self.suffix()))

    def validate(self, text: str, position: int) -> tuple[QValidator.State, str, int]:
        states = QValidator.State
        return (
            states.Intermediate if self._read(text) is None else states.Acceptable,
            text,
            position,
        )

    def fixup(self, text: str) -> str:
        return text

    def valueFromText(self, text: str) -> float:
        if (number := self._read(text)) is None:
            return self.value()
        return min(max(round(number, self.decimals()), self.minimum()), self.maximum())

    def textFromValue(self, value: float) -> str:
        return self.locale().toString(value, "g", 8).replace(self.locale().groupSeparator(), "")

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()  # scrolling the pane must not change what passes under the pointer


class SeedBox(QLineEdit):
    """For a whole number too long for a NumberBox. Nothing, and other programs' -1, are None."""

    def __init__(self, name: str, hint: str, edited: Callable[[int | None], object]) -> None:
        super().__init__()
        describe(self, name, hint)
        self.setValidator(QRegularExpressionValidator(QRegularExpression(r"\s*(-1?|\d{0,20})\s*")))
        self.textEdited.connect(
            lambda: self.undo() if (self.value() or 0) > MAX_SEED else edited(self.value())
        )

    def value(self) -> int | None:
        return int(self.text()) if self.text().strip().isdecimal() else None

    def display(self, value: int | None) -> None:
        if value != self.value():
            self.setText("" if value is None else str(value))


class _Slider(QSlider):
    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()


class SliderField(QWidget):
    """A slider over the usual values, beside a box that takes any value within `limits`."""

    def __init__(
        self,
        name: str,
        hint: str,
        edited: Callable[[float], object],
        *,
        usual: tuple[float, float],
        limits: tuple[float, float] | None = None,
        step: float = 1,
        caption: str | None = None,
    ) -> None:
        super().__init__()
        self._step = step
        self.box = NumberBox(name, hint, edited, limits or usual, step)
        self.box.setFixedWidth(54)
        self.slider = _Slider(Qt.Orientation.Horizontal)
        describe(self.slider, name, hint)
        self.slider.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.slider.setRange(round(usual[0] / step), round(usual[1] / step))
        self.slider.setPageStep(1)
        self.slider.valueChanged.connect(lambda notch: self.box.setValue(notch * step))
        controls = (self.slider, self.box)
        if caption == "":
            self.setLayout(row(*controls, spacing=6))
        else:
            self.setLayout(row(captioned(caption or name, *controls)))

    def display(self, value: float) -> None:
        self.box.display(value)
        with QSignalBlocker(self.slider):
            self.slider.setValue(round(value / self._step))


class ChoiceBox(QComboBox):
    def __init__(
        self,
        name: str,
        hint: str,
        edited: Callable[[Any], object],
        options: Iterable[tuple[Any, str]] = (),
    ) -> None:
        super().__init__()
        describe(self, name, hint)
        self._options: list[tuple[Any, str]] = []
        view = QListView()
        view.setUniformItemSizes(True)
        view.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.setView(view)
        self.setItemDelegate(QStyledItemDelegate(self))  # the default one ignores style sheets
        self.setSizeAdjustPolicy(self.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setMaxVisibleItems(16)
        self.offer(options)
        self.activated.connect(lambda index: edited(self._options[index][0]))

    def offer(self, options: Iterable[tuple[Any, str]]) -> None:
        """Pairs of a value and its label."""
        if (options := list(options)) != self._options:
            self._options = options
            self.clear()
            self.addItems([label for _, label in options])

    def initStyleOption(self, option: QStyleOptionComboBox) -> None:
        """A long name loses its middle, where Qt would cut off its end without a sign."""
        super().initStyleOption(option)
        elide = option.fontMetrics.elidedText
        option.currentText = elide(
            option.currentText, Qt.TextElideMode.ElideMiddle, self.width() - 38
        )

    def chosen(self) -> object:
        return self._options[self.currentIndex()][0] if self.currentIndex() >= 0 else ...

    def display(self, value: object) -> None:
        matches = (index for index, option in enumerate(self._options) if option[0] == value)
        self.setCurrentIndex(next(matches, -1))

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()


class SwitchBox(QCheckBox):
    def __init__(self, text: str, hint: str, edited: Callable[[bool], object]) -> None:
        super().__init__(without_mnemonics(text))
        describe(self, text, hint)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.clicked.connect(lambda: edited(self.isChecked()))


class BareSwitch(SwitchBox):
    """In a heading, which says what it switches."""

    def __init__(self, name: str, hint: str, edited: Callable[[bool], object]) -> None:
        super().__init__("", hint, edited)
        self.setAccessibleName(name)
        self.setFixedWidth(28)


class Segments(QFrame):
    """A few choices side by side, of which one is lit."""

    def __init__(
        self, name: str, edited: Callable[[Any], object], options: Iterable[tuple[Any, str]]
    ) -> None:
        super().__init__()
        self._edited = edited
        self.setObjectName("segments")
        self.setAccessibleName(name)
        self.buttons = {
            value: Button(label, partial(self._choose, value), "segment")
            for value, label in options
        }
        for button in self.buttons.values():
            button.setCheckable(True)
            button.setAutoDefault(False)
        self.setLayout(row(*self.buttons.values(), spacing=2, margins=(2, 2, 2, 2)))

    def display(self, value: object) -> None:
        """By hand, since Tab would reach only one of a group that Qt keeps exclusive."""
        for each, button in self.buttons.items():
            button.setChecked(each == value)

    def _choose(self, value: object) -> None:
        self.display(value)
        self._edited(value)

    def chosen_place(self) -> int:
        places = enumerate(self.buttons.values())
        return next((place for place, button in places if button.isChecked()), -1)
