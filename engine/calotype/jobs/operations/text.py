"""Encodes the prompts."""

from collections.abc import Iterator

from calotype.events import Event
from calotype.jobs.defaults import uses_negative
from calotype.jobs.running import Running
from calotype.jobs.workflow import Preparation
from calotype.library.opened import PreparedModel
from calotype.models.base import Conditioning, TextStage
from calotype.request import Request
from calotype.runtime import Stage

Prompts = tuple[str, ...]  # the prompt, and the negative one if CFG is on


class EncodeText(Preparation):
    def __init__(self, request: Request, prepared: PreparedModel) -> None:
        self._request, self._prepared = request, prepared
        self._prompts: Prompts = prepared.prompts[: 1 + uses_negative(request)]
        model, embeddings = prepared.applied.model, tuple(prepared.embeddings.values())
        self.texts: dict[Prompts, TextStage] = {
            self._prompts: model.text(self._prompts, request.clip_skip, embeddings)
        }
        self.encoded: dict[Prompts, Conditioning] = {}

    def at_each_step(self, steps: int) -> list[Prompts]:
        return [self._prompts] * steps

    @property
    def token_counts(self) -> tuple[int, ...]:
        counts = (text.token_counts for text in self.texts.values())
        return tuple(map(max, zip(*counts, strict=True)))

    def stages(self) -> list[Stage]:
        graphs = dict.fromkeys(graph for text in self.texts.values() for graph in text.graphs)
        return [Stage("text", tuple(graphs), on_cpu=self._request.text_on_cpu)]

    def prepare(self, job: Running) -> Iterator[Event]:
        for prompts, text in self.texts.items():
            key = (text.key, self._prepared.applied.text_key, self._request.text_on_cpu)
            if (conditioning := job.encodings.get(key)) is None:
                yield from job.load(*self.stages())
                with job.timed():
                    conditioning = job.encodings[key] = text.encode(job.run)
                yield job.memory()
            self.encoded[prompts] = conditioning
