"""The Picture menu: what can be done with the picture on the canvas, or with those selected."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QApplication, QInputDialog, QMenu, QWidget

from calotype_app.canvas.openraster import is_document
from calotype_app.core.watched import watch_all
from calotype_app.core.widgets.basics import add_command, without_mnemonics
from calotype_app.core.widgets.dialogs import copy_picture, show_in_folder, show_tiled
from calotype_app.gallery.export_dialog import ExportDialog
from calotype_app.gallery.upscale_menu import add_upscale_menus
from calotype_app.session import Session


class PictureCommands:
    def __init__(self, window: QWidget, session: Session, menu: QMenu) -> None:
        self._window, self._session, self.menu = window, session, menu
        opener, finishing, files = session.editor.opener, session.finishing, session.picture_files
        on_one = self._on_one

        def add(text: str, run: Callable[[], object], *keys: str) -> QAction:
            return add_command(menu, text, partial(session.bench.once_saved, run), *keys)

        def use(text: str, run: Callable[[], object], *keys: str) -> QAction:
            """For a command that takes the pixels."""
            return add_command(menu, text, partial(session.candidates.once_decided, run), *keys)

        self.reuse = add("Reuse its settings", on_one(opener.restore), "Ctrl+R")
        self.start_from = use("Use as the start image", on_one(opener.start_from), "Ctrl+I")
        menu.addSeparator()
        self.variations = [
            use("Vary subtly", on_one(partial(finishing.vary, how="subtle")), "Ctrl+N"),
            use("Vary strongly", on_one(partial(finishing.vary, how="strong")), "Ctrl+Shift+N"),
        ]
        self.enhancements = [
            use("Upscale", lambda: finishing.upscale(files.paths()), "Ctrl+Shift+B"),
            use(
                "Upscale with detail",
                lambda: finishing.upscale(files.paths(), detail=True),
                "Ctrl+Shift+D",
            ),
            *add_upscale_menus(menu, session),
            menu.addSeparator(),
            use("Fix faces", lambda: finishing.fix_faces(files.paths()), "Ctrl+Shift+F"),
            add_command(
                menu, "Remove the background", session.objects.remove_background, "Shift+F4"
            ),
        ]
        menu.addSeparator()
        self.star = add("Star", self._toggle_star, "Ctrl+D")
        self.board_menu = menu.addMenu("Move to a board")
        self.board_menu.aboutToShow.connect(self._list_boards)
        ask = partial(session.bench.once_saved, _one_dialog(self._ask_for_board))
        self.new_board = add_command(self.board_menu, "New board…", ask, "Ctrl+B")
        self.stack = add("Open or close its stack", files.toggle_stack, "Ctrl+Shift+G")
        self.tiled = use("Show it tiled", _one_dialog(self._show_tiled), "Ctrl+Shift+R")
        self.compare = add("Compare", self._compare, "Ctrl+K")
        self.slider = add("Compare with a slider", session.viewer.toggle_slider, "Ctrl+Shift+J")
        menu.addSeparator()
        self.copy = use("Copy", on_one(self._copy), "Ctrl+C", "Ctrl+Shift+C")
        full, bare = (_one_dialog(partial(self._export, keep_settings=x)) for x in (True, False))
        self.export = use("Export…", full, "Ctrl+S")
        use("Export without metadata…", bare, "Ctrl+Shift+S")
        self.reveal = add("Show in folder", on_one(show_in_folder), "Ctrl+E")
        menu.addSeparator()
        self.trash = add("Move to trash", files.trash, "Del")
        # Only in the gallery and on the canvas, so that a stray key elsewhere discards nothing.
        self.trash.setShortcutContext(Qt.ShortcutContext.WidgetShortcut)
        for action in (self.star, self.compare, self.slider):
            action.setCheckable(True)
            action.triggered.connect(self._enable)  # the state decides, and not the click

        gallery = session.gallery
        sources = (session.viewer.view, gallery.selected, gallery.found, session.page)
        watch_all(self._enable, *sources)

    def offer_menu(self, widget: QWidget) -> None:
        """Qt's ready-made context menus wait in a loop that would keep the workers from running."""

        def pop_up(place: QPoint) -> None:
            if self._session.viewer.path:
                self.menu.popup(widget.mapToGlobal(place))

        widget.addAction(self.trash)
        widget.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        widget.customContextMenuRequested.connect(pop_up)

    def _on_one(self, run: Callable[[Path], object]) -> Callable[[], object]:
        return lambda: run(path) if (path := self._session.viewer.path) else None

    def _enable(self) -> None:
        session, view = self._session, self._session.viewer.view.value
        in_sight = session.page.value == "studio"
        usable = in_sight and session.picture_files.count() > 0
        is_listed = bool(session.picture_files.listed())
        shown, found = session.gallery.picture_at(session.viewer.path), session.gallery.found.value
        is_compared = bool(view and view.before)
        also_needed: dict[QAction, bool] = {
            self.reuse: bool(view and view.settings),
            self.star: is_listed,
            self.board_menu.menuAction(): is_listed,
            self.slider: is_compared,
            self.stack: shown in found.stacks or shown in found.covers,
        }
        for action in self.menu.actions():
            action.setEnabled(usable and also_needed.get(action, True))
        self.new_board.setEnabled(usable and is_listed)
        self.star.setChecked(session.picture_files.are_starred())
        self.compare.setChecked(is_compared)
        self.slider.setChecked(bool(view and view.before and view.slider))

    def _toggle_star(self) -> None:
        session = self._session
        if session.bench.document.value:
            session.gallery.once_listed(session.picture_files.toggle_star)
        else:
            session.picture_files.toggle_star()

    def _list_boards(self) -> None:
        for action in self.board_menu.actions()[1:]:
            self.board_menu.removeAction(action)
            action.deleteLater()
        boards = self._session.gallery.found.value.boards
        if len(boards) > 1:
            self.board_menu.addSeparator()
            for board in boards:
                text = without_mnemonics(board) or "No board"
                move = partial(self._session.picture_files.move_to, board)
                add_command(self.board_menu, text, partial(self._session.bench.once_saved, move))

    def _ask_for_board(self) -> None:
        dialog = QInputDialog(self._window)
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.setWindowTitle("Move to a board")
        dialog.setLabelText("The name of the board, which is a subfolder of your pictures")
        dialog.setOkButtonText("Move")
        dialog.textValueSelected.connect(lambda n: self._session.picture_files.move_to_new_board(n))
        dialog.open()

    def _compare(self) -> None:
        session, viewer = self._session, self._session.viewer
        if viewer.view.value and viewer.view.value.before:
            viewer.stop_comparing()
        elif session.picture_files.count() == 2:
            newer, older = session.picture_files.paths()
            viewer.compare(older, newer, slider=False)
        elif viewer.path:
            session.finishing.show_before(viewer.path)

    def _show_tiled(self) -> None:
        if view := self._session.viewer.view.value:
            show_tiled(self._window, view.image)

    def _copy(self, path: Path) -> None:
        bench, view = self._session.bench, self._session.viewer.view.value
        if state := bench.committed.value:
            bench.copy(lambda image: copy_picture(image, []))
        else:
            image = view.image if view and view.path == path else None
            # Few programs take a document's file, and pasting it here would only open it.
            copy_picture(image, [] if image and is_document(path) else [path])
        what = "selection" if state and state.selection else "picture"
        self._session.messages.confirm(f"Copied the {what}.")

    def _export(self, *, keep_settings: bool) -> None:
        ExportDialog(self._window, self._session, keep_settings=keep_settings).open()


def _one_dialog(show: Callable[[], object]) -> Callable[[], object]:
    """One may be asked for again while the first waits for a slow save."""
    return lambda: None if QApplication.activeModalWidget() else show()
