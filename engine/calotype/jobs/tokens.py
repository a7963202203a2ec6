"""A chat with a language model on a device: its stages, and its answer token by token."""

import itertools
from collections.abc import Iterator

import numpy as np

from calotype.errors import DeviceError, Remedy
from calotype.models.text.language_model import Chat, KeyValueCache
from calotype.models.text.token_sampler import TokenSampler
from calotype.runtime import Runtime, Stage
from calotype.system.arrays import Floats

_MOST_REPLAYS = 3


def chat_stages(chat: Chat) -> list[Stage]:
    advice = "Choose a smaller language model"
    return [
        Stage("read", chat.readers, advice=advice),
        Stage("write", (chat.writer,), tiling="off", advice=advice),
    ]


def answer(
    runtime: Runtime, chat: Chat, cache: KeyValueCache, sampler: TokenSampler, seed: int
) -> Iterator[int]:
    """As many tokens as the chat has room for. The caller knows which of them end an answer."""
    rng = np.random.default_rng(seed)
    tokens: list[int] = []
    runtime.prepare(chat.writer)
    entries = runtime.entries

    def logits() -> Floats:
        """A device that was started again has lost the answer's keys, so it reads that again."""
        nonlocal entries
        first = len(tokens)
        for replays in itertools.count():
            for count in range(first, len(tokens) + 1):
                found = chat.logits(runtime.run, cache, tokens[:count])
            if entries == runtime.entries:
                break
            if replays == _MOST_REPLAYS:
                raise DeviceError(f"{runtime.info.name} keeps failing.", Remedy.USE_CPU)
            first, entries = 0, runtime.entries
        if not np.isfinite(found.max()):
            raise DeviceError(
                "The language model gave numbers that are not finite. Its file may be damaged."
            )
        return found

    while len(tokens) < chat.most:
        tokens.append(sampler.draw(logits(), set(tokens), rng))
        yield tokens[-1]
