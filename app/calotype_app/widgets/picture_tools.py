"""The line under the picture: its caption, and the commonest commands."""

from PySide6.QtGui import QAction, QResizeEvent
from PySide6.QtWidgets import QMenu, QWidget

from calotype_app.picture_facts import changes, facts_of
from calotype_app.state.viewer import View
from calotype_app.widgets.basics import (
    Button,
    ElidedLabel,
    IconButton,
    describe,
    open_below,
    row,
    tooltip,
)
from calotype_app.widgets.commands import Commands
from calotype_app.widgets.picture_view import PictureView

ROOMY_WIDTH = 520


class PictureTools(QWidget):
    def __init__(self, canvas: PictureView, commands: Commands) -> None:
        super().__init__()
        pictures = commands.pictures
        self.caption = ElidedLabel(tone="muted")
        self.zoom = Button("", canvas.toggle_zoom, "plain")
        describe(self.zoom, "Zoom", "Switch between the whole picture and its true size")
        canvas.zoomed.connect(lambda: self.zoom.setText(f"{canvas.zoom:.0%}"))
        self.vary = self._menu_button("Vary", "Pictures like this one", pictures.variations)
        self.enhance = self._menu_button("Enhance", "Upscale, or fix faces", pictures.enhancements)
        self.slider = Button("", pictures.slider.trigger, "plain")
        self.done = Button("Done", pictures.compare.trigger, "plain", "Stop comparing (Ctrl+K)")
        self.buttons = {
            icon: IconButton.for_action(icon, action)
            for icon, action in (
                ("star", pictures.star),
                ("reuse", pictures.reuse),
                ("export", pictures.export),
                ("trash", pictures.trash),
                ("info", commands.info),
            )
        }
        self.more = IconButton("more", "All commands for the picture")
        self.more.clicked.connect(lambda: open_below(pictures.menu, self.more))
        words = (self.zoom, self.slider, self.done, self.vary, self.enhance)
        self.setLayout(row(self.caption, *words, *self.buttons.values(), self.more, spacing=1))

    def display(self, view: View) -> None:
        for widget in (self.slider, self.done):
            widget.setVisible(view.before is not None)
        for widget in (self.vary, self.enhance):
            widget.setVisible(view.before is None)
        self.slider.setText("Side by side" if view.slider else "Slider")
        if view.size or view.image.isNull():
            self.caption.setText(view.path.name if view.path else "Preview")
        elif view.before:
            self.caption.setText(_differences(view.before, view))
        else:
            self.caption.setText(" · ".join([_size(view), *_chief_facts(view)]))
            if view.settings:
                self.caption.setToolTip(tooltip(f"{view.settings.prompt}\n\n{self.caption.text()}"))

    def resizeEvent(self, event: QResizeEvent) -> None:
        """The caption keeps some room. The menu has every command."""
        for widget in (self.zoom, *map(self.buttons.__getitem__, ("reuse", "export", "trash"))):
            widget.setVisible(self.width() >= ROOMY_WIDTH)

    def _menu_button(self, text: str, hint: str, actions: list[QAction]) -> Button:
        menu = QMenu(self)
        menu.addActions(actions)
        button: Button = Button(text, lambda: open_below(menu, button), "plain", hint)
        button.setEnabled(actions[0].isEnabled())
        actions[0].enabledChanged.connect(button.setEnabled)
        return button


def _size(view: View) -> str:
    return f"{view.image.width()} × {view.image.height()}"


def _chief_facts(view: View) -> list[str]:
    facts = facts_of(view.settings)
    forms = {"Seed": "seed {}", "LoRAs": "{}", "Steps": "{} steps", "Prompt": "{}"}
    return [form.format(facts[label].text) for label, form in forms.items() if label in facts]


def _differences(before: View, after: View) -> str:
    if _size(before) != _size(after):
        return f"{_size(before)} | {_size(after)}"
    pairs = sorted(changes(before.settings, after.settings).items(), key=lambda x: x[0] == "Prompt")
    return " · ".join(f"{label}: {old} | {new}" for label, (old, new) in pairs) or "Same settings"
