"""The menu bar, with the commands for the window as a whole and for the next job."""

from collections.abc import Mapping
from functools import partial

from PySide6.QtGui import QAction, QActionGroup
from PySide6.QtWidgets import QApplication, QMainWindow, QMenu, QWidget

from calotype.library import Wanted
from calotype_app.core.watched import watch_all
from calotype_app.core.widgets import dialogs
from calotype_app.core.widgets.basics import MenuSection, add_command, add_switch, offer_step
from calotype_app.core.widgets.dialogs import open_folder
from calotype_app.core.widgets.picture_view import PictureView
from calotype_app.editor.composer import Composer
from calotype_app.gallery.commands import PictureCommands
from calotype_app.help import show_about, show_manual, show_shortcuts
from calotype_app.models.browser import Browser
from calotype_app.server.dialog import ServerDialog
from calotype_app.session import Session

THEMES = {"system": "Follow the system", "light": "Light", "dark": "Dark"}
THUMBNAILS = {"small": "Small", "medium": "Medium", "large": "Large"}


class Commands:
    def __init__(self, window: QMainWindow, session: Session, canvas: PictureView) -> None:
        self._window, self._session, self._canvas = window, session, canvas
        bar = window.menuBar()
        self._fill_file_menu(bar.addMenu("&File"))
        self.pictures = PictureCommands(window, session, bar.addMenu("&Picture"))
        self.canvas_menu = bar.addMenu("&Canvas")  # which the canvas fills
        self._fill_generate_menu(bar.addMenu("&Generate"))
        self._fill_view_menu(bar.addMenu("&View"))
        self._fill_help_menu(bar.addMenu("&Help"))
        watch_all(
            self._enable,
            session.runner.working,
            session.editor.writer.progress,
            session.queue.paused,
            session.bench.document,
            session.messages.undoable,
            session.preferences,
            session.page,
        )

    def _fill_file_menu(self, menu: QMenu) -> None:
        session, add = self._session, partial(add_command, menu)
        self.open_section, self.models_section = MenuSection(menu), MenuSection(menu)
        add("Open the output folder", lambda: open_folder(session.output.folder.value))
        self.choose_output = add("Choose the output folder…", self._choose_output)
        session.output.choice_wanted.connect(self.choose_output.trigger)
        menu.addSeparator()
        self.serve = add("Serve other programs…", self._open_server_dialog)
        menu.addSeparator()
        self.undo = add("Undo", session.messages.undo, "Ctrl+Z")
        menu.addSeparator()
        add("Quit", self._window.close, "Ctrl+Q").setMenuRole(QAction.MenuRole.QuitRole)

    def _fill_generate_menu(self, menu: QMenu) -> None:
        session, add = self._session, partial(add_command, menu)
        self.generate = add("Generate", self._generate, "Ctrl+Return", "Ctrl+Enter")
        self.stop = add("Stop", self._stop, "Esc")
        self.pause = add_switch(menu, "Pause the queue", session.queue.paused.toggle, "Ctrl+P")
        add("Clear the queue", session.runner.clear)
        menu.addSeparator()
        self.settings_section = MenuSection(menu)
        self.unload = add("Unload the model", session.memory.unload, "Ctrl+U")
        add(session.recovery.retry_gpu.label, session.recovery.retry_gpu.run)

    def _fill_view_menu(self, menu: QMenu) -> None:
        canvas, session, add = self._canvas, self._session, partial(add_command, menu)
        toggle, usual = session.preferences.toggle, session.preferences.value
        self.info = add_switch(
            menu, "Details of the picture", partial(toggle, "info_open"), "Ctrl+J"
        )
        add("Newer picture", partial(session.picture_files.step, -1), "Alt+Left")
        add("Older picture", partial(session.picture_files.step, 1), "Alt+Right")
        self.focus_section = MenuSection(menu)
        add("Zoom in", partial(canvas.zoom_by, 1), "Ctrl++", "Ctrl+=")
        add("Zoom out", partial(canvas.zoom_by, -1), "Ctrl+-")
        add("Fit the picture", canvas.fit, "Ctrl+0")
        add("True size", partial(canvas.zoom_to, 1), "Ctrl+1")
        menu.addSeparator()
        self.thumbnail_menu = menu.addMenu("Thumbnails")
        self.thumbnails = self._offer(self.thumbnail_menu, "thumbnails", THUMBNAILS)
        add_switch(
            self.thumbnail_menu, "Stack descendants", partial(toggle, "stacks"), on=usual.stacks
        )
        self.themes = self._offer(menu.addMenu("Theme"), "theme", THEMES)

    def _fill_help_menu(self, menu: QMenu) -> None:
        window, add = self._window, partial(add_command, menu)
        add("Manual", lambda: show_manual(window), "F1")
        add("Shortcuts", lambda: show_shortcuts(window), "Ctrl+/")
        menu.addSeparator()
        self.copy_diagnostics = add("Copy diagnostics", self._copy_diagnostics)
        add("About Calotype", lambda: show_about(window)).setMenuRole(QAction.MenuRole.AboutRole)

    def _offer(self, menu: QMenu, preference: str, texts: Mapping[str, str]) -> dict[str, QAction]:
        preferences, group, actions = self._session.preferences, QActionGroup(menu), {}
        for value, text in texts.items():
            choose = partial(preferences.update, **{preference: value})
            action = add_switch(
                menu, text, choose, on=value == getattr(preferences.value, preference)
            )
            actions[value] = group.addAction(action)
        return actions

    def _enable(self) -> None:
        session = self._session
        at_work, is_running = session.page.value == "studio", session.runner.working.value
        self.generate.setEnabled(at_work)
        is_writing = session.editor.writer.progress.value is not None
        self.stop.setEnabled(at_work and (is_running or is_writing))
        self.unload.setEnabled(not is_running)
        self.pause.setChecked(session.queue.paused.value)
        self.info.setChecked(session.preferences.value.info_open)
        is_painting = session.bench.document.value is not None  # which has its own history
        offer_step(self.undo, "Undo", "" if is_painting else session.messages.undoable.value)

    def _stop(self) -> None:
        writer = self._session.editor.writer
        (self._session.runner if writer.progress.value is None else writer).stop()

    def _generate(self) -> None:
        if commit := getattr(QApplication.focusWidget(), "interpretText", None):
            commit()  # a number that is still being typed
        self._session.editor.generate()

    def _open_server_dialog(self) -> None:
        ServerDialog(self._window, self._session.serving).open()

    def _choose_output(self) -> None:
        output = self._session.output
        title = "Choose the output folder"
        if folder := dialogs.choose_folder(self._window, title, output.folder.value):
            output.choose(folder)

    def _copy_diagnostics(self) -> None:
        def copy(report: str) -> None:
            QApplication.clipboard().setText(report)
            self._session.messages.confirm("Copied the diagnostics, without prompts or file names.")

        self._session.diagnose(copy)


