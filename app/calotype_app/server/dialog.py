"""Switches the server on and off."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLineEdit, QWidget

from calotype_app.core.messages import explain
from calotype_app.core.watched import watch_all
from calotype_app.core.widgets import dialogs
from calotype_app.core.widgets.basics import Button, Label, column, describe, row
from calotype_app.core.widgets.fields import NumberBox, SwitchBox, captioned
from calotype_app.server.switch import Serving

ABOUT = (
    "SillyTavern, Open WebUI and scripts can make pictures with the chosen model. "
    "Their jobs join the queue, and their pictures the gallery."
)


class ServerDialog(dialogs.Dialog):
    def __init__(self, parent: QWidget, serving: Serving) -> None:
        super().__init__(parent, "Serve other programs")
        self._serving, options = serving, serving.options.value
        self.switch = SwitchBox("Serve other programs", ABOUT, self._switch)
        self.host = QLineEdit(options.host)
        describe(self.host, "Address", "127.0.0.1 is this computer alone. Another needs a key.")
        self.port = NumberBox("Port", "0 takes any that is free", lambda _: None, (0, 65535))
        self.port.display(options.port)
        self.key = QLineEdit(options.key, placeholderText="None")
        self.key.setEchoMode(QLineEdit.EchoMode.PasswordEchoOnEdit)
        describe(self.key, "Key", "What the programs must send")
        self.status = Label(wrap=True)
        self.status.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.status.setMinimumHeight(3 * self.fontMetrics().lineSpacing())
        self.setLayout(
            column(
                Label(ABOUT, "muted", wrap=True),
                captioned("Address", self.host),
                captioned("Port", self.port),
                captioned("Key", self.key),
                self.switch,
                self.status,
                row(None, Button("Close", self.accept)),
                spacing=10,
                margins=(18, 16, 18, 16),
            )
        )
        self.setMinimumWidth(420)
        watch_all(self._display, serving.options, serving.url, serving.problem)

    def _switch(self, on: bool) -> None:
        self.port.interpretText()
        host, port = self.host.text().strip(), round(self.port.value())
        self._serving.options.update(on=on, host=host, port=port, key=self.key.text())

    def _display(self) -> None:
        serving = self._serving
        is_on, url, problem = serving.options.value.on, serving.url.value, serving.problem.value
        self.switch.setChecked(is_on)
        for field in (self.host, self.port, self.key):
            field.setEnabled(not is_on)
        if problem:
            self.status.say(explain(problem), "danger")
        elif url:
            self.status.say(f"As AUTOMATIC1111: {url}\nAs OpenAI: {url}/v1", "")
        else:
            self.status.say("Starting…" if is_on else "Off", "muted")
