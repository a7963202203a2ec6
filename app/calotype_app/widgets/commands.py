"""The menus, their shortcuts, and what each command does."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QAction, QActionGroup, QKeySequence
from PySide6.QtWidgets import QApplication, QMainWindow, QMenu, QWidget

from calotype_app.state.observable import watch_all
from calotype_app.state.session import Session
from calotype_app.widgets import dialogs
from calotype_app.widgets.canvas import Canvas
from calotype_app.widgets.desktop import file_data, open_folder, show_in_folder

THEMES = {"system": "Follow the system", "light": "Light", "dark": "Dark"}


class Commands:
    def __init__(self, window: QMainWindow, session: Session, canvas: Canvas) -> None:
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
            session.draft.request,
            session.page,
        )

    def add(self, menu: QMenu, text: str, run: Callable[[], object], *keys: str) -> QAction:
        action = QAction(text, self._window)
        action.setShortcuts([QKeySequence(each) for each in keys])
        action.triggered.connect(lambda: run())
        menu.addAction(action)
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
        self.open_settings = add("Open a picture's settings…", self._open_settings, "Ctrl+O")
        self.paste = add("Paste a picture", self._paste, "Ctrl+V", "Ctrl+Shift+V")
        menu.addSeparator()
        self.models = add("Get models", lambda: session.page.set("models"), "Ctrl+Shift+M")
        self.open_model = add("Open a model or LoRA…", self._open_model, "Ctrl+Shift+O")
        add("Rescan the model folders", session.library.scan, "F5")
        menu.addSeparator()
        add("Open the output folder", lambda: open_folder(session.output.value))
        self.choose_output = add("Choose the output folder…", self._choose_output)
        menu.addSeparator()
        add("Quit", self._window.close, "Ctrl+Q").setMenuRole(QAction.MenuRole.QuitRole)

    def _fill_picture_menu(self, menu: QMenu) -> None:
        intake = self._session.intake

        def add(text: str, run: Callable[[Path], object], *keys: str) -> QAction:
            return self.add(menu, text, partial(self._with_picture, run), *keys)

        self.reuse = add("Reuse its settings", intake.restore, "Ctrl+R")
        self.start_from = add("Use as the start image", intake.start_from, "Ctrl+I")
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
        self.lock_seed = add("Lock the seed", session.draft.toggle_seed_lock, "Ctrl+L")
        self.paint_mask = add("Paint a mask", session.viewer.paint_mask, "Ctrl+M")
        menu.addSeparator()
        self.unload = add("Unload the model", session.memory.unload, "Ctrl+U")
        for action in (self.pause, self.lock_seed):
            action.setCheckable(True)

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
        view, request = session.viewer.view.value, session.draft.request.value
        at_work = session.page.value == "studio"
        for action in self.picture_menu.actions():
            action.setEnabled(at_work and session.viewer.path is not None)
        self.reuse.setEnabled(at_work and bool(view and view.settings))
        self.generate.setEnabled(at_work)
        self.stop.setEnabled(at_work and session.runner.progress.value is not None)
        self.unload.setEnabled(session.runner.progress.value is None)
        self.paint_mask.setEnabled(at_work and request.image is not None)
        self.pause.setChecked(session.queue.paused.value)
        self.lock_seed.setChecked(request.seed is not None)

    def _with_picture(self, run: Callable[[Path], object]) -> None:
        if path := self._session.viewer.path:
            run(path)

    def _generate(self) -> None:
        if commit := getattr(QApplication.focusWidget(), "interpretText", None):
            commit()  # a number that is still being typed
        self._session.generate()

    def _open_settings(self) -> None:
        for file in dialogs.choose_pictures(self._window, "Open a picture's settings")[:1]:
            self._session.intake.restore(file)

    def _open_model(self) -> None:
        self._session.intake.take(dialogs.choose_model_files(self._window, "Open a model or LoRA"))

    def _choose_output(self) -> None:
        title = "Choose the output folder"
        if folder := dialogs.choose_folder(self._window, title, self._session.output.value):
            self._session.choose_output(folder)

    def _paste(self) -> None:
        self._session.intake.paste(QApplication.clipboard().mimeData())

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
