"""Encodes the prompts."""

import hashlib
from collections.abc import Iterator, Sequence

from calotype.errors import InputError
from calotype.events import Event
from calotype.jobs.defaults import uses_negative
from calotype.jobs.operations.base import Preparation
from calotype.jobs.operations.references import Reference
from calotype.jobs.running import Running
from calotype.library.opened import PreparedModel
from calotype.models.base import Conditioning, TextStage
from calotype.models.seeing import Seeing
from calotype.prompts import prompt_at_steps
from calotype.request import Request
from calotype.runtime import Stage

Prompts = tuple[str, ...]  # the prompt, and the negative one if CFG is on

MAX_TEXTS = 64


class EncodeText(Preparation):
    """Edits such as `[a:b:0.5]` give a pass several texts. It encodes those asked for."""

    def __init__(
        self, request: Request, prepared: PreparedModel, references: Sequence[Reference]
    ) -> None:
        self._request, self._prepared = request, prepared
        self._seen = references if isinstance(prepared.applied.model, Seeing) else ()
        self.texts: dict[Prompts, TextStage] = {}
        self.encoded: dict[Prompts, Conditioning] = {}

    def for_pass(self, steps: int, steps_before: int = 0) -> list[Prompts]:
        """The prompts of each step."""
        at_steps = self._at_steps(steps, steps_before)
        wanted = dict.fromkeys([*self.texts, *at_steps])
        if len(wanted) > MAX_TEXTS:
            raise InputError(f"The edits in the prompts make over {MAX_TEXTS} texts. Use fewer.")
        self.texts = {prompts: self.texts.get(prompts) or self._text(prompts) for prompts in wanted}
        return at_steps

    @property
    def token_counts(self) -> tuple[int, ...]:
        """Of the longest text of each prompt."""
        variants = list(dict.fromkeys(self._at_steps(self._request.steps or 1, 0)))[:MAX_TEXTS]
        counts = (self._text(prompts).token_counts for prompts in variants)
        return tuple(map(max, zip(*counts, strict=True)))

    def _at_steps(self, steps: int, steps_before: int) -> list[Prompts]:
        prompts = self._prepared.prompts[: 1 + uses_negative(self._request)]
        if self._request.old_prompt_rules or self._prepared.applied.model.prediction == "flow":
            return [prompts] * steps
        each = (prompt_at_steps(text, steps, steps_before=steps_before) for text in prompts)
        return list(zip(*each, strict=True))

    def _text(self, prompts: Prompts) -> TextStage:
        model, embeddings = self._prepared.applied.model, tuple(self._prepared.embeddings.values())
        if isinstance(model, Seeing):
            return model.text_with(prompts, self._seen)
        return model.text(
            prompts, self._request.clip_skip, embeddings, pad_prompts=self._request.old_prompt_rules
        )

    def stages(self) -> list[Stage]:
        graphs = dict.fromkeys(graph for text in self.texts.values() for graph in text.graphs)
        return [Stage("text", tuple(graphs), on_cpu=self._request.text_on_cpu)] if graphs else []

    def prepare(self, job: Running) -> Iterator[Event]:
        seen = tuple(hashlib.sha256(each.pixels.tobytes()).digest() for each in self._seen)
        for prompts, text in self.texts.items():
            key = (text.key, seen, self._prepared.applied.text_key, self._request.text_on_cpu)
            if (conditioning := job.encodings.get(key)) is None:
                yield from job.load(*self.stages())
                with job.timed():
                    conditioning = job.encodings[key] = text.encode(job.run)
                yield job.memory()
            self.encoded[prompts] = conditioning
