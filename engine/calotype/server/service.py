"""What both sets of routes share: the chosen model, the library's names, and the waiting jobs."""

import asyncio
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import Any

from starlette.requests import Request as HttpRequest

from calotype import demo, library
from calotype.engine import Engine
from calotype.errors import CalotypeError, Cancelled, InputError, Message, OptionName
from calotype.jobs.job import Description
from calotype.library import Wanted
from calotype.request import Request, rules
from calotype.request.picture_data import PictureData
from calotype.server import guards
from calotype.server.guards import Refusal
from calotype.server.queues import JobQueue, Ticket
from calotype.server.terms import in_client_terms

_HASH = re.compile(r"\s*\[[0-9a-fA-F]{8,64}\]$")  # that A1111 puts after a title
_MOST_DISTILLED_CFG = 2.5
_FEW_STEPS = 16


@dataclass
class Remarks:
    """What a reply says besides its pictures."""

    ignored: list[str] = field(default_factory=list)  # the names of settings
    notices: list[str] = field(default_factory=list)

    def to_data(self) -> dict[str, list[str]]:
        notices = map(in_client_terms, dict.fromkeys(self.notices))
        return {"ignored": sorted(set(self.ignored)), "notices": list(notices)}


class Service:
    def __init__(self, queue: JobQueue, usual: Callable[[], Request]) -> None:
        self._queue, self._usual = queue, usual
        self.chosen_model: Path | None = None  # by a client, in place of the usual one
        self.tickets: list[Ticket] = []  # unfinished, oldest first
        self.describe: Callable[[Request], Description] = Engine().describe  # takes no device

    def request_for(self, model: Path | None, remarks: Remarks | None = None) -> Request:
        """The usual settings with that model. A client cannot switch off a LoRA that misfits."""
        usual, model = self._usual(), model or self.chosen_model
        if model is None or model == (usual_model := library.resolve_model(usual.model)):
            return usual
        family, loras = library.examine(model).family, []
        for lora in usual.loras:
            path = library.resolve(lora.file, "lora", near=usual_model)
            if library.examine(path).family in (None, family):
                loras.append(replace(lora, file=path))
            elif remarks:
                remarks.notices.append(f"{path.name} is for another model, and is left out.")
        return rules.edited(usual, {"model": model, "loras": loras})

    def suited(self, given: dict[str, Any], usual: Request, remarks: Remarks) -> dict[str, Any]:
        """Without what would spoil a distilled model. Clients send CFG 7 and 20 steps to any."""
        spoils = {name: given.get(name, 1) > _MOST_DISTILLED_CFG for name in ("cfg", "hires_cfg")}
        if not any(spoils.values()) and "steps" not in given:
            return given
        described = self.describe(rules.first_pass(usual))
        own, steps = described.request, described.request.steps or 0
        if own.cfg != 1:
            return given
        has_few_steps = described.defaults.cfg == 1 and described.defaults.steps <= _FEW_STEPS
        if has_few_steps or described.preset:
            spoils["steps"] = given.get("steps", 0) >= max(2 * steps, 12)
        for name in filter(spoils.get, spoils):
            value = steps if name == "steps" else own.cfg
            why = f" is {value:g}, as this model was distilled for, not {given[name]:g}."
            remarks.notices.append(Message(OptionName(name), why))
        return {name: value for name, value in given.items() if not spoils.get(name)}

    def current_title(self) -> str:
        current = library.resolve_model(self.request_for(None).model)
        titles = (title for title, path in self.titles("model").items() if path == current)
        return next(titles, library.display_name(current))

    def titles(self, wanted: Wanted) -> dict[str, Path]:
        """Each file of a kind by its name, with its folder where names are shared."""
        in_prompts = wanted in ("lora", "embedding")  # which find those near the model too
        near = library.resolve_model(self.request_for(None).model) if in_prompts else None
        paths = library.installed(wanted, near)
        if wanted == "model":
            paths = [library.resolve_model(self._usual().model), *paths, demo.model_path()]
        elif wanted == "control":
            paths = [*paths, demo.control_path()]
        names = {p: demo.NAME if demo.is_demo(p) else library.display_name(p) for p in paths}
        uses = Counter(names.values())
        return {(n if uses[n] == 1 else f"{p.parent.name}/{p.name}"): p for p, n in names.items()}

    def find(self, name: str, wanted: Wanted, remarks: Remarks) -> Path | None:
        """A client's name is only compared with the library's. It is never a path to open."""
        name = _HASH.sub("", name.strip())
        if PureWindowsPath(name).anchor or "://" in name or ".." in PureWindowsPath(name).parts:
            raise InputError("A path or a URL is never opened. Name a file of the library.")
        if path := self.titles(wanted).get(name):
            return path
        found = library.find(name, wanted)
        remarks.notices += [found.doubt] if found and found.doubt else []
        return found.path if found else None

    def require(self, name: str, wanted: Wanted, remarks: Remarks) -> Path:
        if path := self.find(name, wanted, remarks):
            return path
        raise InputError(f"The library has no {wanted} named {name!r:.120}.")

    async def run(
        self,
        http: HttpRequest,
        request: Request,
        remarks: Remarks,
        described: PictureData | None = None,
    ) -> Ticket:
        """Waits for the job, and cancels it if the client hangs up."""
        if request.count > guards.MAX_PICTURES:
            raise InputError(f"One request may ask for {guards.MAX_PICTURES} pictures at most.")
        if len(self.tickets) >= guards.MAX_WAITING_JOBS:
            raise Refusal(429, f"{guards.MAX_WAITING_JOBS} jobs are waiting. Try again later.")
        ticket = Ticket(request, described)
        self.tickets.append(ticket)
        hanging_up = asyncio.ensure_future(_cancel_on_hanging_up(http, ticket))
        try:
            self._queue.submit(ticket)
            error = await asyncio.shield(asyncio.wrap_future(ticket.outcome))
        finally:
            hanging_up.cancel()
            ticket.cancel()
            self.tickets.remove(ticket)
        remarks.notices += ticket.notices
        if isinstance(error, Cancelled):
            remarks.notices.append("The job was stopped.")
        elif isinstance(error, CalotypeError):
            raise error
        elif error:
            raise CalotypeError(f"Calotype met a fault of its own: {error!r}.")
        return ticket

    def cancel_all(self) -> None:
        for ticket in list(self.tickets):
            ticket.cancel()


async def _cancel_on_hanging_up(http: HttpRequest, ticket: Ticket) -> None:
    while (await http.receive())["type"] != "http.disconnect":
        pass
    ticket.cancel()
