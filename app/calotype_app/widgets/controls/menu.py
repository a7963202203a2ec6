"""The menu commands that set up the next job."""

from functools import partial

from PySide6.QtWidgets import QApplication, QWidget

from calotype.library import Wanted
from calotype_app.state.session import Session
from calotype_app.state.watched import watch_all
from calotype_app.widgets import dialogs
from calotype_app.widgets.commands import Commands
from calotype_app.widgets.composer import Composer
from calotype_app.widgets.controls.browser import Browser
from calotype_app.widgets.menus import add_command


class EditorCommands:
    def __init__(
        self, window: QWidget, session: Session, commands: Commands, composer: Composer
    ) -> None:
        self._window, self._session, self._opener = window, session, session.editor.opener
        self._insert = composer.prompt.insert_phrase
        add = partial(add_command, commands.open_section)
        self.open_settings = add("Open a picture's settings…", self._open_settings, "Ctrl+O")
        self.paste = add("Paste a picture or settings", self._paste, "Ctrl+V", "Ctrl+Shift+V")
        add = partial(add_command, commands.models_section)
        self.models = add("Get models", lambda: session.page.set("models"), "Ctrl+Shift+M")
        add("Browse the models…", partial(self._browse, "model"), "Ctrl+Shift+K")
        add("Browse the LoRAs…", partial(self._browse, "lora"), "Ctrl+Shift+L")
        self.open_model = add("Open a model or LoRA…", self._open_model, "Ctrl+Shift+O")
        add("Rescan the model folders", session.editor.library.scan, "F5")
        add = partial(add_command, commands.settings_section)
        add("Go to the prompt", composer.prompt.setFocus, "Ctrl+T")
        add("Earlier prompts…", composer.show_history, "Ctrl+Shift+T")
        add("Many pictures: a list or a grid…", composer.show_batch, "Ctrl+G")
        self.lock_seed = add("Lock the seed", session.draft.toggle_seed_lock, "Ctrl+L")
        self.lock_seed.setCheckable(True)
        self.paint_mask = add("Paint a mask", session.editor.masking.paint_mask, "Ctrl+M")
        self.extend = add("Extend the canvas", session.editor.masking.extend, "Ctrl+Shift+E")
        watch_all(self._enable, session.draft.request, session.page)

    def _enable(self) -> None:
        request, at_work = self._session.draft.request.value, self._session.page.value == "studio"
        for action in (self.paint_mask, self.extend):
            action.setEnabled(at_work and request.image is not None)
        self.lock_seed.setChecked(request.seed is not None)

    def _browse(self, kind: Wanted) -> None:
        self._session.page.set("studio")
        Browser(self._session, self._window, kind, self._insert).open()

    def _open_settings(self) -> None:
        if file := dialogs.choose_picture(self._window, "Open a picture's settings"):
            self._opener.restore(file)

    def _open_model(self) -> None:
        self._opener.take(dialogs.choose_model_files(self._window, "Open a model or LoRA"))

    def _paste(self) -> None:
        self._opener.paste(QApplication.clipboard().mimeData())
