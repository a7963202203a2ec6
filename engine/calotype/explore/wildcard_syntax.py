"""The template language of Dynamic Prompts, read one level at a time.

What a node holds stays text until it is chosen, so an option that is never taken costs little.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise

from calotype.errors import InputError
from calotype.request.style import PLACEHOLDER

_LONGEST_NAME = 200
_NAME = r"[^\W\d][\w-]*+"
# As in any prompt, #1, #ff8800 and lettering in quotes are words.
_COMMENT = re.compile(
    r"""
      \\. | (?P<brace>[{}]) | "[^"{}\n]*+" | (?<![^\W_])__[\w*/-]{1,200}?__
    | (?P<comment>
          (?:(?<![^\s,{}|_])\#++(?!\S) | (?<![^\s,{}|])//).*+
        | (?<![\w*])/\*(?:[^*]|(?<!/)\*(?!/))*+\*/
      )
    | (?P<remark>(?<![^\s,])\#(?!\d|(?:[0-9a-fA-F]{3}){1,2}\b))
    """,
    re.VERBOSE,
)
_MARK = re.compile(r"\\.|(?P<tag><\w+:[^<>]*+>)|[$%]?\{|__(?=[^\s_}|])")
_BRACE = re.compile(r"\\.|[{}]")
_IN_BRACES = re.compile(r"\\.|[{|\[\]]|\$\$")
_IN_NAME = re.compile(rf"__|[{{}}|\n]|\((?=\s*{_NAME}\s*=)")
_IN_ARGUMENTS = re.compile(rf"\\.|[{{()]|,(?=\s*{_NAME}\s*=)")
_WEIGHT = re.compile(r"\s*+(\d{1,9}(?:\.\d{0,20})?|\.\d{1,20})::")
_HEAD = re.compile(
    r"""
    (?:\s*+(?P<method>[~!@]))?
    (?:\s*+(?P<count>\d{1,9}(?:-\d{0,9})?|-\d{1,9})\$\$(?:(?P<separator>[^${}]*+)\$\$)?)?
    """,
    re.VERBOSE,
)
_VARIABLE = re.compile(rf"\s*+(?P<name>{_NAME})\s*+(?:(?P<sign>\??=!?|:)(?P<text>.*))?", re.DOTALL)
_JSON = re.compile(r'\s*+"[^"\n]*+"\s*+:')
_PLAIN_NAME = re.compile(r"[\w/*.-]+")


class TextPool:
    """Texts to choose from, each perhaps with a weight such as `3::`. A weight of 0 is left out."""

    def __init__(self, entries: Iterable[str]) -> None:
        self.texts: list[str] = []
        self.weights: list[float] = []
        for entry in entries:
            given = _WEIGHT.match(entry) if "::" in entry else None
            if weight := float(given[1]) if given else 1.0:
                self.texts.append(entry[given.end() :] if given else entry)
                self.weights.append(weight)
        self.is_even = set(self.weights) <= {1.0}

    @cached_property
    def ends(self) -> list[float]:
        return list(accumulate(self.weights))


@dataclass(frozen=True)
class Alternatives:
    """`{a|b}`, or `{@1-2$$ and $$a|b}`"""

    options: TextPool
    method: str  # ~ for random, @ for in turn; otherwise that of what surrounds it
    least: int
    most: int | None  # None: all
    separator: str
    has_count: bool


@dataclass(frozen=True)
class Wildcard:
    """`__name__`, or `__@name(key=value)__`"""

    name: str
    method: str
    arguments: tuple[tuple[str, str], ...]
    #: In a word or a tag it may be part of a file's name. This stays if there is no such wildcard.
    otherwise: str = ""
    is_in_word: bool = False


@dataclass(frozen=True)
class Variable:
    """`${name}` or `${name:default}`"""

    name: str
    default: str | None


@dataclass(frozen=True)
class Assignment:
    """`${name=text}`. With `=!` it is expanded once, and with `?=` an earlier value stays."""

    name: str
    text: str
    is_immediate: bool
    overwrites: bool


@dataclass(frozen=True)
class Wrap:
    """`%{before ... after$$inner}`"""

    wrapper: str
    inner: str


@dataclass(frozen=True)
class Group:
    """Braces with nothing to choose. Those of JSON stay."""

    text: str
    keeps_braces: bool


Node = str | Alternatives | Wildcard | Variable | Assignment | Wrap | Group


def without_comments(text: str, *, keep_remarks: bool = False) -> str:
    """A remark such as `#words` may be a hashtag. If it is kept, the job's notice will name it."""
    if "#" not in text and "/" not in text:
        return text
    pieces, depth, place, kept_from = [], 0, 0, 0
    while mark := _COMMENT.search(text, place):
        place = mark.end()
        if mark["brace"]:
            depth = max(depth + (1 if mark[0] == "{" else -1), 0)
        elif mark["comment"] or (mark["remark"] and (depth or not keep_remarks)):
            if mark["remark"]:
                place = end if (end := text.find("\n", place)) >= 0 else len(text)
            pieces.append(text[kept_from : mark.start()])
            kept_from = place
    return "".join([*pieces, text[kept_from:]]).strip() if pieces else text


def has_syntax(text: str) -> bool:
    """Whether it is plainly a template. `{word}` alone is not: it may be meant as it stands."""
    try:
        for _ in range(3):  # far enough into JSON
            nodes = parse(without_comments(text))
            if any(not isinstance(node, str | Group) and not _is_doubtful(node) for node in nodes):
                return True
            text = " ".join(node.text for node in nodes if isinstance(node, Group))
    except InputError:  # a brace that is still open
        pass
    return bool(re.search(r"\{[^{}]*(\||\$\$)|(?<![^\W_])__[^\s_{}|][^\n{}|]{0,200}?__", text))


def _is_doubtful(node: Node) -> bool:
    return isinstance(node, Wildcard) and node.is_in_word


@lru_cache(maxsize=1024)
def parse(text: str) -> tuple[Node, ...]:
    return tuple(node for node in _Parser(text).nodes() if node != "")


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._closing: dict[int, int] = {}
        opened = []
        for mark in _BRACE.finditer(text):
            if mark[0] == "{":
                opened.append(mark.start())
            elif mark[0] == "}" and opened:
                self._closing[opened.pop()] = mark.start()

    def nodes(self) -> Iterator[Node]:
        text, place, done, tag_end = self._text, 0, 0, 0
        while mark := _MARK.search(text, place):
            start, place = mark.span()
            node: Node
            if mark["tag"]:
                tag_end, place = place, start + 1
                continue
            if mark[0] in (r"\{", r"\}"):
                node = mark[0][1]
            elif mark[0] == "__":
                if not (found := self._wildcard(start, done, is_in_tag=start < tag_end)):
                    continue
                node, place = found
            elif mark[0][0] != "\\":
                end = self._end_of(place - 1)
                if not (special := self._special(mark[0][0], place, end)):
                    start = place - 1
                node, place = special or self._braces(place, end), end + 1
            else:
                continue
            yield text[done:start]
            yield node
            done = place
        yield text[done:]

    def _end_of(self, brace: int) -> int:
        if brace not in self._closing:
            shown = self._text[brace : brace + 60]
            raise InputError(f"The brace at {shown!r} is never closed. Close it, or write \\{{.")
        return self._closing[brace]

    def _outside_braces(
        self, marks: re.Pattern[str], start: int, end: int
    ) -> Iterator[re.Match[str]]:
        while mark := marks.search(self._text, start, end):
            start = mark.end()
            if mark[0] == "{":
                start = self._end_of(mark.start()) + 1
            else:
                yield mark

    def _special(self, sign: str, start: int, end: int) -> Node | None:
        """None where `$` or `%` is just a sign before a choice, as in `${5|10}`."""
        text = self._text
        if sign == "$":
            if not (match := _VARIABLE.fullmatch(text, start, end)):
                return None
            value, how = match["text"] and match["text"].strip(), match["sign"] or ":"
            if how == ":":
                return Variable(match["name"], value)
            return Assignment(match["name"], value, how.endswith("!"), not how.startswith("?"))
        if sign == "%" and not ((head := _HEAD.match(text, start, end)) and head["count"]):
            for mark in self._outside_braces(_IN_BRACES, start, end):
                if mark[0] == "$$":
                    return Wrap(text[start : mark.start()].lstrip(), text[mark.end() : end].strip())
        return None

    def _braces(self, start: int, end: int) -> Node:
        text = self._text
        is_empty_json = start == end and text[max(start - 9, 0) : start - 1].rstrip().endswith('":')
        if is_empty_json or PLACEHOLDER.fullmatch(text, start - 1, end + 1):
            return text[start - 1 : end + 1]
        if _JSON.match(text, start, end):
            return Group(text[start:end], keeps_braces=True)
        head = _HEAD.match(text, start, end)
        assert head is not None  # all of it is optional
        edges, brackets = [head.end() - 1], 0
        for mark in self._outside_braces(_IN_BRACES, head.end(), end):
            brackets = max(brackets + (mark[0] == "[") - (mark[0] == "]"), 0)
            if mark[0] == "|" and not brackets:  # [a|b] alternates; it is no choice
                edges.append(mark.start())
            elif mark[0] == "$$" and len(edges) == 1:
                raise InputError(
                    f"Cannot read the count in {text[start - 1 : end + 1]!r:.60}. "
                    "Write it as in {2$$a|b|c} or {1-2$$a|b|c}."
                )
        options = [text[a + 1 : b] for a, b in pairwise([*edges, end])]
        if len(options) == 1 and not head[0] and not _WEIGHT.match(options[0]):
            return Group(options[0], keeps_braces=False)
        low, dash, high = (head["count"] or "1").partition("-")
        least, most = int(low or 1), int(high or low) if high or not dash else None
        if most is not None:
            least, most = sorted((least, most))
        separator = ", " if head["separator"] is None else head["separator"]
        method, has_count = head["method"] or "", bool(head["count"])
        return Alternatives(TextPool(options), method, least, most, separator, has_count)

    def _wildcard(self, start: int, done: int, *, is_in_tag: bool) -> tuple[Wildcard, int] | None:
        """With the place after it. None where the underscores are only text."""
        text = self._text
        method = text[start + 2] if text[start + 2] in "~!@" else ""
        first = start + 2 + len(method)
        mark = next(self._outside_braces(_IN_NAME, first, len(text)), None)
        if mark is None or mark[0] not in ("__", "(") or mark.start() == first:
            return None
        name, end = text[first : mark.start()], mark.end()
        is_in_word = start > done and text[start - 1].isalnum()
        if (is_in_word or is_in_tag) and "{" not in name and mark[0] == "__":
            if not _PLAIN_NAME.fullmatch(name) or (is_in_word and is_in_tag):
                return None
            return Wildcard(name, method, (), text[start:end], is_in_word), end
        # A name may be built from choices, but plain words between two `__` are no name.
        if is_in_word or len(name) > _LONGEST_NAME * (10 if "{" in name else 1):
            return None
        arguments: tuple[tuple[str, str], ...] = ()
        if mark[0] == "(":
            arguments, end = self._arguments(start, end)
        return Wildcard(name, method, arguments), end

    def _arguments(self, wildcard: int, start: int) -> tuple[tuple[tuple[str, str], ...], int]:
        text, edges, depth = self._text, [start - 1], 1
        for mark in self._outside_braces(_IN_ARGUMENTS, start, len(text)):
            depth += (mark[0] == "(") - (mark[0] == ")")
            if depth == 0 or (depth == 1 and mark[0] == ","):
                edges.append(mark.start())
            if depth == 0:
                break
        if depth or not text.startswith("__", edges[-1] + 1):
            raise InputError(
                f"The wildcard at {text[wildcard:]!r:.60} is never closed. "
                "Write it as in __name(key=value)__."
            )
        pairs = (text[a + 1 : b].partition("=") for a, b in pairwise(edges))
        return tuple((key.strip(), value.strip()) for key, _, value in pairs), edges[-1] + 3
