"""Writes prompts: from an idea, or about a picture. It is planned and run like a picture."""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cachetools import LRUCache

from calotype.errors import InputError, OptionName
from calotype.events import MemoryEvent, NoticeEvent, PromptEvent, StageEvent
from calotype.images import load_image
from calotype.images.pixels import Size, resized
from calotype.jobs.context import Events
from calotype.jobs.inputs import InputPicture, open_source
from calotype.jobs.tokens import answer, chat_stages
from calotype.library import examine, find, known, resolve
from calotype.library.model_cache import ModelCache, PreparedModel
from calotype.library.tools import Tools
from calotype.library.writers import Choice, found_writer, named_writer
from calotype.models.sizes import with_area
from calotype.models.text.language_model import Chat, KeyValueCache
from calotype.models.text.token_sampler import TokenSampler
from calotype.models.text.writers import Writer
from calotype.prompts import read_prompt
from calotype.prompts.writing import INSTRUCTION, PARAGRAPH, PHRASES, Brief, NoAnswer
from calotype.request import Request, rules
from calotype.request.items import MAX_PROMPT_CHARACTERS
from calotype.request.options import Given
from calotype.runtime import Runtime

#: Those of a request that matter to a prompt that is written by itself.
WRITING_OPTIONS = ("model", "parts", "loras", "writer", "seed", *rules.OF_DEVICE)
_SEEN_AREA, _SEEN_MULTIPLE = 640 * 640, 32
_SHOWN_EVERY = 0.04  # seconds
_SLOW_ON_A_CPU = 1000  # channels


@dataclass(frozen=True)
class Writing:
    """What is to be written, as far as headers tell."""

    writer: Writer
    brief: Brief
    picture: InputPicture | None
    chat: Chat
    notices: tuple[str, ...]


class Writers:
    """Keeps the last writer, so that its graphs and plans live on."""

    def __init__(self, models: ModelCache) -> None:
        self._models = models
        self._kept: LRUCache[Hashable, Writer] = LRUCache(1)

    def prepare(self, request: Request, image: Given | None = None, *, draws: bool) -> Writing:
        """Where nothing is drawn and there is no model, the request's parts are the writer."""
        prepared = None
        if draws or request.model is not None:
            parts = Tools(request).for_the_model.parts
            prepared = self._models.prepare(Request(model=request.model, parts=parts))
        picture = None if image is None else open_source(image)
        brief = _brief(request, prepared, describes=picture is not None)
        if not (brief.words or picture):
            raise InputError(
                "There is no idea to write from. Put some words in ", OptionName("prompt"), "."
            )
        (part, tower), is_own = _choice(request, prepared, sees=picture is not None)
        key = part.identity, part.config, tower and tower.identity
        if key not in self._kept:
            self._kept[key] = Writer.of(part, tower)
        writer, sizes = self._kept[key], [_seen_size(picture)] if picture else []
        runs = writer.runs(brief.system, brief.user, pictures=len(sizes))
        with part.reporting_file_errors():
            chat = Chat(writer.model, runs, sizes, brief.manner.tokens)
        notices = () if is_own else (f"{writer.name} writes the prompt.",)
        return Writing(writer, brief, picture, chat, notices)

    def clear(self) -> None:
        self._kept.clear()


def _choice(request: Request, prepared: PreparedModel | None, *, sees: bool) -> tuple[Choice, bool]:
    """The writer, and whether the user knows which it is."""
    near = prepared.path if prepared else None
    if named := [*filter(None, [request.writer]), *(() if prepared else request.parts)]:
        return named_writer(named, near, sees=sees), True
    own = list(prepared.applied.model.parts.values()) if prepared else []
    choice = found_writer(own, near, sees=sees)
    return choice, choice[0] in own


def _brief(request: Request, prepared: PreparedModel | None, *, describes: bool) -> Brief:
    manner = PARAGRAPH
    if prepared and prepared.applied.model.clip_syntax:
        manner = PHRASES
    elif prepared and request.references and not describes:
        manner = INSTRUCTION
    triggers = _triggers(request, prepared.path if prepared else None)
    return Brief(request.prompt, manner, triggers, describes=describes, like=request.conventions)


