"""The one download that may be under way."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from calotype import Cancelled, InputError, library
from calotype.library import Download
from calotype.system.units import file_size
from calotype_app.core.messages import Action
from calotype_app.core.services import Services
from calotype_app.core.watched import Watched
from calotype_app.models.library import Library

REPORT_SECONDS = 0.1
STEADY_SECONDS = 3.0  # of arriving bytes, before their speed is trusted


@dataclass(frozen=True)
class ActiveDownload:
    offer: Download
    done: int = 0
    total: int = 0  # 0 until the hub has answered
    waiting: str = ""  # why nothing arrives just now
    seconds_left: float | None = None

    @property
    def fraction(self) -> float:
        return self.done / self.total if self.total else 0


class Pace:
    """The speed since the last wait. What earlier attempts left does not count."""

    _since: tuple[float, int] | None = None

    def seconds_left(self, progress: "library.Progress", now: float) -> float | None:
        if progress.waiting or not progress.total:
            self._since = None
            return None
        began, had = self._since = self._since or (now, progress.done)
        if now - began < STEADY_SECONDS or not had < progress.done < progress.total:
            return None
        return (progress.total - progress.done) * (now - began) / (progress.done - had)


def terms(offer: Download) -> str:
    """What the user must be able to read before the download."""
    return " ".join(offer.restrictions) or f"Licence: {offer.licence}."


class Downloads:
    def __init__(self, services: Services, library: Library, use: Callable[[str], object]) -> None:
        """`use` chooses a model."""
        self.active = Watched[ActiveDownload | None](None)
        self._library, self._messages = library, services.messages
        self._page, self._use = services.page, use
        self._worker = services.new_worker("downloads")
        #: The name of one that was neither finished nor cancelled.
        self._unfinished = services.settings.remembered("download", "", str, str)
        self._cancel = threading.Event()
        self._last: Download | None = None
        self._then: Callable[[], object] | None = None
        self._report_due = 0.0
        self._told_wait = ""

    def offer(
        self,
        offer: Download,
        why: str,
        then: Callable[[], object] | None = None,
        *,
        topic: object = None,
    ) -> None:
        action = Action(f"Download {file_size(offer.size)}", lambda: self.start(offer, then))
        self._messages.tell(f"{why} {terms(offer)}", action, topic=topic)

    def offer_unfinished(self) -> None:
        """Once, for the download that the last run left."""

        def left() -> Download | None:
            with suppress(InputError):  # the catalogue may have changed
                offer = library.joined([library.offer_named(name) for name in names])
                return offer if offer and offer.lacking(library.known()) else None
            return None

        def tell(offer: Download | None) -> None:
            if offer and not self.active.value:
                resume = Action("Resume the download", lambda: self.start(offer))
                self._messages.tell(f"{offer.title} has not been downloaded in full.", resume)

        if names := self._unfinished.value.split():
            self._unfinished.set("")
            self._worker.submit(left, tell)

    def start(self, offer: Download, then: Callable[[], object] | None = None) -> None:
        """`then` is called once the files are there."""
        if active := self.active.value:
            self._messages.tell(f"One download at a time: {active.offer.title} is under way.")
        else:
            self._last, self._then = offer, then
            self._unfinished.set(offer.name)
            self._cancel.clear()
            self._messages.clear()
            self.active.set(ActiveDownload(offer))
            self._worker.submit(
                lambda: self._fetch(offer), lambda files: self._done(offer, files), self._failed
            )

    def resume(self) -> None:
        if self._last:
            self.start(self._last, self._then)

    def cancel(self) -> None:
        self._unfinished.set("")
        self.stop()

    def stop(self) -> None:
        self._cancel.set()

    def _fetch(self, offer: Download) -> tuple[Path, ...]:
        pace = Pace()

        def report(progress: "library.Progress") -> None:
            if (now := time.monotonic()) >= self._report_due:
                self._report_due, left = now + REPORT_SECONDS, pace.seconds_left(progress, now)
                active = ActiveDownload(
                    offer, progress.done, progress.total, progress.waiting, left
                )
                self._worker.post(self._follow, active)

        def tell(notice: str) -> None:
            self._worker.post(self._messages.tell, notice)

        return library.download(offer, report, self._cancel.is_set, tell)

    def _follow(self, active: ActiveDownload | None) -> None:
        wait = f"{active.offer.title}: {active.waiting}" if active and active.waiting else ""
        if wait != self._told_wait:
            self._messages.withdraw(self)
            # Another notice keeps its place: the status bar also says that the download waits.
            self._told_wait = "" if self._messages.notice.value else wait
            if self._told_wait:
                self._messages.tell(wait, topic=self)
        self.active.set(active)

    def _done(self, offer: Download, files: tuple[Path, ...]) -> None:
        self._unfinished.set("")
        news = f"{offer.title} has been downloaded."
        if offer.family and self._page.value != "models":  # where its card has this button
            self._messages.tell(news, Action("Use this model", lambda: self._use(str(files[0]))))
        else:
            self._messages.confirm(news)
        self._rest()
        if self._then:
            self._then()

    def _failed(self, error: BaseException) -> None:
        if not isinstance(error, Cancelled):
            self._messages.fail(error, Action("Resume the download", self.resume))
        self._rest()

    def _rest(self) -> None:
        self._follow(None)
        self._library.scan()
