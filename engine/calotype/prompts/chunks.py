"""Prompts of any length for CLIP, which reads 75 tokens at a time."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from calotype.prompts.syntax import WeightedText, parse, parse_parentheses
from calotype.request.conventions import OWN, Conventions
from calotype.system.arrays import Floats

CHUNK_TOKENS = 75
CHUNK_LENGTH = CHUNK_TOKENS + 2  # with the start and end tokens

_COMMA_REACH = 20
_LONG_RUN = 8  # tokens; a shorter run of one weight is not cut
_SOLID_MEAN = 0.05  # of the mean magnitude

#: Text to token ids, without start and end tokens.
Tokenize = Callable[[str], Sequence[int]]


@dataclass(frozen=True)
class Embedding:
    """A textual inversion: a word that stands for trained vectors instead of tokens."""

    name: str
    identity: Hashable
    vectors: Mapping[str, Floats] = field(compare=False)  # by encoder role: [tokens, width]
    aliases: tuple[str, ...] = ()  # other words for it

    @property
    def length(self) -> int:
        return len(next(iter(self.vectors.values())))


@dataclass(frozen=True)
class _Vector:
    embedding: Embedding
    row: int


@dataclass(frozen=True)
class Chunk:
    """What CLIP encodes in one go. The default is the chunk of an empty prompt."""

    tokens: tuple[int | _Vector, ...] = ()
    token_weights: tuple[float, ...] = ()

    @property
    def count(self) -> int:
        return len(self.tokens)

    @property
    def end(self) -> int:
        """The position of the end token, where the pooled vector is read."""
        return self.count + 1

    def ids(self, start: int, end: int, pad: int) -> list[int]:
        """All 77 ids. Those that stand for an embedding's vectors are 0 until `splice`."""
        ids = [token if isinstance(token, int) else 0 for token in self.tokens]
        return [start, *ids, end, *[pad] * (CHUNK_TOKENS - self.count)]

    def splice(self, looked_up: Floats, role: str) -> Floats:
        """The [77, width] token vectors with embeddings put in, before positions are added."""
        spliced = looked_up.copy()
        for position, token in enumerate(self.tokens, start=1):
            if isinstance(token, _Vector):
                spliced[position] = token.embedding.vectors[role][token.row]
        return spliced

    def weights(self) -> Floats:
        weights = np.ones(CHUNK_LENGTH, np.float32)
        weights[1 : self.end] = self.token_weights
        return weights


def clip_chunks(
    prompt: str, tokenize: Tokenize, embeddings: Sequence[Embedding] = (), like: Conventions = OWN
) -> list[Chunk]:
    """At least one chunk. A full chunk ends at a comma among its last 20 tokens, as in A1111."""
    comma = tokenize(",")[0]
    by_name = {name.lower(): each for each in embeddings for name in (each.name, *each.aliases)}
    if like.syntax == "parentheses":
        return _filled_chunks(parse_parentheses(prompt), tokenize, by_name)
    chunks: list[Chunk] = []
    for section in parse(prompt):
        tokens: list[int | _Vector] = []
        weights: list[float] = []
        for span in section:
            for unit in _units(span.text, tokenize, by_name):
                tokens += unit
                weights += [span.weight] * len(unit)
                while len(tokens) > CHUNK_TOKENS:
                    cut = _cut(tokens, len(unit), comma)
                    chunks.append(Chunk(tuple(tokens[:cut]), tuple(weights[:cut])))
                    del tokens[:cut], weights[:cut]
        chunks.append(Chunk(tuple(tokens), tuple(weights)))
    if len(chunks) > 1 and not chunks[-1].count:
        chunks.pop()
    return chunks