class EditorCommands:
    def __init__(
        self, window: QWidget, session: Session, commands: Commands, composer: Composer
    ) -> None:
        self._window, self._session, self._opener = window, session, session.editor.opener
        self._insert = composer.prompt.insert_phrase
        add = partial(add_command, commands.open_section)
        add("Open a picture…", self._open_picture, "Ctrl+O")
        self.paste = add("Paste a picture or settings", self._paste, "Ctrl+V", "Ctrl+Shift+V")
        add = partial(add_command, commands.models_section)
        self.models = add("Get models", lambda: session.page.set("models"), "Ctrl+Shift+M")
        add("Browse the models…", partial(self._browse, "model"), "Ctrl+Shift+K")
        add("Browse the LoRAs…", partial(self._browse, "lora"), "Ctrl+Shift+L")
        add("Open a model or LoRA…", self._open_model, "Ctrl+Shift+O")
        add("Rescan the model folders", session.editor.library.scan, "F5")
        add = partial(add_command, commands.settings_section)
        add("Earlier prompts…", composer.show_history, "Ctrl+Shift+T")
        add("Improve the prompt", session.editor.writer.improve, "Ctrl+Shift+P")
        add("Describe the picture", composer.writing.describe_shown)
        add("Styles…", composer.styles.show_dialog)
        add("Many pictures: a list or a grid…", composer.show_batch, "Ctrl+G")
        self.lock_seed = add_switch(
            commands.settings_section, "Lock the seed", session.draft.toggle_seed_lock, "Ctrl+L"
        )
        session.draft.request.watch(lambda each: self.lock_seed.setChecked(each.seed is not None))

    def _browse(self, kind: Wanted) -> None:
        self._session.page.set("studio")
        Browser(self._session, self._window, kind, self._insert).open()

    def _open_picture(self) -> None:
        if file := dialogs.choose_picture(self._window, "Open a picture"):
            self._opener.open_picture(file)

    def _open_model(self) -> None:
        self._opener.take(dialogs.choose_model_files(self._window, "Open a model or LoRA"))

    def _paste(self) -> None:
        self._opener.paste(QApplication.clipboard().mimeData())
