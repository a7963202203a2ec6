"""Pictures whose prompts are written first. Each is a job of its own, planned for its prompt."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

from calotype.events import (
    Event,
    Forecast,
    ImageEvent,
    MemoryEvent,
    NoticeEvent,
    PromptEvent,
    StageEvent,
    StepEvent,
)
from calotype.jobs.context import Events
from calotype.jobs.writing import WritingJob
from calotype.request import Request
from calotype.request.items import MAX_PROMPT_CHARACTERS
from calotype.request.request import nth_picture, seeded

#: Prompts are written ahead, since on a small GPU the writer and the denoiser take turns.
_AT_ONCE = 16
_VERDICTS = "fits", "streams", "cannot-run"


def as_typed(request: Request) -> Request:
    return replace(request, write_prompt=False, writer=None)


def at_its_longest(request: Request, writing: WritingJob) -> Request:
    """For a forecast: with as many tokens as may be written."""
    prompt = f"{'a ' * writing.writing.chat.most}{request.prompt}"
    return as_typed(
        replace(request, prompt=prompt) if len(prompt) <= MAX_PROMPT_CHARACTERS else request
    )


def joined(writing: Forecast, picture: Forecast) -> Forecast:
    worse = max(picture, writing, key=lambda each: _VERDICTS.index(each.verdict))
    return replace(
        picture,
        verdict=worse.verdict,
        advice=worse.advice,
        peak_bytes=max(writing.peak_bytes, picture.peak_bytes),
        stages=writing.stages + picture.stages,
    )


class WrittenPictures:
    """Their events read as those of one job."""

    def __init__(
        self,
        request: Request,
        plan_writing: Callable[[], Events[WritingJob]],
        draw: Callable[[Request], Iterator[Event]],
        is_stopped: Callable[[], bool],
    ) -> None:
        self._request, self._is_stopped = seeded(request), is_stopped
        self._plan_writing, self._draw = plan_writing, draw
        self._seconds: Counter[str] = Counter()
        self._denoising = 0.0  # seconds that a picture takes

    def events(self) -> Iterator[Event]:
        told = set()
        for event in self._events():
            if not (isinstance(event, NoticeEvent) and event.text in told):
                yield event
            if isinstance(event, NoticeEvent):
                told.add(event.text)

    def _events(self) -> Iterator[Event]:
        count = self._request.count
        for first in range(0, count, _AT_ONCE):
            own = [
                nth_picture(self._request, n) for n in range(first, min(first + _AT_ONCE, count))
            ]
            writing = yield from self._plan_writing()
            seeds = [each.seed or 0 for each in own]
            prompts = yield from writing.events(seeds, self._is_stopped, first)
            self._seconds.update(writing.seconds)
            memory = writing.memory()
            for request, prompt in zip(own, prompts, strict=True):
                for event in self._draw(_with_prompt(request, prompt)):
                    yield self._in_the_whole(event, prompt.index, memory)

    def _in_the_whole(self, event: Event, index: int, writing: MemoryEvent) -> Event:
        count = self._request.count
        match event:
            case StageEvent():
                return replace(event, index=index)
            case StepEvent():
                if event.fraction < 1:
                    self._denoising = event.seconds_left / (1 - event.fraction)
                left = event.seconds_left + (count - 1 - index) * self._denoising
                return replace(event, seconds_left=left, fraction=(index + event.fraction) / count)
            case MemoryEvent():
                peaks = {**writing.stage_peaks, **event.stage_peaks}
                forecast = joined(writing.forecast, event.forecast)
                return MemoryEvent(event.use, forecast, max(peaks.values(), default=0), peaks)
            case ImageEvent():
                self._seconds.update(event.seconds)
                return replace(event, index=index, seconds=dict(self._seconds))
        return event


def _with_prompt(request: Request, prompt: PromptEvent) -> Request:
    if prompt.state == "written":
        request = replace(request, prompt=prompt.text, idea=request.prompt)
    return as_typed(request)
