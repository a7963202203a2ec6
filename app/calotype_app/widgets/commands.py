"""The menus, their shortcuts, and what each command does."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QAction, QActionGroup, QKeySequence
from PySide6.QtWidgets import QApplication, QMainWindow, QMenu, QWidget

from calotype_app.state.session import Session
from calotype_app.state.watched import watch_all
from calotype_app.widgets import dialogs
from calotype_app.widgets.desktop import file_data, open_folder, show_in_folder
from calotype_app.widgets.picture_view import PictureView

THEMES = {"system": "Follow the system", "light": "Light", "dark": "Dark"}


class Section:
    """A part of a menu, down to a separator, that is filled from elsewhere."""

    def __init__(self, menu: QMenu) -> None:
        self.menu, self.end = menu, menu.addSeparator()


class Commands:
    def __init__(self, window: QMainWindow, session: Session, canvas: PictureView) -> None:
        self._window, self._session, self._canvas = window, session, canvas
        bar = window.menuBar()
        self._fill_file_menu(bar.addMenu("&File"))
        self.picture_menu = bar.addMenu("&Picture")
        self._fill_picture_menu(self.picture_menu)
        self._fill_generate_menu(bar.addMenu("&Generate"))
        self.view_menu = bar.addMenu("&View")
        self._fill_view_menu(self.view_menu)
        self.help_menu = bar.addMenu("&Help")
        self.copy_diagnostics = self.add(self.help_menu, "Copy diagnostics", self._copy_diagnostics)
        watch_all(
            self._enable,
            session.viewer.view,
            session.runner.progress,
            session.queue.paused,
            session.editor.masking.painting,
            session.messages.can_undo,
            session.page,
        )

    def add(
        self, place: QMenu | Section, text: str, run: Callable[[], object], *keys: str
    ) -> QAction:
        action = QAction(text, self._window)
        action.setShortcuts([QKeySequence(each) for each in keys])
        action.triggered.connect(lambda: run())
        if isinstance(place, Section):
            place.menu.insertAction(place.end, action)
        else:
            place.addAction(action)
        return action

    def offer_picture_menu(self, widget: QWidget) -> None:
        """Qt's ready-made context menus wait in a loop that would keep the workers from running."""

        def pop_up(place: QPoint) -> None:
            if self._session.viewer.path:
                self.picture_menu.popup(widget.mapToGlobal(place))

        widget.addAction(self.trash)
        widget.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        widget.customContextMenuRequested.connect(pop_up)

    def _fill_file_menu(self, menu: QMenu) -> None:
        session, add = self._session, partial(self.add, menu)
        self.open_section, self.models_section = Section(menu), Section(menu)
        add("Open the output folder", lambda: open_folder(session.output.folder.value))
        self.choose_output = add("Choose the output folder…", self._choose_output)
        session.output.choice_wanted.connect(self.choose_output.trigger)
        menu.addSeparator()
        self.undo = add("Undo", session.messages.undo, "Ctrl+Z")
        menu.addSeparator()
        add("Quit", self._window.close, "Ctrl+Q").setMenuRole(QAction.MenuRole.QuitRole)

    def _fill_picture_menu(self, menu: QMenu) -> None:
        opener = self._session.editor.opener

        def add(text: str, run: Callable[[Path], object], *keys: str) -> QAction:
            return self.add(menu, text, partial(self._with_picture, run), *keys)

        self.reuse = add("Reuse its settings", opener.restore, "Ctrl+R")
        self.start_from = add("Use as the start image", opener.start_from, "Ctrl+I")
        menu.addSeparator()
        self.copy = add("Copy", self._copy, "Ctrl+C", "Ctrl+Shift+C")
        self.export = add("Export…", partial(self._export, keep_metadata=True), "Ctrl+S")
        self.export_bare = add(
            "Export without metadata…", partial(self._export, keep_metadata=False), "Ctrl+Shift+S"
        )
        self.reveal = add("Show in folder", show_in_folder, "Ctrl+E")
        menu.addSeparator()
        self.trash = add("Move to trash", self._session.picture_files.trash, "Del")
        # Only in the gallery and on the canvas, so that a stray key elsewhere discards nothing.
        self.trash.setShortcutContext(Qt.ShortcutContext.WidgetShortcut)

    def _fill_generate_menu(self, menu: QMenu) -> None:
        session, add = self._session, partial(self.add, menu)
        self.generate = add("Generate", self._generate, "Ctrl+Return", "Ctrl+Enter")
        self.stop = add("Stop", session.runner.stop, "Esc")
        self.pause = add("Pause the queue", session.toggle_pause, "Ctrl+P")
        menu.addSeparator()
        self.settings_section = Section(menu)
        self.unload = add("Unload the model", session.memory.unload, "Ctrl+U")
        self.pause.setCheckable(True)

    def _fill_view_menu(self, menu: QMenu) -> None:
        canvas, preferences, add = self._canvas, self._session.preferences, partial(self.add, menu)
        add("Zoom in", partial(canvas.zoom_by, 1), "Ctrl++", "Ctrl+=")
        add("Zoom out", partial(canvas.zoom_by, -1), "Ctrl+-")
        add("Fit the picture", canvas.fit, "Ctrl+0")
        add("True size", partial(canvas.zoom_to, 1), "Ctrl+1")
        menu.addSeparator()
        group = QActionGroup(self._window)
        self.themes = {}
        for name, text in THEMES.items():
            self.themes[name] = action = add(text, partial(preferences.update, theme=name))
            action.setCheckable(True)
            action.setChecked(name == preferences.value.theme)
            group.addAction(action)
        menu.addSeparator()

    def _enable(self) -> None:
        session = self._session
        view = session.viewer.view.value
        at_work = session.page.value == "studio"
        viewing = at_work and session.editor.masking.painting.value is None
        for action in self.picture_menu.actions():
            action.setEnabled(viewing and session.viewer.path is not None)
        self.undo.setEnabled(viewing and session.messages.can_undo.value)
        self.reuse.setEnabled(viewing and bool(view and view.settings))
        self.generate.setEnabled(at_work)
        self.stop.setEnabled(at_work and session.runner.progress.value is not None)
        self.unload.setEnabled(session.runner.progress.value is None)
        self.pause.setChecked(session.queue.paused.value)

    def _with_picture(self, run: Callable[[Path], object]) -> None:
        if path := self._session.viewer.path:
            run(path)

    def _generate(self) -> None:
        if commit := getattr(QApplication.focusWidget(), "interpretText", None):
            commit()  # a number that is still being typed
        self._session.editor.generate()

    def _choose_output(self) -> None:
        title = "Choose the output folder"
        if folder := dialogs.choose_folder(self._window, title, self._session.output.folder.value):
            self._session.output.choose(folder)

    def _copy(self, path: Path) -> None:
        data = file_data(path)
        data.setImageData(self._canvas.image)
        QApplication.clipboard().setMimeData(data)
        self._session.messages.confirm("Copied the picture.")

    def _export(self, path: Path, *, keep_metadata: bool) -> None:
        folder = Path(self._session.preferences.value.export_folder or Path.home())
        # Our file names quote the prompt, which is the very thing being left out.
        suggestion = folder / (path.name if keep_metadata else "picture.png")
        title = "Export" if keep_metadata else "Export without metadata"
        if target := dialogs.choose_export(self._window, title, suggestion):
            self._session.preferences.update(export_folder=str(target.parent))
            self._session.picture_files.export(path, target, keep_metadata=keep_metadata)

    def _copy_diagnostics(self) -> None:
        def copy(report: str) -> None:
            QApplication.clipboard().setText(report)
            self._session.messages.confirm("Copied the diagnostics, without your prompts.")

        self._session.diagnose(copy)
