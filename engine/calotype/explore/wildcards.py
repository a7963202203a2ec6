"""Expands the templates of Dynamic Prompts: `{a|b}`, `__name__`, variables and wraps."""

import math
import re
from bisect import bisect, insort
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from random import Random
from typing import NamedTuple

from calotype.errors import InputError
from calotype.explore import wildcard_syntax as syntax
from calotype.explore.batches import MAX_PICTURES, one_by_one
from calotype.explore.wildcard_files import WildcardFiles, wildcard_folders
from calotype.explore.wildcard_syntax import TextPool
from calotype.library.styles import with_style_texts
from calotype.request import Request, Style
from calotype.request.items import MAX_PROMPT_CHARACTERS

MAX_DEPTH = 20
MAX_CHOICES = 2000  # made for one prompt
MAX_READ = 500_000  # characters of templates, for one prompt

_RANDOM, _IN_TURN, _EVERY = "~", "@", "!"
_ASSIGNMENT = re.compile(r"\$\{[\s\w-]++\??=")  # which leaves the spaces around it behind
_ELLIPSIS = re.compile(r"\.{3,}|[\u1801\u2026\u22ee-\u22f1\ufe19]+")
#: The space after an option, which stays only where two words would touch, as in `{big |}cat`.
#: No prompt can hold half a surrogate pair.
_SOFT_SPACE = "\ud800"
_NEEDED_SPACE = re.compile(rf"(?<=[^\s{_SOFT_SPACE}]){_SOFT_SPACE}++(?=[\w(\[<])")


def has_wildcards(request: Request) -> bool:
    return any(map(syntax.has_syntax, _templates(request)))


def with_wildcards(
    requests: Sequence[Request], folders: Sequence[Path] = (), *, combinations: bool = False
) -> list[Request]:
    """A request for each picture, whose seed makes its choices. `folders` are searched first.

    With `combinations`, each picture is made once for every way to choose.
    """
    files = WildcardFiles([*folders, *wildcard_folders()])
    turns: dict[object, int] = {}  # the cells of a grid share a seed, and so a turn
    expanded: list[Request] = []
    for request in one_by_one(with_style_texts(requests)):
        if combinations:
            made = _combinations(request, files, MAX_PICTURES - len(expanded))
        else:
            turn = turns.setdefault((request.seed, request.variation), len(turns))
            made = [_Expansion(files, request.seed).of_request(request, _RANDOM, turn)]
        expanded += (_with_texts(request, texts) for texts in made)
    return expanded


def _templates(request: Request) -> list[str]:
    of_styles = (text for style in request.styles for text in (style.prompt, style.negative))
    return [
        request.prompt,
        request.negative,
        *(each.prompt for each in request.regions),
        *of_styles,
    ]


def _with_texts(request: Request, texts: Sequence[str]) -> Request:
    """The inverse of `_templates`. A style that has come to nothing is left out."""
    prompt, negative, *rest = texts
    regions = tuple(replace(region, prompt=rest.pop(0)) for region in request.regions)
    of_styles = zip(request.styles, rest[::2], rest[1::2], strict=True)
    styles = tuple(Style(style.name, *own) for style, *own in of_styles if any(own))
    return replace(request, prompt=prompt, negative=negative, regions=regions, styles=styles)


def _combinations(request: Request, files: WildcardFiles, room: int) -> list[tuple[str, ...]]:
    odometer, made = _Odometer(), []
    for turn in range(room):
        made.append(
            _Expansion(files, request.seed, turn, odometer).of_request(request, _EVERY, turn)
        )
        if not odometer.advance():
            return list(dict.fromkeys(made))
    raise InputError(
        f"Every combination makes over {MAX_PICTURES:,} pictures. Leave some choices to chance, "
        "as in {~a|b} and __~name__."
    )


class _Odometer:
    """Goes through every sequence of decisions, although later ones depend on earlier ones."""

    def __init__(self) -> None:
        self._digits: list[list[int]] = []  # each a value, and how many it can have
        self._place = 0

    def below(self, size: int) -> int:
        if self._place == len(self._digits):
            self._digits.append([0, size])
        digit = self._digits[self._place]
        self._place += 1
        digit[1] = size  # a random choice on the way may have led elsewhere this time
        return digit[0] % size

    def advance(self) -> bool:
        """False after the last."""
        del self._digits[self._place :]
        self._place = 0
        while self._digits and self._digits[-1][0] + 1 >= self._digits[-1][1]:
            self._digits.pop()
        if self._digits:
            self._digits[-1][0] += 1
        return bool(self._digits)


