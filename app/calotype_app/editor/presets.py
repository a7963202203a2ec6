"""Named settings, and the prompts that have been used."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from calotype import InputError, Request
from calotype.request import OPTIONS, rules
from calotype_app.core.services import Services
from calotype_app.editor.draft import Draft, documents

#: How a picture is made, without what it shows or starts from.
PRESET_FIELDS = [
    name
    for name, option in OPTIONS.items()
    if option.scope in ("model", "picture") or option.group == "finish"
    if name not in ("prompt", "regions")
]
KEPT_PROMPTS = 500


class Presets:
    def __init__(self, services: Services, draft: Draft) -> None:
        self.saved = services.settings.remembered("presets", dict[str, Any](), documents, dict)
        self._draft, self._messages = draft, services.messages

    def names(self) -> list[str]:
        return sorted(self.saved.value, key=str.casefold)

    def save(self, name: str) -> None:
        data, before = self._draft.switched_on().to_dict(), self.saved.value
        if data["upscale"]:  # which is no part of a preset, and then has the upscaler
            data["upscaler"] = None
        self.saved.set(before | {name: {key: data[key] for key in ("version", *PRESET_FIELDS)}})
        verb = "Replaced" if name in before else "Saved"
        self._messages.offer_undo(f"{verb} the preset {name}.", lambda: self.saved.set(before))

    def delete(self, name: str) -> None:
        before = self.saved.value
        self.saved.set({other: data for other, data in before.items() if other != name})
        self._messages.offer_undo(f"Deleted the preset {name}.", lambda: self.saved.set(before))

    def apply(self, name: str) -> None:
        try:
            request = Request.from_dict(self.saved.value[name])
        except InputError as error:
            self._messages.fail(error)
            return
        adopt = partial(self._draft.adopt, rules.values_of(request, PRESET_FIELDS))
        self._draft.undoably(f"The settings are those of {name}.", adopt)


class History:
    def __init__(self, services: Services) -> None:
        #: The newest first.
        self.prompts = services.settings.remembered("history", tuple[str, ...](), _texts, list)
        self._messages = services.messages

    def note(self, prompt: str) -> None:
        if prompt.strip():
            self._keep(prompt, *self.prompts.value)

    def clear(self) -> None:
        before = self.prompts.value
        self.prompts.set(())
        self._messages.offer_undo(
            "Cleared the prompt history.", lambda: self._keep(*self.prompts.value, *before)
        )

    def _keep(self, *prompts: str) -> None:
        self.prompts.set(tuple(dict.fromkeys(prompts))[:KEPT_PROMPTS])


def _texts(data: Iterable[object]) -> tuple[str, ...]:
    return tuple(map(str, data))