def _triggers(request: Request, model: Path | None) -> Iterator[str]:
    """Of its LoRAs, and the names of embeddings. A LoRA that is away is no concern here."""
    listed = {entry.path: entry for entry in known().of("lora")}
    paths = []
    for lora in request.loras:
        with suppress(InputError):
            paths.append(resolve(lora.file, "lora", near=model))
    with suppress(InputError):  # a tag's strength may still be a wildcard
        tagged = (find(tag.name, "lora", near=model) for tag in read_prompt(request.prompt).loras)
        paths += [found.path for found in tagged if found]
    for path in paths:
        with suppress(InputError):
            for words in (listed.get(path) or examine(path)).trigger_words:
                yield from words.split(",")
    yield from (entry.name for entry in known().of("embedding"))


def _seen_size(picture: InputPicture) -> Size:
    width, height = picture.size
    return with_area(picture.size, min(width * height, _SEEN_AREA), _SEEN_MULTIPLE)


class WritingJob:
    """The weights of the picture's model stay on the device, as far as there is room."""

    def __init__(self, writing: Writing, runtime: Runtime) -> None:
        self.writing, self._runtime = writing, runtime
        self.plan = runtime.plan(chat_stages(writing.chat), visiting=True)
        self.seconds: dict[str, float] = defaultdict(float)

    def events(
        self, seeds: Sequence[int], is_stopped: Callable[[], bool], first: int = 0
    ) -> Events[list[PromptEvent]]:
        """A prompt for each seed. `first` is the index of the first."""
        writing, runtime = self.writing, self._runtime
        runtime.begin(self.plan, cancelled=is_stopped)
        yield from map(NoticeEvent, (*writing.notices, *self._slowness()))
        yield self.memory()
        yield StageEvent("read", first)
        started, pictures = time.perf_counter(), []
        if picture := writing.picture:
            size = _seen_size(picture)
            pictures.append(resized(load_image(picture.file, needed=size).pixels, size))
        with writing.writer.model.part.reporting_file_errors():
            cache = writing.chat.read(runtime.run, pictures)
        self.seconds["read"] += time.perf_counter() - started
        prompts = []
        for index, seed in enumerate(seeds, first):
            yield StageEvent("write", index)
            prompts.append((yield from self._write(cache, seed, index)))
            while runtime.incidents:
                yield NoticeEvent(runtime.incidents.pop(0))
            yield self.memory()
            yield prompts[-1]
        return prompts

    def memory(self) -> MemoryEvent:
        return self._runtime.memory_event(self.plan.forecast)

    def _slowness(self) -> Iterator[str]:
        if self.plan.forecast.verdict == "streams":
            yield "The language model does not fit in memory, so it is streamed and writes slowly."
        if self._runtime.path == "cpu" and self.writing.writer.model.part.width > _SLOW_ON_A_CPU:
            yield "Without a GPU, a language model of this size takes seconds for each word."

    def _write(self, cache: KeyValueCache, seed: int, index: int) -> Events[PromptEvent]:
        writer, brief, chat = self.writing.writer, self.writing.brief, self.writing.chat
        tokens: list[int] = []
        since = time.perf_counter()
        for token in answer(self._runtime, chat, cache, TokenSampler(), seed):
            if token in writer.vocabulary.ends:
                break
            tokens.append(token)
            if (spent := time.perf_counter() - since) > _SHOWN_EVERY or len(tokens) == 1:
                self.seconds["write"] += spent
                text = brief.so_far(writer.vocabulary.text(tokens))
                yield PromptEvent(text, index, seed, len(tokens))
                since = time.perf_counter()
        self.seconds["write"] += time.perf_counter() - since
        try:
            text = brief.prompt(writer.vocabulary.text(tokens), is_cut=len(tokens) == chat.most)
            if len(text) > MAX_PROMPT_CHARACTERS:
                raise NoAnswer("made the prompt too long")
        except NoAnswer as failure:
            said = f"{writer.name} {failure}"
            if not brief.words:
                raise InputError(
                    f"{said}. Try again with another ", OptionName("seed"), "."
                ) from None
            yield NoticeEvent(f"{said}, so yours is kept. Another try may do better.")
            return PromptEvent(brief.idea, index, seed, len(tokens), "kept")
        return PromptEvent(text, index, seed, len(tokens), "written")
