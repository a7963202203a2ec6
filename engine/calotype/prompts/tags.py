"""What a prompt holds besides words for the model: tags in angle brackets, and comments."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from calotype.errors import InputError
from calotype.prompts.edits import edits_in
from calotype.prompts.syntax import check_length
from calotype.request.conventions import OWN, Conventions

_LORA_KINDS = ("lora", "lyco", "locon", "loha", "lokr", "lycoris")
_EMBEDDING_KINDS = ("embed", "embedding", "ti")
_COLON = re.compile("[:\N{FULLWIDTH COLON}]")
_BETWEEN_FIELDS = re.compile(rf"{_COLON.pattern}(?![\\/])")  # not the colon of C:\
_TAG = rf"<[ ]?(?P<kind>[A-Za-z][\w-]{{1,20}}+)[ ]?{_COLON.pattern}(?!//)(?P<fields>[^<>]*+)>"
# Colours and numbers such as #ff8800 and #1 are words, and so is lettering in quotes.
_MARKUP = re.compile(
    rf"""
      {_TAG}
    | (?P<comment>^[ \t]*+(?:\#+|//)(?![^ \t\r\n]).*+ | /\*(?:[^*]|(?<!/)\*(?!/))*+\*/)
    | (?P<remark>(?<![^\s,])\#(?!\d|(?:[0-9a-fA-F]{{3}}){{1,2}}\b).*+)
    | (?P<escaped>\\\#)
    | "[^"<\n]*+"
    """,
    re.VERBOSE | re.MULTILINE,
)
_EMBEDDING = re.compile(r"\(embedding:[^()]*+\)|\bembedding:[^\s,()]*[^\s,().]", re.IGNORECASE)
_UNCLOSED = re.compile(r"<(?:lora|lyco):[^<>\s]*+", re.IGNORECASE)
_ABSOLUTE = r"(?:[A-Za-z]:|~[\w.-]*+|\.\.)?(?=[\\/])"
_FOLDERS = re.compile(
    rf"""
      (?P<tag><[ ]?(?:{"|".join((*_LORA_KINDS, *_EMBEDDING_KINDS))})[ ]?{_COLON.pattern}\s*+)
      {_ABSOLUTE}[^<>:\n]*[\\/]
    | (?P<word>\bembedding:){_ABSOLUTE}  # only a suffix tells where a path with spaces ends
      (?:[^<>:,\n]*?[\\/](?=[^\\/\s]*\.(?:pt|bin|safetensors)\b) | [^\s<>:,()]*[\\/])
    """,
    re.VERBOSE | re.IGNORECASE,
)
_KEYWORD = re.compile(r"\b(?:AND(?:_[A-Z]+)?|ADD(?:COMM|BASE|ROW|COL))\b")
WILDCARD = re.compile(r'\{[^{}|"]*+\|[^{}"]*+\}|(?<!\w)__[^\W_][\w/-]*__')


@dataclass(frozen=True)
class LoraTag:
    name: str
    strength: float = 1.0  # on the denoiser
    text_strength: float | None = None  # on the text encoders, where it differs
    ignored: tuple[str, ...] = ()  # fields of extensions, such as block weights


@dataclass(frozen=True)
class Prompt:
    text: str  # for the text encoder
    loras: tuple[LoraTag, ...]
    ignored: tuple[str, ...] = ()  # each completes "Ignored in the prompt: ..."


class Prompts(NamedTuple):
    positive: str
    negative: str | None = None  # None where CFG is off
    regions: tuple[str, ...] = ()  # which share the picture among them

    @property
    def parts(self) -> "list[Prompts]":
        """What is encoded: the plain prompts, then each different one of the regions'."""
        distinct = list(dict.fromkeys(self.regions))
        if len(distinct) == 1:
            return [Prompts(distinct[0], self.negative)]
        return [Prompts(self.positive, self.negative), *map(Prompts, distinct)]

    @property
    def batch(self) -> tuple[str, ...]:
        """In the order that a model encodes them and a denoiser answers."""
        return (self.positive,) if self.negative is None else (self.positive, self.negative)


def read_prompt(prompt: str, like: Conventions = OWN) -> Prompt:
    """Takes out tags and comments. An embedding's tag becomes `embedding:name`."""
    check_length(prompt)
    if not like.tags:
        return Prompt(prompt, ())
    loras: list[LoraTag] = []
    ignored: list[str] = []

    def remains(match: re.Match[str]) -> str:
        kind = (match["kind"] or "").lower()
        if kind in _EMBEDDING_KINDS:
            name, _, weight = match["fields"].strip().partition(":")
            return f"(embedding:{name}:{weight})" if weight else f"embedding:{name}"
        if kind in _LORA_KINDS:
            loras.append(tag := _lora_tag(match[0], match["fields"]))
            ignored.extend(f"{_short(field)} in the tag of {tag.name}" for field in tag.ignored)
        elif kind:
            ignored.append(f"the tag {_short(match[0])}")
        elif match["remark"]:
            ignored.append(rf"the comment {_short(match[0])} (write \# for the sign itself)")
        elif not match["comment"]:
            return "#" if match["escaped"] else match[0]
        return ""

    text = _MARKUP.sub(remains, prompt)
    return Prompt(prompt if text == prompt else text.strip(), tuple(loras), tuple(ignored))


def split_markup(prompt: str, *, comments: bool = True) -> tuple[str, list[str], list[str]]:
    """Its words, its tags and embeddings, and its comments, all as they were typed. Without
    `comments`, those are words."""
    tags: list[str] = []
    remarks: list[str] = []

    def remains(match: re.Match[str]) -> str:
        if match["kind"] or (comments and (match["comment"] or match["remark"])):
            (tags if match["kind"] else remarks).append(match[0].strip())
            return ""
        return match[0]

    text = _MARKUP.sub(remains, prompt)
    return _EMBEDDING.sub("", text), tags + _EMBEDDING.findall(text), remarks


def without_lora_tags(prompt: str, take: Callable[[LoraTag], bool]) -> str:
    """Removes the tags that `take` accepts. Comments stay, with any tags in them."""

    def remains(match: re.Match[str]) -> str:
        is_lora = (match["kind"] or "").lower() in _LORA_KINDS
        return "" if is_lora and take(_lora_tag(match[0], match["fields"])) else match[0]

    check_length(prompt)
    text = _MARKUP.sub(remains, prompt)
    return prompt if text == prompt else text.strip()


def without_folders(prompt: str) -> str:
    """With only the file's name left of each absolute path to a LoRA or an embedding."""
    return _FOLDERS.sub(lambda match: match["tag"] or match["word"], prompt)


def ignored_markup(text: str, *, takes_markup: bool, like: Conventions = OWN) -> list[str]:
    """What other programs would act on, and the model gets as plain words.

    `takes_markup` is for CLIP's families. To a language model, AND is simply a word.
    """
    tags = (match[0] for match in _MARKUP.finditer(text) if match["kind"])
    found = (_UNCLOSED.findall(text) if like.tags else list(tags)) + WILDCARD.findall(text)
    found += _KEYWORD.findall(text) if takes_markup else []
    found += edits_in(text) if not takes_markup or like.syntax != "a1111" else []
    return [_short(each) for each in dict.fromkeys(found)]


def _lora_tag(whole: str, fields: str) -> LoraTag:
    """As in A1111, two strengths are the text encoder's and then the denoiser's."""
    name, *given = (field.strip() for field in _BETWEEN_FIELDS.split(fields))
    strengths, ignored, readable = {}, [], bool(name)
    for position, field in enumerate(filter(None, given)):
        named, _, value = (part.strip() for part in field.rpartition("="))
        key = named.lower() or {0: "te", 1: "unet"}.get(position, "")
        if key in ("te", "unet") and (number := _finite(value)) is not None:
            strengths[key] = number
        elif key == "te" or named == "unet":
            readable = False
        elif (key, value) != ("lbw", "ALL"):
            ignored.append(field)
    if not readable:
        raise InputError(
            f"Cannot read {whole[:200]} in the prompt. "
            "Write <lora:name>, <lora:name:0.8> or <lora:name:te=0.5:unet=0.8>."
        )
    text = strengths.get("te", 1.0)
    denoiser = strengths.get("unet", text)
    return LoraTag(name, denoiser, None if text == denoiser else text, tuple(ignored))


def _finite(text: str) -> float | None:
    try:
        return float(text) if math.isfinite(float(text)) else None
    except ValueError:
        return None


def _short(text: str) -> str:
    return repr(text.strip() if len(text) <= 60 else text[:59] + "…")