def emphasise(
    encoded: Floats,
    weights: Floats,
    like: Conventions = OWN,
    empty: Callable[[], Floats | float] = lambda: 0.0,
) -> Floats:
    """An encoding of [tokens, width] with a weight for each token. `empty` encodes no prompt.

    A mean near zero says nothing of the encoding's size and dividing by it would blow the
    encoding up, so by our own convention the weights then stand as they are.
    """
    if (weights == 1).all():
        return encoded
    if like.weighting == "from-empty":
        return encoded + (weights[:, None] - 1) * (encoded - empty())
    scaled = encoded * weights[:, None]
    if like.weighting == "mean":
        before, after = (float(each.mean(dtype=np.float64)) for each in (encoded, scaled))
        is_sound = after != 0
    else:
        before, after = _solid_mean(encoded), _solid_mean(scaled)
        is_sound = before * after > 0
    return scaled * np.float32(before / after) if is_sound and like.weight_norm else scaled


def weighted_runs(prompt: str, like: Conventions) -> list[WeightedText]:
    """For an encoder that takes the whole prompt at once."""
    if like.syntax == "parentheses":
        return parse_parentheses(prompt)
    return [span for section in parse(prompt) for span in section]


def mentioned(prompt: str, names: Sequence[str]) -> list[str]:
    """Those of `names` that the prompt uses as embeddings."""
    if not names:
        return []
    pattern = _name_pattern(names)
    texts = (span.text for section in parse(prompt) for span in section)
    used = {name.lower() for text in texts for name in pattern.findall(text)}
    return [name for name in names if name.lower() in used]


def _name_pattern(names: Sequence[str]) -> re.Pattern[str]:
    """A whole name in any case, bare or after ComfyUI's `embedding:`."""
    choices = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.compile(rf"(?<![\w-])(?:embedding:)?({choices})(?![\w-])", re.IGNORECASE)


def _units(
    text: str, tokenize: Tokenize, embeddings: Mapping[str, Embedding]
) -> Iterator[Sequence[int | _Vector]]:
    """Single tokens, and embeddings whole."""
    pieces = _name_pattern(list(embeddings)).split(text) if embeddings else [text]
    for number, piece in enumerate(pieces):
        if number % 2 and (embedding := embeddings.get(piece.lower())):
            yield [_Vector(embedding, row) for row in range(embedding.length)]
        else:
            yield from ([int(token)] for token in tokenize(piece))


def _filled_chunks(
    spans: list[WeightedText], tokenize: Tokenize, embeddings: Mapping[str, Embedding]
) -> list[Chunk]:
    """As ComfyUI cuts them: at 75 tokens, unless a short run would be split."""
    chunks: list[list[tuple[int | _Vector, float]]] = [[]]
    for span in spans:
        for run in _runs(span.text, tokenize, embeddings):
            if len(run) < _LONG_RUN and len(chunks[-1]) + len(run) > CHUNK_TOKENS:
                chunks.append([])
            for token in run:
                if len(chunks[-1]) == CHUNK_TOKENS:
                    chunks.append([])
                chunks[-1].append((token, span.weight))
    return [Chunk(*zip(*chunk, strict=True)) for chunk in chunks]


def _runs(
    text: str, tokenize: Tokenize, embeddings: Mapping[str, Embedding]
) -> Iterator[Sequence[int | _Vector]]:
    """Each embedding, which must follow `embedding:`, and the text between them."""
    place = 0
    for match in _name_pattern(list(embeddings)).finditer(text) if embeddings else ():
        if match[0] != match[1] and (embedding := embeddings.get(match[1].lower())):
            yield tokenize(text[place : match.start()])
            yield [_Vector(embedding, row) for row in range(embedding.length)]
            place = match.end()
    yield tokenize(text[place:])


def _cut(tokens: list[int | _Vector], added: int, comma: int) -> int:
    """Where to end a chunk that the last `added` tokens have overfilled."""
    held = len(tokens) - added
    if held == CHUNK_TOKENS and tokens[held] != comma:
        reach = range(held - 1, held - 1 - _COMMA_REACH, -1)
        return next((position + 1 for position in reach if tokens[position] == comma), held)
    return held if held > 0 else CHUNK_TOKENS


def _solid_mean(values: Floats) -> float:
    mean = float(values.mean(dtype=np.float64))
    return mean if abs(mean) > _SOLID_MEAN * float(np.abs(values).mean()) else 0.0
