"""The output folder, and a safe place for the pictures that it refuses."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from PySide6.QtCore import QObject, Signal

from calotype import ImageEvent, InputError
from calotype.system.files import data_folder, output_folder
from calotype_app.state.messages import Action, Messages
from calotype_app.state.preferences import Preferences
from calotype_app.state.watched import Watched
from calotype_app.worker import generation
from calotype_app.worker.serial import SerialWorker


class Output(QObject):
    choice_wanted = Signal()  # the user asks for the dialog
    chosen = Signal()
    recovered = Signal(object)  # the new path of the last picture that came out of `unsaved`

    def __init__(
        self, preferences: Watched[Preferences], worker: SerialWorker, messages: Messages
    ) -> None:
        super().__init__()
        self.folder = Watched(Path(preferences.value.output_folder or output_folder()))
        self.unsaved = data_folder() / "unsaved"
        self._preferences, self._worker, self._messages = preferences, worker, messages

    def choose(self, folder: Path) -> None:
        self._preferences.update(output_folder=str(folder))
        self.folder.set(folder)
        self._messages.withdraw(self)
        self.recover()
        self.chosen.emit()

    def complain(self, error: BaseException, sequel: str = "") -> None:
        action = Action("Choose a folder…", self.choice_wanted.emit)
        self._messages.fail(error, action, sequel, topic=self)

    def save(self, picture: ImageEvent, done: Callable[[generation.Saved], object]) -> None:
        def answer(saved: generation.Saved) -> None:
            if saved.error:
                safe = f"in {self.unsaved}" if saved.path else "while Calotype stays open"
                self.complain(saved.error, f"The picture is safe {safe}, and the queue is paused.")
            else:
                self._messages.withdraw(self)
                self.recover()
            for notice in saved.notices:
                self._messages.tell_also(notice)
            done(saved)

        self._worker.submit(
            lambda: generation.save_picture(picture, self.folder.value, self.unsaved),
            answer,
            lambda error: answer(generation.Saved(None, error)),
        )

    def recover(self) -> None:
        def move() -> Path | None:
            with suppress(InputError):  # they stay safe where they are
                return generation.recover_unsaved(self.unsaved, self.folder.value)
            return None

        self._worker.submit(move, lambda moved: self.recovered.emit(moved) if moved else None)
