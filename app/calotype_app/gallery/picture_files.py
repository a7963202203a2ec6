"""What can be done with the chosen pictures: stars, boards and the trash, with Undo."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from PySide6.QtCore import QObject, Signal

from calotype import InputError
from calotype_app.canvas.viewer import Viewer
from calotype_app.core import moves as moving
from calotype_app.core.messages import Messages
from calotype_app.core.moves import Move, Outcome
from calotype_app.core.phrases import counted
from calotype_app.gallery.gallery import Gallery
from calotype_app.gallery.index import IndexedPicture


def report_errors(outcome: Outcome[Any], messages: Messages) -> None:
    if outcome.errors:
        others = len(outcome.errors) - 1
        sequel = f"{counted(others, 'other picture')} failed too." if others else ""
        messages.fail(outcome.errors[0], sequel=sequel)


def named(paths: Sequence[Any], first: Path) -> str:
    return first.name if len(paths) == 1 else counted(len(paths), "picture")


class PictureFiles(QObject):
    """The chosen pictures are those selected in the gallery, or else the one on the canvas."""

    _moved = Signal(object, object)  # from the gallery's thread: the Outcome, and what follows

    def __init__(self, gallery: Gallery, viewer: Viewer, messages: Messages) -> None:
        super().__init__()
        self._gallery, self._viewer, self._messages = gallery, viewer, messages
        self._moved.connect(self._conclude)

    def count(self) -> int:
        return len(self._gallery.selected.value) or int(self._viewer.path is not None)

    def paths(self) -> Iterable[Path]:
        """Lazy, so that the 50,000 of Select all are made on a worker."""
        folder, selected = self._gallery.folder.value, self._gallery.selected.value
        if selected:
            return (folder / picture.name for picture in selected)
        return [self._viewer.path] if self._viewer.path else []

    def listed(self) -> Sequence[IndexedPicture]:
        """Those of them that lie in the output folder. Only these take a star or a board."""
        shown = self._gallery.picture_at(self._viewer.path)
        return self._gallery.selected.value or ([shown] if shown else [])

    def are_starred(self) -> bool:
        listed = self.listed()
        return bool(listed) and all(map(self._gallery.is_starred, listed))

    def toggle_star(self) -> None:
        self._gallery.star(self.listed(), on=not self.are_starred())

    def toggle_stack(self) -> None:
        """A stack that closes over the picture shown turns to its original."""
        gallery = self._gallery
        if shown := gallery.picture_at(self._viewer.path):
            if cover := gallery.found.value.covers.get(shown):
                self._viewer.browse(gallery.path(cover))
            gallery.toggle_stack(shown)

    def step(self, places: int) -> None:
        """Show the next picture of the gallery, or an earlier one."""
        pictures, row = self._gallery.found.value.pictures, self._gallery.row_of(self._viewer.path)
        if pictures:
            place = 0 if row is None else min(max(row + places, 0), len(pictures) - 1)
            self._viewer.browse(self._gallery.path(pictures[place]))

    def move_to_new_board(self, name: str) -> None:
        try:
            board = moving.board_named(name)
        except InputError as error:
            self._messages.fail(error)
        else:
            self.move_to(board)

    def move_to(self, board: str) -> None:
        def moved(moves: list[Move]) -> None:
            self._follow(moves)
            where = f"to {board}" if board else "off the board"
            text = f"Moved {named(moves, moves[0][0])} {where}."
            self._messages.offer_undo(text, lambda: self._undo(moves, moving.move, made))

        gallery, listed = self._gallery, self.listed()
        hidden = [each for cover in listed for each in gallery.under(cover)]  # a stack goes whole
        folder, paths = gallery.folder.value / board, chain(self.paths(), map(gallery.path, hidden))
        known = {Path(each) for each in (*gallery.found.value.boards, "")}
        made = [
            gallery.folder.value / x for x in (Path(board), *Path(board).parents) if x not in known
        ]
        self._run(paths, lambda path: moving.move(path, folder / path.name), moved)

    def trash(self) -> None:
        def trashed(moves: list[Move]) -> None:
            if any(source == self._viewer.path for source, _ in moves):
                self._viewer.open(neighbour)
            text = f"Moved {named(moves, moves[0][0])} to the trash."
            self._messages.offer_undo(text, lambda: self._undo(moves, moving.take_from_trash))

        neighbour = self._neighbour()
        self._run(self.paths(), moving.trash, trashed)

    def _undo(
        self,
        moves: list[Move],
        move_back: Callable[[Path, Path], Move | None],
        new_boards: Sequence[Path] = (),
    ) -> None:
        def work(move: Move) -> Move | None:
            returned = move_back(move[1], move[0])
            with suppress(OSError):
                for board in new_boards:  # which were made for them
                    board.rmdir()
            return returned

        def done(returned: list[Move]) -> None:
            if not self._follow(returned) and move_back is moving.take_from_trash:
                self._viewer.open(returned[0][1])
            self._messages.confirm(f"Brought {named(returned, returned[0][1])} back.")

        self._run(moves, work, done)

    def _run(
        self,
        items: Iterable[Any],
        work: Callable[[Any], Move | None],
        then: Callable[[list[Move]], object],
    ) -> None:
        def run() -> None:
            self._moved.emit(moving.for_each(items, work), then)

        self._gallery.rearrange(run)

    def _conclude(self, outcome: Outcome[Move], then: Callable[[list[Move]], object]) -> None:
        if outcome.done:
            then(outcome.done)
        report_errors(outcome, self._messages)

    def _follow(self, moves: list[Move]) -> bool:
        """The canvas keeps its picture when that moves."""
        shown = self._viewer.path
        target = next((target for source, target in moves if source == shown), None)
        if target:
            self._viewer.open(target)
        return target is not None

    def _neighbour(self) -> Path | None:
        """The picture to turn to when the chosen ones go."""
        row, pictures = self._gallery.row_of(self._viewer.path), self._gallery.found.value.pictures
        if row is None:
            return None
        going = set(self.listed())
        others = (*pictures[row:], *reversed(pictures[:row]))
        return next((self._gallery.path(each) for each in others if each not in going), None)
