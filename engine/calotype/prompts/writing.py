"""What a language model is asked for, and how its answer becomes a prompt."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from calotype.prompts.tags import split_markup
from calotype.request.conventions import OWN, Conventions


@dataclass(frozen=True)
class Manner:
    """How a family likes its prompts."""

    form: str
    tokens: int  # at most
    has_weights: bool = False  # its brackets mean something


PARAGRAPH = Manner(
    "Write one paragraph of 80 to 150 words in plain sentences. Begin with the subject and what it "
    "does. Go on to the setting, the composition, the light, the colours and the medium.",
    320,
)
PHRASES = Manner(
    "Write one line of short phrases with commas between them, 50 words at most. Begin with the "
    "subject. Go on to the setting, the composition, the light, the colours and the medium.",
    128,
    has_weights=True,
)
INSTRUCTION = Manner(
    "The picture exists already and is to be edited. Write two or three sentences of instructions "
    "that say exactly what changes and how it should look, and that all else stays as it is. "
    "You cannot see the picture, so invent nothing about it.",
    160,
)
_IMPROVE = (
    "You write prompts for an image generator. The user gives an idea, and you describe the "
    "finished picture in concrete, visible detail. Keep every subject, number, colour and style "
    "that the idea names, and add no other main subject."
)
_DESCRIBE = (
    "You write prompts for an image generator. Describe the user's picture in concrete, visible "
    "detail, so that it could be made again from your words. Put any lettering in double quotes."
)
_ONLY = "Answer in English with the prompt alone: no title, no list and no remarks."

_BRACES = r"\{(?:[^{}]++|\{(?:[^{}]++|\{[^{}]*+\})*+\})*+\}"
_HIDDEN = re.compile(
    rf"""
      (?P<TEXT>"[^"\n]*+" | “[^“”\n]*+” | „[^„“\n]*+“ | «[^«»\n]*+» | 「[^「」\n]*+」
        | (?<!\w)'(?:[^'\n]|(?<=\w)'(?=\w))++'(?!\w))
    | (?P<SLOT>[$%]?{_BRACES} | (?<!\w)__[^\s_]\S{{0,200}}?__ | <\w++>)
    """,
    re.VERBOSE,
)
_WEIGHTED = re.compile(r"(?<!\\)(?:\([^():]++:\s*+[-+\d.]++\)|\[[^\[\]:|]*+[:|][^\[\]]*+\])")
_PREAMBLE = re.compile(
    r"\A\W*(?:(?:sure|certainly|of course|here(?:['’]s| is))\b[^:\n]{0,120}:"
    r"|(?:\w+ ){0,2}prompt\W{0,2}:)\W*?(?:\s+|\Z)",
    re.IGNORECASE,
)
_FORMATTING = re.compile(r"(?m)^\s*(?:\#+|[-•>]+|//)\s|[*`]|<[^<>]*>")
#: A prompt speaks of a picture, and never of its writer or to its reader.
_REFUSAL = re.compile(
    r"""
      \bI(?:['’]m|\ am\b|\ (?:can|could|will|would|do|must|have\ to|won|don)(?:not|n?['’]t)?\b)
    | \bsorry[,.!] | \Asorry\b
    | \b(?:apolog\w+|as\ an\ AI|language\ model|(?:this|that|your)\ request)\b
    | \b(?:content|safety|usage)\ (?:polic\w+|guidelines) | \bplease\ (?:provide|give|tell|clarify)
    | \b(?:unable\ to|cannot|can['’]t)\ (?:assist|help|comply|fulfil|generate|create|provide)
    | \A(?:no|none|n/a)\W*\Z | 抱歉 | 对不起 | 我?无法(?:提供|生成|满足|完成) | 我不能
    """,
    re.VERBOSE | re.IGNORECASE,
)


class NoAnswer(Exception):
    """Its text completes "The language model ..."."""


class Brief:
    """An idea as the model sees it. Tags and comments are left out, and lettering and wildcards
    have stand-ins. Trigger words and weights are shown, and put back if the answer loses them."""

    def __init__(
        self,
        idea: str,
        manner: Manner,
        triggers: Iterable[str] = (),
        *,
        describes: bool = False,
        like: Conventions = OWN,
    ) -> None:
        self.idea, self.manner = idea, manner
        self._originals: dict[str, str] = {}  # by what the model sees
        text, self._tags, self._comments = split_markup(idea, comments=like.tags)
        brackets = r"()\[\]" if like.syntax == "a1111" else "()"
        self._markup = "#" * like.tags + brackets * manner.has_weights  # as a regex's class
        self._kept = _WEIGHTED.findall(_HIDDEN.sub('"', text))
        self._kept = [phrase for phrase in self._kept if '"' not in phrase]
        self.words = " ".join(_HIDDEN.sub(self._stand_in, text).split()).strip(" ,")
        for trigger in filter(None, map(str.strip, triggers)):
            found = re.search(_whole(trigger), self.words, re.IGNORECASE)
            if found and not any(found[0] in phrase for phrase in self._kept):
                self._kept.append(found[0])
        copied = ", ".join([*self._kept, *self._originals])
        copying = f"Copy these exactly, where they belong: {copied}." if copied else ""
        task = _DESCRIBE if describes else _IMPROVE
        self.system = " ".join(filter(None, (task, manner.form, copying, _ONLY)))
        self.user = self.words or "Describe this picture."

    def so_far(self, answer: str) -> str:
        """For showing while it is written."""
        return self._restored(_bare(answer))[0]

    def prompt(self, answer: str, *, is_cut: bool = False) -> str:
        """Raises NoAnswer for a refusal, and for an answer without words."""
        text = _bare(answer)
        if is_cut:  # back to the end of a sentence or phrase
            text = re.sub(r"(?<=\.)\s[^.]*\Z" if ". " in text else r",[^,]*\Z", "", text)
        for found in _REFUSAL.finditer(_HIDDEN.sub("", text)):
            if found[0].lower() not in self.words.lower():
                raise NoAnswer("declined to write a prompt")
        text, said = self._restored(text)
        if not re.search(r"[^\W\d_]", _HIDDEN.sub("", text)):
            raise NoAnswer("gave an empty answer")
        lost = [original for seen, original in self._originals.items() if seen not in said]
        text = ", ".join([*(phrase for phrase in self._kept if phrase not in said), text])
        if lost:
            text = ", ".join([text.rstrip(".,"), *lost])
        return "\n".join([" ".join([text, *self._tags]), *self._comments])

    def _stand_in(self, match: re.Match[str]) -> str:
        name = f"{match.lastgroup}{len(self._originals) + 1}"
        self._originals[name] = match[0]
        return f'"{name}"' if match["TEXT"] else name

    def _restored(self, text: str) -> tuple[str, set[str]]:
        """With the user's own words as they were typed, and none of the model's read as markup."""
        known = {each.lower(): each for each in (*self._kept, *self._originals)}
        kept = "".join(f"|{_whole(each)}" for each in sorted(self._kept, key=len, reverse=True))
        pattern = rf"""(["“']?\b(?:TEXT|SLOT)\d+\b["”']?{kept})"""
        pieces, said = re.split(pattern, text, flags=re.IGNORECASE), set()
        if self._markup:
            special = rf"(?<!\\)[{self._markup}]"
            pieces[::2] = [re.sub(special, r"\\\g<0>", piece) for piece in pieces[::2]]
        for place in range(1, len(pieces), 2):
            piece = pieces[place].lower()
            said.add(seen := known.get(piece) or known.get(piece.strip("\"“”'"), ""))
            pieces[place] = self._originals.get(seen, seen)
        return "".join(pieces), said


def _whole(phrase: str) -> str:
    return rf"(?<!\w){re.escape(phrase)}(?!\w)"


def _bare(answer: str) -> str:
    """One paragraph, without a chat's manners."""
    text = " ".join(_FORMATTING.sub("", _PREAMBLE.sub("", answer)).split()).rstrip("\ufffd")
    is_quoted = re.fullmatch(r'["“](?:[^"“”]|["“]TEXT\d+["”]){12,}["”]', text)
    return text[1:-1] if is_quoted else text
