"""What can be done with a selection in one action, in a menu and floating over the picture."""

from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QFrame, QMenu, QVBoxLayout

from calotype_app.canvas.intents import Intent
from calotype_app.canvas.view import CanvasView
from calotype_app.core.watched import watch_all
from calotype_app.core.widgets.basics import Button, Label, add_command, row
from calotype_app.session import Session

MARGIN = 10


class SelectionBar(QFrame):
    """While a network is at work, it says so and offers Stop."""

    def __init__(self, session: Session, view: CanvasView, menu: QMenu) -> None:
        super().__init__()
        self.setObjectName("floating")
        self._session, self._view = session, view
        objects, candidates, add = session.objects, session.candidates, partial(add_command, menu)
        add("The subject", objects.select_subject)
        menu.addSeparator()
        commands = (
            ("Cut out", objects.cut_out, "Ctrl+Shift+X", "Lift it onto a layer of its own"),
            (
                "Remove",
                partial(candidates.ask, Intent.REMOVE),
                "Shift+F5",
                "Fill it from around it",
            ),
            ("Replace", self._replace, "Shift+F6", "Paint what the prompt says in its place"),
        )
        self._actions: list[QAction] = []
        self.buttons: dict[str, Button] = {}
        for name, run, keys, hint in commands:
            self._actions.append(action := add(name, run, keys))
            self.buttons[name] = Button(name, action.trigger, "plain", f"{hint} ({keys})")
        self.status, self.stop = Label(tone="muted"), Button("Stop", objects.stop, "plain")
        self.status.setContentsMargins(8, 0, 4, 0)
        parts = (*self.buttons.values(), self.status, self.stop)
        self.setLayout(row(*parts, spacing=0, margins=(3, 3, 3, 3)))
        self.setCursor(Qt.CursorShape.ArrowCursor)
        self.setAttribute(Qt.WidgetAttribute.WA_NoMousePropagation)
        over = QVBoxLayout(view)
        over.setContentsMargins(0, 0, 0, MARGIN)
        over.setSizeConstraint(QVBoxLayout.SizeConstraint.SetNoConstraint)
        over.addWidget(self, 0, Qt.AlignmentFlag.AlignBottom | Qt.AlignmentFlag.AlignHCenter)
        bench = session.bench
        sources = bench.committed, bench.tool, candidates.offered, candidates.awaited
        watch_all(self._display, objects.status, session.page, *sources)

    def _replace(self) -> None:
        if self._session.draft.request.value.prompt.strip():
            self._session.candidates.ask(Intent.REPLACE)
        else:
            self._session.messages.confirm("Write in the prompt what should take its place.")

    def _display(self) -> None:
        session = self._session
        state, status = session.bench.committed.value, session.objects.status.value
        can_act = bool(state and state.selection) and session.page.value == "studio"
        tool = self._view.tools.get(session.bench.tool.value)
        is_staging = session.candidates.offered.value or session.candidates.awaited.value
        for action, button in zip(self._actions, self.buttons.values(), strict=True):
            action.setEnabled(can_act)
            button.setVisible(not status)
        self.status.setText(status)
        for widget in (self.status, self.stop):
            widget.setVisible(bool(status))
        self.setVisible(bool(status or (can_act and tool and tool.selects and not is_staging)))
