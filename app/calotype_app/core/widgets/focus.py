"""The order in which Tab visits controls."""

from collections.abc import Iterator
from itertools import pairwise

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLayout, QScrollArea, QWidget


def tab_stops(holder: QWidget) -> list[QWidget]:
    """In the order of the layout."""
    widgets = _in_layout_order(holder)
    return [each for each in widgets if each.focusPolicy() & Qt.FocusPolicy.TabFocus]


def mend_tab_order(holder: QWidget) -> None:
    """Qt puts what is added later at the end of the whole window's order."""
    for before, after in pairwise(tab_stops(holder)):
        QWidget.setTabOrder(before, after)


def _in_layout_order(holder: QWidget | QLayout) -> Iterator[QWidget]:
    if isinstance(holder, QWidget):
        yield holder
        inner = holder.widget() if isinstance(holder, QScrollArea) else holder.layout()
        yield from _in_layout_order(inner) if inner else ()
        return
    for item in filter(None, map(holder.itemAt, range(holder.count()))):
        if (child := item.widget() or item.layout()) is not None:
            yield from _in_layout_order(child)
