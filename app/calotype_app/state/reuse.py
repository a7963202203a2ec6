"""Taking some of a picture's settings into the controls. The rest stay as they are."""

from pathlib import Path
from typing import Any

from calotype import InputError, demo, provenance
from calotype_app.state.editor import Editor
from calotype_app.state.messages import Messages
from calotype_app.worker.serial import SerialWorker


class Reuse:
    def __init__(self, editor: Editor, worker: SerialWorker, messages: Messages) -> None:
        self._editor, self._worker, self._messages = editor, worker, messages

    def take(self, picture: Path, options: tuple[str, ...], label: str) -> None:
        self._worker.submit(lambda: _values(picture, options), lambda v: self._apply(v, label))

    def _apply(self, values: dict[str, Any], label: str) -> None:
        draft = self._editor.draft
        before, undo = draft.request.value, draft.snapshot()
        if "model" in values:
            self._editor.opener.choose_model(values.pop("model"))
        draft.edit(**values)
        for lora in values.get("loras", ()):
            draft.switch_lora(lora.file, on=True)
        if draft.request.value != before:
            self._messages.offer_undo(f"Reused: {label}.", undo)


def _values(picture: Path, options: tuple[str, ...]) -> dict[str, Any]:
    restored = provenance.restore(picture)
    values = {name: getattr(restored.request, name) for name in options}
    chief = options[0]
    if values[chief] in (None, ()) and restored.notice:  # it is not to be had here
        raise InputError(restored.notice)
    if values.get("model") and demo.is_demo(Path(values["model"])):
        values["model"] = None
    return values