class _Context(NamedTuple):
    variables: dict[str, "_Value"]
    method: str
    turn: int  # how often a choice that goes in turn has been made before
    depth: int = 0

    def choosing(self, method: str) -> "_Context":
        """As in Dynamic Prompts, `!` cannot ask for every combination inside a single choice."""
        return self._replace(method=method) if method in (_RANDOM, _IN_TURN) else self


@dataclass(frozen=True)
class _Value:
    text: str
    is_final: bool = False
    variables: dict[str, "_Value"] | None = None  # an argument sees those of where it was written


class _Expansion:
    def __init__(
        self,
        files: WildcardFiles,
        seed: int | None,
        run: int = 0,
        odometer: _Odometer | None = None,
    ) -> None:
        self._files, self._odometer = files, odometer or _Odometer()
        # Only `random()` is promised to give the same numbers in every Python.
        self._random = Random((seed or 0) + (run << 64)).random
        self._choices_left, self._reading_left = MAX_CHOICES, MAX_READ

    def of_request(self, request: Request, method: str, turn: int) -> tuple[str, ...]:
        """The negative prompt, regions and styles see the prompt's variables."""
        context, texts = _Context({}, method, turn), []
        for template in _templates(request):
            self._choices_left, self._reading_left = MAX_CHOICES, MAX_READ
            text = _finished(
                self._of(syntax.without_comments(template, keep_remarks=True), context)
            )
            texts.append(text.strip() if _ASSIGNMENT.search(template) else text)
        return tuple(texts)

    def _of(self, text: str, context: _Context) -> str:
        self._reading_left -= len(text)
        self._spend(1, text, context.depth)
        nodes, context = syntax.parse(text), context._replace(depth=context.depth + 1)
        for node in nodes:  # they hold for the whole text, also before where they stand
            if isinstance(node, syntax.Assignment):
                self._assign(node, context)
        result = ""
        for node in nodes:
            result += node if isinstance(node, str) else self._of_node(node, context)
            _refuse_long(len(result))
        return result

    def _spend(self, choices: int, text: str, depth: int = 0) -> None:
        self._choices_left -= choices
        if depth > MAX_DEPTH or self._choices_left < 0 or self._reading_left < 0:
            raise InputError(
                f"Wildcards nest more than {MAX_DEPTH} deep, make more than {MAX_CHOICES:,} "
                f"choices or read more than {MAX_READ:,} characters, at {text!r:.60}. "
                "Does one of them name itself?"
            )

    def _assign(self, node: syntax.Assignment, context: _Context) -> None:
        self._spend(1, node.text)
        if node.overwrites or node.name not in context.variables:
            text = self._of(node.text, context) if node.is_immediate else node.text
            context.variables[node.name] = _Value(text, node.is_immediate)

    def _of_node(self, node: syntax.Node, context: _Context) -> str:
        match node:
            case syntax.Alternatives():
                return self._variant(node, context.choosing(node.method))
            case syntax.Wildcard():
                pool, inner = self._open(node, context)
                return node.otherwise if pool is None else self._join(pool, 1, None, inner)
            case syntax.Variable():
                return self._variable(node, context)
            case syntax.Group(text, keeps_braces=True):
                return "{" + self._of(text, context) + "}"
            case syntax.Group(text):
                return self._of(text.strip(), context)
            case syntax.Wrap(wrapper, inner_text):
                around = _ELLIPSIS.split(self._of(wrapper, context), maxsplit=1)
                return around[0] + self._of(inner_text, context) + "".join(around[1:])
        return ""

    def _variable(self, node: syntax.Variable, context: _Context) -> str:
        if (value := context.variables.get(node.name)) is None:
            if node.default is None:
                raise InputError(
                    f"The variable ${{{node.name}}} has no value. Set it with "
                    f"${{{node.name}=text}}, or give a default, as in ${{{node.name}:text}}."
                )
            value = _Value(node.default)
        if value.is_final:
            self._spend(1, value.text)
            return value.text
        if value.variables is not None:
            context = context._replace(variables=dict(value.variables))
        return self._of(value.text, context)

    def _open(self, node: syntax.Wildcard, context: _Context) -> tuple[TextPool | None, _Context]:
        """Its entries and their context. None where it is only part of a word."""
        context = context.choosing(node.method)
        name = _finished(self._of(node.name, context)) if "{" in node.name else node.name
        if (pool := self._files.pool(name)) is None:
            if not node.otherwise:
                raise self._files.absence(name)
            self._spend(1, name)
        given = {key: _Value(text, variables=context.variables) for key, text in node.arguments}
        return pool, context._replace(variables=context.variables | given)

    def _variant(self, node: syntax.Alternatives, context: _Context) -> str:
        pool, is_file = node.options, False
        only = (
            syntax.parse(pool.texts[0].strip()) if node.has_count and len(pool.texts) == 1 else ()
        )
        if len(only) == 1 and isinstance(only[0], syntax.Wildcard):  # different entries of it
            entries, inner = self._open(only[0], context)
            if entries is not None:
                pool, context, is_file = entries, inner, True
        size = len(pool.texts)
        least, most = node.least, max(size, node.least) if node.most is None else node.most
        if context.method == _RANDOM:
            wanted = least + int(self._random() * (most - least + 1))
        else:
            counts = range(min(least, size), min(most, size) + 1)
            if context.method == _EVERY:
                wanted = counts[self._odometer.below(len(counts))]
            else:
                wanted, turn = _count_in_turn(counts, size, context.turn)
                context = context._replace(turn=turn)
        return self._join(pool, wanted, node.separator, context, is_file=is_file)

    def _join(
        self,
        pool: TextPool,
        wanted: int,
        separator: str | None,
        context: _Context,
        is_file: bool = True,
    ) -> str:
        """That many different entries, each expanded before the next is chosen."""
        wanted = min(wanted, len(pool.texts))
        self._spend(0 if wanted else 1, "")
        if wanted > MAX_CHOICES:
            self._spend(wanted, pool.texts[0])
        if context.method == _RANDOM:
            indices = self._drawn(pool, wanted)
        elif context.method == _EVERY:
            indices = _different(len(pool.texts), wanted, self._odometer.below)
        else:
            rounds, place = divmod(context.turn, math.perm(len(pool.texts), wanted))
            indices = _arrangement(len(pool.texts), wanted, place)
            context = context._replace(turn=rounds)
        chosen, length = [], 0
        for index in indices:
            entry = pool.texts[index]
            if is_file:  # what an entry sets ends with it
                self._reading_left -= len(entry)
                self._spend(0, entry)
                own = context._replace(variables=dict(context.variables))
                text = syntax.without_comments(entry)
                text = self._of(text if separator is None else text.strip(), own)
                text = text.strip() if _ASSIGNMENT.search(entry) else text
            else:
                text = self._of(entry.strip(), context) + _SOFT_SPACE * entry[-1:].isspace()
            chosen.append(text)
            _refuse_long(length := length + len(text) + len(separator or ""))
        return (separator or "").join(chosen)

    def _drawn(self, pool: TextPool, wanted: int) -> Iterator[int]:
        if pool.is_even:
            yield from _different(len(pool.texts), wanted, lambda size: int(self._random() * size))
            return
        ends, weights = pool.ends, list(pool.weights) if wanted > 1 else []
        for drawn in range(1, wanted + 1):
            yield (index := min(bisect(ends, self._random() * ends[-1]), len(ends) - 1))
            if drawn < wanted:
                self._spend(len(weights) // MAX_CHOICES, pool.texts[index])
                weights[index] = 0
                ends = list(accumulate(weights))


def _different(size: int, wanted: int, below: Callable[[int], int]) -> Iterator[int]:
    """`below` chooses among those that are left."""
    taken: list[int] = []
    for left in range(size, size - wanted, -1):
        index = below(left)
        for earlier in taken:
            index += earlier <= index
        insort(taken, index)
        yield index


def _arrangement(size: int, wanted: int, place: int) -> Iterator[int]:
    """The one at that place among all arrangements, in dictionary order."""
    digits = {}
    for left in range(size - wanted + 1, size + 1):
        place, digits[left] = divmod(place, left)
    return _different(size, wanted, digits.__getitem__)


def _count_in_turn(counts: range, size: int, turn: int) -> tuple[int, int]:
    """The least count comes first. Also gives the turn among the arrangements of that count."""
    sizes = []
    for count in counts:
        sizes.append(math.perm(size, min(count, MAX_CHOICES)))
        if sum(sizes) > turn:
            break
    rounds, place = divmod(turn, sum(sizes))
    index = bisect(list(accumulate(sizes)), place)
    return counts[index], rounds * sizes[index] + place - sum(sizes[:index])


def _finished(text: str) -> str:
    return _NEEDED_SPACE.sub(" ", text).replace(_SOFT_SPACE, "")


def _refuse_long(length: int) -> None:
    if length > MAX_PROMPT_CHARACTERS:
        limit = f"{MAX_PROMPT_CHARACTERS:,}"
        raise InputError(f"Wildcards make the prompt longer than {limit} characters.")
