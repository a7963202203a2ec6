"""Language models that follow instructions, with the tokenizer and the chat form of each."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from tokenizers import Tokenizer

from calotype.errors import InputError
from calotype.formats.shards import display_name
from calotype.models import configs, sections
from calotype.models.base import Part
from calotype.models.text import qwen3_parts, qwen25_parts, qwen_tower
from calotype.models.text.language_model import LanguageModel
from calotype.models.text.qwen3_parts import PLAIN, VL, Qwen3Config
from calotype.models.text.qwen_tokenizer import (
    PAD,
    THOUGHT_END,
    THOUGHT_START,
    TURN_END,
    TURN_START,
    Runs,
    chat_runs,
    detokenize,
    tokenize,
)
from calotype.networks import qwen3

SEEING = VL, qwen25_parts.KIND
KINDS = PLAIN, *SEEING
_LLAMA = "llama"
_WIDEST_TIED = 2560  # wider Qwens have a head of their own
_DEPTHS = {1024: 28, 2048: 28, 2560: 36, 3584: 28, 4096: 36}
_NOT_FOR_CHAT = ("Base", "Embedding", "Thinking")


class Vocabulary(Protocol):
    turn_start: int
    turn_end: int
    ends: tuple[int, ...]  # of an answer

    def tokens(self, text: str) -> list[int]:
        """Text that looks like a control token stays text."""

    def text(self, tokens: Sequence[int]) -> str: ...


class _QwenVocabulary:
    turn_start, turn_end = TURN_START, TURN_END
    ends: tuple[int, ...] = TURN_END, TURN_START, PAD

    def tokens(self, text: str) -> list[int]:
        return tokenize(text)

    def text(self, tokens: Sequence[int]) -> str:
        """Without any thinking."""
        marks = [n for n, token in enumerate(tokens) if token in (THOUGHT_START, THOUGHT_END)]
        if marks and tokens[marks[-1]] == THOUGHT_START:
            return ""
        return detokenize(token for token in tokens[max(marks, default=0) :] if token < PAD)


class _FileVocabulary:
    def __init__(self, path: Path) -> None:
        try:
            self._tokenizer = Tokenizer.from_file(str(path))
        except Exception as error:  # the library raises no narrower kind
            raise InputError(f"{path} cannot be read: {error}.", file=path) from None
        self._tokenizer.encode_special_tokens = True
        marks: list[Any] = [
            self._tokenizer.token_to_id(f"<|im_{end}|>") for end in ("start", "end")
        ]
        if None in marks:
            raise InputError(f"{path} is not of a model that chats in the ChatML form.", file=path)
        self.ends: tuple[int, ...] = tuple(marks)
        self.turn_start, self.turn_end = self.ends

    def tokens(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def text(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(tokens)))


@dataclass(frozen=True)
class Writer:
    model: LanguageModel
    vocabulary: Vocabulary

    @classmethod
    def of(cls, part: Part, tower: Part | None = None) -> "Writer":
        words: Vocabulary = _QwenVocabulary()
        if part.kind == _LLAMA:
            words = _FileVocabulary(part.path.with_name("tokenizer.json"))
        return cls(LanguageModel(part, tower), words)

    @property
    def name(self) -> str:
        return display_name(self.model.part.path)

    def runs(self, system: str, user: str, *, pictures: int) -> Runs:
        words, part = self.vocabulary, self.model.part
        return chat_runs(
            system,
            [*[""] * pictures, user],
            empty_thought=part.kind == PLAIN and "2507" not in part.variant,  # or it thinks aloud
            tokenize=words.tokens,
            start=words.turn_start,
            end=words.turn_end,
        )


def objection(part: Part) -> str | None:
    """Why it cannot write."""
    if part.kind == _LLAMA:
        return None
    if part.kind not in KINDS:
        return f"it is a {part.title}"
    if release := next((word for word in _NOT_FOR_CHAT if word in part.variant), None):
        return f"it is the {release} release, which follows no instructions"
    has_layers = qwen3_parts.layer_count(part) >= _DEPTHS.get(part.width, 1)
    has_head = qwen3.HEAD in part.tensors or part.width <= _WIDEST_TIED
    if not (has_layers and has_head and "model.norm.weight" in part.tensors):
        return "its file leaves out the last layers, which only writing needs"
    return None


def llama_in(path: Path) -> Part | None:
    """In a folder of transformers', such as SmolLM2's. No scan lists it."""
    folder = path if path.is_dir() else path.parent
    is_folders = path.is_dir() or sections.has_diffusers_name(path)
    config = sections.read_config(folder / "config.json") if is_folders else {}
    if config.get("model_type") != _LLAMA:
        return None
    section, *_ = sections.read_sections(path)
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    if qwen3.EMBEDDINGS not in section.tensors or not isinstance(rope, dict):
        raise InputError(f"{path} holds no language model.", file=path)
    if rope.get("rope_type", rope.get("type", "default")) != "default":
        raise InputError(f"{path} scales its rotary positions, which is not supported.", file=path)
    width = section.tensors[qwen3.EMBEDDINGS].shape[-1]
    heads = configs.positive(path, config, "num_attention_heads", 32)
    sizes = Qwen3Config(
        configs.positive(path, rope if "rope_theta" in rope else config, "rope_theta", 1e4),
        configs.positive(path, config, "rms_norm_eps", qwen3.EPS),
        configs.positive(path, config, "head_dim", width // heads),
    )
    found = section.path, section.tensors, sizes
    return Part(_LLAMA, *found, width=width, kind=_LLAMA, title="language model")


def tower_among(part: Part, others: Sequence[Part]) -> Part | None:
    if qwen_tower.holds_tower(part):
        return part
    return next(filter(qwen_tower.need(part.kind, part.width).accepts, others), None)
