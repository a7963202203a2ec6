"""The controls: which file keeps what of a picture, and the maps that they follow."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace
from pathlib import Path
from typing import Any

from PySide6.QtGui import QImage

import calotype
from calotype import ImageEvent, InputError, Request, images, library
from calotype.library import Entry, family_title
from calotype.library.tools import map_by_name
from calotype.request import Control
from calotype.request.items import CANNY_THRESHOLDS
from calotype_app.core.inputs import InputFiles
from calotype_app.core.messages import explain
from calotype_app.core.pictures import to_qimage
from calotype_app.core.services import Services
from calotype_app.core.watched import Watched
from calotype_app.editor.draft import Draft
from calotype_app.editor.forecaster import Forecaster
from calotype_app.editor.model_status import Keep, ModelStatus, keep_of

MapKey = tuple[object, str, object, object]  # the picture, the kind of map, and what shapes that


class ControlChooser:
    def __init__(
        self, services: Services, draft: Draft, forecaster: Forecaster, inputs: InputFiles
    ) -> None:
        #: A control file that was dropped before any picture.
        self.waiting = Watched[Entry | None](None)
        #: Each control's map or why there is none; None while it is being made.
        self.maps = Watched[dict[MapKey, QImage | str | None]]({})
        self._draft, self._forecaster, self._inputs = draft, forecaster, inputs
        self._messages, self._engine = services.messages, services.engine
        self._chooser, self._mapper = services.new_worker("controls"), services.new_worker("maps")
        for source in (draft.request, forecaster.facts):
            source.changed.connect(self._make_maps)
        inputs.previews.rewritten.connect(self._make_again)

    def map_of(self, control: Control) -> QImage | str | None:
        return self.maps.value.get(_key(control), QImage())

    def add(self, picture: Path) -> None:
        waiting = self.waiting.value
        self.waiting.set(None)

        def work(model: calotype.Description) -> Control:
            self._inputs.wait()
            images.load_image(picture, needed=(64, 64))
            fields = _for_file(waiting) if waiting else _chosen(model, "edges")
            usual: dict[str, Any] = {"strength": model.defaults.control_strength}
            return Control(picture=picture, **usual | fields)

        self._with_model(work, self._draft.add_control)

    def keep(self, place: int, keep: Keep) -> None:
        """With a file that does that for the chosen model."""
        control = self._draft.request.value.controls[place]
        report = self._forecaster.facts.value.control(control)
        if keep == "map" and report.kind == "controlnet" and not report.refusal:
            self._draft.change_control(place, map="none", **_thresholds("none"))
            return

        def change(fields: dict[str, Any]) -> None:
            if self._draft.request.value.controls[place : place + 1] == (control,):
                self._messages.withdraw(self)
                self._draft.change_control(place, **fields)

        self._with_model(lambda model: _chosen(model, keep), change)

    def use_file(self, entry: Entry, place: int | None = None) -> None:
        """For that control, or else the last, or else the next picture."""
        controls = self._draft.request.value.controls
        if not controls:
            self.waiting.set(entry)
            self._messages.tell(
                f"{entry.name} is a control. Drop the picture that it is to follow."
            )
            return
        place = len(controls) - 1 if place is None else place
        self._draft.change_control(place, **_for_file(entry, controls[place]))

    def _with_model(
        self, work: Callable[[calotype.Description], Any], done: Callable[[Any], object]
    ) -> None:
        request = self._draft.request.value
        plain = Request(model=request.model, parts=request.parts)
        self._chooser.submit(
            lambda: work(self._engine.describe(plain)),
            done,
            lambda error: self._messages.fail(error, topic=self),
        )

    def _make_again(self, picture: Path) -> None:
        maps = self.maps.value.items()
        self.maps.set({key: made for key, made in maps if Path(str(key[0])) != picture})
        self._make_maps()

    def _make_maps(self) -> None:
        request, facts, known = self._draft.request.value, self._forecaster.facts.value, self.maps
        wanted: dict[MapKey, Control] = {
            _key(each): each
            for each in request.controls
            if each.map != "depth" or _has_depth_model(facts, each)
        }
        new = [key for key in wanted if key not in known.value]
        # While a threshold is dragged, the last map stays until the next is made.
        last = {key[:2]: made for key, made in known.value.items()}
        known.set({key: known.value.get(key, last.get(key[:2])) for key in wanted})
        for key in new:
            alike = [other for other in wanted if other[:2] == key[:2]]
            task = key[:2], alike.index(key)  # which replaces that of the last thresholds
            self._make_map(key, task, replace(request, controls=(wanted[key],)))

    def _make_map(self, key: MapKey, task: Hashable, request: Request) -> None:
        def make() -> QImage:
            self._inputs.wait()
            on_cpu = replace(request, device="cpu", kernels="auto", memory=None, previews=False)
            with calotype.Engine() as engine:  # the window's would stop its job to start this one
                events = list(engine.control_map(on_cpu))
            return next(to_qimage(e.pixels) for e in events if isinstance(e, ImageEvent))

        def keep(made: QImage | str) -> None:
            if key in self.maps.value:
                self.maps.set(self.maps.value | {key: made})

        self._mapper.submit(make, keep, lambda error: keep(explain(error)), key=task)


def _key(control: Control) -> MapKey:
    if control.map == "none":  # a drawing is inverted only for a ControlNet that follows lines
        return control.picture, control.map, control.file, control.type
    return control.picture, control.map, control.low, control.high


def _has_depth_model(facts: ModelStatus, control: Control) -> bool:
    """As far as is known: until the facts have been read, the map waits."""
    report = facts.controls.get((control.file, control.map))
    lacking = report.lacking.files if report and report.lacking else ()
    return report is not None and all(file.role != "depth" for file in lacking)


def _chosen(model: calotype.Description, keep: Keep) -> dict[str, Any]:
    """The fields of a Control. A ready-made map starts with the file for edges."""
    edits = "references" in model.effective
    choice = library.control_choice(model.path, "edges" if keep == "map" else keep, edits=edits)
    if choice is None:
        name = "the demo model" if model.is_demo else family_title(model.family)
        raise InputError(
            f"Calotype knows no file that keeps a picture's {keep} with {name}. "
            "If you have one, drop it on this window."
        )
    fields = {
        "file": choice.file,
        "map": "none" if keep == "map" else choice.map,
        "type": choice.type,
    }
    return (
        fields
        | _thresholds(fields["map"])
        | ({"strength": 1.0, "start": 0.0, "end": 1.0} if edits else {})
    )


def _for_file(entry: Entry, old: Control | None = None) -> dict[str, Any]:
    """Only its name tells what a ControlNet follows. The row shows the guess, and the map."""
    if entry.kind == "ip-adapter":
        return {"file": entry.path, "map": "none", "type": "style"} | _thresholds("none")
    kind = map_by_name(entry.name) or (old.map if old and old.map != "none" else "canny")
    is_ready_made = old is not None and keep_of(old) == "map"
    made = "none" if is_ready_made else kind
    return {"file": entry.path, "map": made, "type": None} | _thresholds(made)


def _thresholds(kind: object) -> dict[str, Any]:
    """Only edges have any."""
    return {} if kind == "canny" else dict(zip(("low", "high"), CANNY_THRESHOLDS, strict=True))
