"""The chips for what the draft holds: its pictures, controls, LoRAs and later passes."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject, Signal
from PySide6.QtGui import QImage

from calotype import Request
from calotype.library import display_name
from calotype.request import rules
from calotype.request.conventions import OWN
from calotype_app.editor.chips import Chip, ChipBar
from calotype_app.editor.model_section import suggested_settings
from calotype_app.editor.model_status import ModelStatus, keep_of
from calotype_app.models.file_tile import preview_of
from calotype_app.session import Session


def _weighted(name: str, strength: float) -> str:
    return name if strength == 1 else f"{name} · {strength:g}"


class RequestChips(QObject):
    opened = Signal(str)  # the option whose controls are wanted

    def __init__(self, session: Session, bar: ChipBar) -> None:
        super().__init__(bar)
        self._session, self._draft = session, session.draft
        draft, editor = session.draft, session.editor
        watched = (draft.request, draft.muted, draft.muted_controls, editor.forecaster.facts)
        bar.add_source(
            self._chips,
            *watched,
            session.bench.document,
            editor.controls.maps,
            editor.library.listing,
        )

    def _chips(self) -> Iterator[Chip]:
        request, facts = self._draft.request.value, self._session.editor.forecaster.facts.value
        parts = self._like, self._pictures, self._regions, self._controls, self._loras, self._passes
        for part in parts:
            yield from part(request, facts)

    def _opener(self, option: str) -> Callable[[], object]:
        return partial(self.opened.emit, option)

    def _undoable(self, what: str, remove: Callable[[], object]) -> Callable[[], object]:
        return partial(self._draft.undoably, f"Removed {what}.", remove)

    def _pictures(self, request: Request, facts: ModelStatus) -> Iterator[Chip]:
        draft, show = self._draft, self._opener("image")
        if self._session.bench.document.value:  # the canvas takes their place
            request = rules.edited(request, {"image": None})
        if request.image:
            file = Path(str(request.image))
            remove = self._undoable("the start image", partial(draft.set_start_image, None))
            yield Chip("Start image", file.name, "picture", file, remove, show)
        if request.mask:
            remove = self._undoable("the mask", draft.remove_mask)
            yield Chip(
                "Mask", "Only this part changes", "brush", Path(str(request.mask)), remove, show
            )
        if request.extend:
            remove = self._undoable("the margins", partial(draft.reset, "extend"))
            hint = "Left {}, top {}, right {}, bottom {}".format(*request.extend)
            yield Chip("Extend", hint, "margins", None, remove, show)
        for number, each in enumerate(request.references if facts.heeds("references") else (), 1):
            remove = self._undoable("the picture", partial(draft.remove_reference, str(each)))
            file, show = Path(str(each)), self._opener("references")
            yield Chip(f"Image {number}", file.name, "picture", file, remove, show)

    def _regions(self, request: Request, facts: ModelStatus) -> Iterator[Chip]:
        for place, region in enumerate(request.regions):
            others = request.regions[:place] + request.regions[place + 1 :]
            remove = self._undoable("the region", partial(self._draft.edit, regions=others))
            file = Path(region.mask) if isinstance(region.mask, str | Path) else None
            yield Chip(" ".join(region.prompt.split()), "A region's prompt", "region", file, remove)

    def _controls(self, request: Request, facts: ModelStatus) -> Iterator[Chip]:
        for place, control in enumerate(request.controls):
            if place not in self._draft.muted_controls.value:
                report, file = facts.control(control), Path(str(control.picture))
                made = self._session.editor.controls.map_of(control)
                remove = partial(self._draft.remove_control, place)
                yield Chip(
                    _weighted(keep_of(control, report.kind).capitalize(), control.strength),
                    "Not used with this model" if report.refusal else file.name,
                    picture=made if isinstance(made, QImage) else file,
                    remove=self._undoable("the control", remove),
                    clicked=self._opener("controls"),
                    warns=bool(report.refusal),
                )

    def _loras(self, request: Request, facts: ModelStatus) -> Iterator[Chip]:
        for lora in request.loras:
            if (file := str(lora.file)) not in self._draft.muted.value:
                name, is_refused = display_name(Path(file)), bool(facts.refusal(file))
                yield Chip(
                    _weighted(name, lora.strength),
                    "Not used with this model" if is_refused else "LoRA",
                    "",
                    preview_of(self._session, Path(file)),
                    self._undoable("the LoRA", partial(self._draft.remove_lora, file)),
                    self._opener("loras"),
                    is_refused,
                )

    def _like(self, request: Request, facts: ModelStatus) -> Iterator[Chip]:
        if (like := request.conventions) is not OWN:
            yield Chip(
                f"Like {like.title}",
                f"Noise, prompt weights and steps work as in {like.title}",
                "reuse",
                remove=self._undoable("the conventions", partial(self._draft.reset, "like")),
                clicked=self._opener("like"),
            )

    def _passes(self, request: Request, facts: ModelStatus) -> Iterator[Chip]:
        if suggested_settings(facts):
            hint = "By its name, the model or a LoRA wants other settings"
            yield Chip("Check the steps", hint, clicked=self._opener("sigmas"), warns=True)
        for option, is_on, text, icon in (
            ("hires", request.hires, f"Hires {request.hires or 0:g}×", "enlarge"),
            ("upscale", request.upscale, "Upscale", "enlarge"),
            ("fix_faces", request.fix_faces, "Face repair", "face"),
            ("seamless", request.seamless, "Seamless", "repeat"),
            ("seed", request.seed is not None, f"Seed {request.seed}", "locked"),
        ):
            if is_on:
                names = ("seed", "variation") if option == "seed" else (option,)
                remove = partial(self._draft.reset, *names)
                yield Chip(text, icon=icon, remove=remove, clicked=self._opener(option))
