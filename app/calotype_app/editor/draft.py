"""The settings of the next job, as the controls hold them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from calotype import InputError, Lora, Request, demo
from calotype.explore import has_wildcards
from calotype.request import Control, rules
from calotype.request.request import FORMAT_VERSION, MAX_SEED, random_seed, seeded
from calotype_app.core.messages import Messages
from calotype_app.core.settings import WindowSettings
from calotype_app.core.watched import Watched

MODEL_FIELDS, FILE_FIELDS = rules.in_scope("model"), rules.reset_by("model")
REMEMBERED_MODELS = 500


class Draft:
    """A field that is None follows the model. A seed that is not None is locked."""

    def __init__(self, settings: WindowSettings, messages: Messages) -> None:
        remembered = settings.remembered
        #: The user's, while that of a restored picture stands in for it. That one lasts as long
        #: as the picture's model and seed do, and is never saved.
        self._own_precision: Any = None
        self.request = remembered(
            "request", Request(), _parse, lambda each: self._preferred(each).to_dict()
        )
        #: The files of LoRAs that are switched off, and the places of such controls.
        self.muted = remembered("muted_loras", frozenset[str](), _files, sorted)
        self.muted_controls = remembered("muted_controls", frozenset[int](), _places, sorted)
        self.wildcards = remembered("wildcards", True, bool, bool)
        self.last_seed = Watched[int | None](None)
        self._by_model = remembered("model_settings", dict[str, Any](), documents, dict)
        self._messages = messages

    def edit(self, **fields: Any) -> None:
        """Options that contradict these, or that lose what they need, go back to their defaults."""
        if fields.keys() & {"model", "precision"} or fields.get("seed", 0) is None:
            fields = {"precision": self._preferred(self.request.value).precision} | fields
            self._own_precision = None
        try:
            self.request.set(rules.edited(self.request.value, fields))
        except InputError as error:
            self._messages.fail(error, topic=self)
        else:
            self._messages.withdraw(self)

    def reset(self, *names: str) -> None:
        self.edit(**rules.defaults(names))

    def snapshot(self) -> Callable[[], None]:
        """What brings the draft back to how it is now."""
        parts: list[Watched[Any]] = [self.muted, self.muted_controls, self.wildcards, self.request]
        values = [part.value for part in parts]

        def bring_back() -> None:
            for part, value in zip(parts, values, strict=True):
                part.set(value)

        return bring_back

    def undoably(self, said: str, change: Callable[[], object]) -> None:
        """Makes the change, and tells of it with an offer to take it back."""
        undo = self.snapshot()
        change()
        self._messages.offer_undo(said, undo)

    def choose_model(self, model: str | None, *, same_kind: bool) -> None:
        """With the settings that it last had. A new one takes over those of one like it."""
        model = _as_chosen(model)
        if model == self.request.value.model:
            return
        self._remember_model()
        fields = rules.defaults(() if same_kind else MODEL_FIELDS)
        if data := self._by_model.value.get(model or demo.NAME):
            try:
                fields = rules.values_of(Request.from_dict(data), (*FILE_FIELDS, *MODEL_FIELDS))
            except InputError:
                self._messages.tell("This model's saved settings cannot be read, so are left out.")
        if self.request.value.image:  # these would crop it, or drop its mask
            fields = {name: fields[name] for name in fields.keys() - {"size", "seamless"}}
            fields |= {} if same_kind else rules.defaults(["size", "seamless"])
        self.edit(model=model, **fields)

    def use_model_defaults(self) -> None:
        self.reset(*MODEL_FIELDS)

    def next_example(self) -> None:
        examples, prompt = demo.EXAMPLE_PROMPTS, self.request.value.prompt
        place = examples.index(prompt) + 1 if prompt in examples else 0
        self.edit(prompt=examples[place % len(examples)])

    def note_seed(self, seed: int | None) -> None:
        """That of the picture shown, which is the one that the lock keeps."""
        if seed is not None and 0 <= seed <= MAX_SEED:
            self.last_seed.set(seed)

    def toggle_seed_lock(self) -> None:
        if self.request.value.seed is not None:
            self.reset("seed", "variation")
        else:
            self.edit(seed=random_seed() if self.last_seed.value is None else self.last_seed.value)

    def vary(self, amount: float, *, anew: bool = False) -> None:
        old = self.request.value.variation
        seed = random_seed() if anew or old is None else old[0]
        self.edit(variation=(seed, amount) if amount else None)

    def set_start_image(self, file: str | None) -> None:
        self.edit(
            image=file, **rules.defaults(["mask", "only_masked", "extend", "size", "upscale"])
        )

    def remove_mask(self) -> None:
        self.reset("mask", "only_masked")

    def add_reference(self, file: str) -> None:
        if file not in self.request.value.references:
            self.edit(references=(*self.request.value.references, file))

    def remove_reference(self, file: str) -> None:
        self.edit(references=[each for each in self.request.value.references if each != file])

    def remove_part(self, file: str) -> None:
        self.edit(parts=[each for each in self.request.value.parts if each != file])

    def add_lora(self, file: str, strength: float | None = None) -> None:
        if all(lora.file != file for lora in self.request.value.loras):
            self.edit(loras=(*self.request.value.loras, Lora(file, strength or 1.0)))
        self.switch_lora(file, on=True)

    def remove_lora(self, file: str) -> None:
        self.edit(loras=[lora for lora in self.request.value.loras if lora.file != file])
        self.switch_lora(file, on=True)

    def change_lora(self, file: str, **strengths: Any) -> None:
        loras = self.request.value.loras
        self.edit(
            loras=[replace(lora, **strengths) if lora.file == file else lora for lora in loras]
        )

    def switch_lora(self, file: str, *, on: bool) -> None:
        self.muted.set(self.muted.value - {file} if on else self.muted.value | {file})

    def add_control(self, control: Control) -> None:
        self.edit(controls=(*self.request.value.controls, control))

    def change_control(self, place: int, **fields: Any) -> None:
        controls: list[Any] = list(self.request.value.controls)
        controls[place] = vars(controls[place]) | fields  # which `edit` checks
        self.edit(controls=controls)

    def remove_control(self, place: int) -> None:
        controls, others = self.request.value.controls, self.muted_controls.value - {place}
        self.muted_controls.set(frozenset(each - (each > place) for each in others))
        self.edit(controls=controls[:place] + controls[place + 1 :])

    def switch_control(self, place: int, *, on: bool) -> None:
        muted = self.muted_controls.value
        self.muted_controls.set(muted - {place} if on else muted | {place})

    def switched_on(self) -> Request:
        request, muted = self.request.value, self.muted_controls.value
        return replace(
            request,
            loras=tuple(lora for lora in request.loras if lora.file not in self.muted.value),
            controls=tuple(c for place, c in enumerate(request.controls) if place not in muted),
        )

    def restore(self, request: Request) -> None:
        self._remember_model()
        self.muted.set(frozenset())
        self.muted_controls.set(frozenset())
        if has_wildcards(request):  # a picture records its prompt as the model read it
            self.wildcards.set(False)
        self._own_precision = self._preferred(self.request.value).precision
        request = replace(request, model=_as_chosen(request.model))
        self.request.set(rules.on_this_machine(request, self.request.value))

    def adopt(self, fields: Mapping[str, Any]) -> None:
        """As `edit`, for settings that come with their model and LoRAs."""
        self._remember_model()
        self.muted.set(frozenset())
        self.edit(**fields)

    def seeded(self, request: Request) -> Request:
        """With its seed drawn now, so that a job that is resumed makes the same pictures."""
        request = seeded(request)
        self.last_seed.set(request.seed)
        return request

    def _preferred(self, request: Request) -> Request:
        return replace(request, precision=self._own_precision or request.precision)

    def _remember_model(self) -> None:
        request = self.request.value
        name, data = str(request.model or demo.NAME), request.to_dict()
        own = {field: data[field] for field in ("version", *FILE_FIELDS, *MODEL_FIELDS)}
        others = [each for each in self._by_model.value.items() if each[0] != name]
        self._by_model.set(dict([*others[1 - REMEMBERED_MODELS :], (name, own)]))


def documents(data: Any) -> dict[str, dict[str, Any]]:
    """Settings by name. Each is checked when it is used, so that many cost nothing at the start."""
    return {str(name): dict(each) for name, each in dict(data).items()}


def _as_chosen(model: str | Path | None) -> str | None:
    """A picture names the demo by its file, and the chooser by no file at all."""
    return None if model is None or demo.is_demo(Path(model)) else str(model)


def _parse(data: Any) -> Request:
    """An earlier release's settings are for new work, so they take today's meaning."""
    is_earlier = data["version"] in range(1, FORMAT_VERSION)
    return Request.from_dict(data | {"version": FORMAT_VERSION} if is_earlier else data)


def _files(data: Iterable[object]) -> frozenset[str]:
    return frozenset(map(str, data))


def _places(data: Iterable[int]) -> frozenset[int]:
    return frozenset(map(int, data))
