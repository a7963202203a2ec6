"""The settings of the next job, as the controls hold them."""

import secrets
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from calotype import InputError, Lora, Request, demo
from calotype.request import MAX_SEED, OPTIONS
from calotype_app.state.messages import Messages
from calotype_app.state.settings import Settings
from calotype_app.state.watched import Watched

#: What suits one kind of model and is wrong for another.
MODEL_FIELDS = ("size", "steps", "cfg", "guidance", "sampler", "schedule", "clip_skip")
#: What belongs to this computer and not to a picture, and so stays when a picture's are restored.
MACHINE_FIELDS = [name for name, each in OPTIONS.items() if not each.of_picture and name != "count"]


class Draft:
    """A field that is None follows the model. A seed that is not None is locked."""

    def __init__(self, settings: Settings, messages: Messages) -> None:
        self.request = settings.remembered("request", Request(), _parse, Request.to_dict)
        #: The files of LoRAs that are switched off.
        self.muted = settings.remembered("muted_loras", frozenset[str](), _files, sorted)
        self.last_seed = Watched[int | None](None)
        self._messages = messages

    def edit(self, **fields: Any) -> None:
        if "prompt" in fields or "negative" in fields:
            fields.setdefault("old_prompt_rules", False)
        try:
            self.request.set(replace(self.request.value, **fields))
        except InputError as error:
            self._messages.fail(error, topic=self)
        else:
            self._messages.withdraw(self)

    def choose_model(self, model: str | None, *, same_kind: bool) -> None:
        if model != self.request.value.model:
            reset = () if same_kind else (*MODEL_FIELDS, "hires_steps")
            overrides = dict.fromkeys(("prediction", "zero_terminal_snr", *reset))
            self.edit(model=model, parts=(), fast_decode=False, **overrides)

    def use_model_defaults(self) -> None:
        self.edit(**dict.fromkeys(MODEL_FIELDS))

    def next_example(self) -> None:
        examples, prompt = demo.EXAMPLE_PROMPTS, self.request.value.prompt
        place = examples.index(prompt) + 1 if prompt in examples else 0
        self.edit(prompt=examples[place % len(examples)])

    def note_seed(self, seed: int | None) -> None:
        """That of the picture shown, which is the one that the lock keeps."""
        if seed is not None and 0 <= seed <= MAX_SEED:
            self.last_seed.set(seed)

    def toggle_seed_lock(self) -> None:
        last = _random_seed() if self.last_seed.value is None else self.last_seed.value
        self.edit(seed=last if self.request.value.seed is None else None)

    def set_start_image(self, file: str | None) -> None:
        strength = self.request.value.strength if file else None
        self.edit(image=file, mask=None, strength=strength, size=None)

    def set_mask(self, file: Path | None) -> None:
        """A second pass would redraw what the mask keeps, so a mask switches it off."""
        self.edit(mask=file, hires=None if file else self.request.value.hires)

    def add_reference(self, file: str) -> None:
        if file not in self.request.value.references:
            self.edit(references=(*self.request.value.references, file))

    def remove_reference(self, file: str) -> None:
        self.edit(references=[each for each in self.request.value.references if each != file])

    def remove_part(self, file: str) -> None:
        self.edit(parts=[each for each in self.request.value.parts if each != file])

    def add_lora(self, file: str) -> None:
        if all(lora.file != file for lora in self.request.value.loras):
            self.edit(loras=(*self.request.value.loras, Lora(file)))
        self.switch_lora(file, on=True)

    def remove_lora(self, file: str) -> None:
        self.edit(loras=[lora for lora in self.request.value.loras if lora.file != file])
        self.switch_lora(file, on=True)

    def set_lora_strength(self, file: str, strength: float) -> None:
        loras = self.request.value.loras
        self.edit(loras=[Lora(file, strength) if lora.file == file else lora for lora in loras])

    def switch_lora(self, file: str, *, on: bool) -> None:
        self.muted.set(self.muted.value - {file} if on else self.muted.value | {file})

    def restore(self, request: Request) -> None:
        kept = {name: getattr(self.request.value, name) for name in MACHINE_FIELDS}
        self.muted.set(frozenset())
        self.request.set(replace(request, **kept))

    def seeded(self, request: Request) -> Request:
        """With its seed drawn now, so that a job that is resumed makes the same pictures."""
        seed = _random_seed() if request.seed is None else request.seed
        self.last_seed.set(seed)
        return replace(request, seed=seed)


def _parse(data: Any) -> Request:
    """The first release's ways are kept for its pictures and jobs, but not for new work."""
    request = Request.from_dict(data)
    if data["version"] == 1:
        return replace(request, precision="auto", old_prompt_rules=False)
    return request


def _files(data: Iterable[object]) -> frozenset[str]:
    return frozenset(map(str, data))


def _random_seed() -> int:
    return secrets.randbits(32)
