"""CLIP's byte-pair tokenizer: the one that ships with Calotype, or a diffusers folder's own."""

import gzip
import html
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path

from tokenizers import Regex, normalizers, pre_tokenizers

from calotype.errors import InputError
from calotype.models.sections import read_config, tokenizer_folder
from calotype.models.text.byte_pairs import merged
from calotype.system.files import Stamp, asset, stamp_of
from calotype.system.tasks import check_cancelled

_START, _END = "<|startoftext|>", "<|endoftext|>"
_WORD_END = "</w>"
_MARK = "\0"  # the same as one letter, which is not among those that stand for bytes
_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"
_MAX_BYTES = 32 << 20


class ClipTokenizer:
    """Special tokens in a prompt are read as the text they are."""

    def __init__(self, vocabulary: Mapping[str, int], merges: Sequence[Sequence[str]]) -> None:
        self.vocabulary = vocabulary
        self.start, self.end = vocabulary[_START], vocabulary[_END]
        if any(first + second not in vocabulary for first, second in merges):
            raise ValueError("its merges make tokens that its vocabulary lacks")
        # A word's end is joined to its last letter before all else.
        self._ranks = {f"{letter} {_MARK}": -1 for letter in pre_tokenizers.ByteLevel.alphabet()}
        for rank, (first, second) in enumerate(merges):
            self._ranks[f"{first} {second.replace(_WORD_END, _MARK)}"] = rank
        self._normalizer = normalizers.Sequence([normalizers.NFC(), normalizers.Lowercase()])
        self._splitter = pre_tokenizers.Sequence(
            [
                pre_tokenizers.Split(Regex(_WORDS), behavior="removed", invert=True),
                pre_tokenizers.ByteLevel(add_prefix_space=False),
            ]
        )

    def __call__(self, text: str) -> list[int]:
        words = self._splitter.pre_tokenize_str(self._normalizer.normalize_str(cleaned(text)))
        pieces = (piece for word, _ in words for piece in merged(word + _MARK, self._ranks))
        return [self.vocabulary.get(each.replace(_MARK, _WORD_END), self.end) for each in pieces]


def cleaned(text: str) -> str:
    """As CLIP learnt from it: plain quotes, narrow commas, no HTML entities."""
    if text.isascii() and "&" not in text:
        return text
    import ftfy  # slow to import, and most prompts have no need of it

    return html.unescape(html.unescape(ftfy.fix_text(text)))


@cache
def built_in() -> ClipTokenizer:
    text = gzip.decompress(asset("tokenizers", "clip", "merges.txt.gz").read_bytes()).decode()
    merges = [line.split(" ") for line in text.split("\n")]
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokens = [*letters, *(c + _WORD_END for c in letters), *map("".join, merges), _START, _END]
    check_cancelled()
    return ClipTokenizer({token: number for number, token in enumerate(tokens)}, merges)


def for_encoder(weights: Path) -> tuple[ClipTokenizer, int | None]:
    """The tokenizer of the encoder in this file, and its padding token if a folder names one."""
    if (folder := tokenizer_folder(weights)) is None:
        return built_in(), None
    files = [folder / name for name in ("tokenizer.json", "vocab.json", "merges.txt")]
    stamps = tuple(filter(None, map(stamp_of, files)))
    tokenizer = _from_folder(folder, stamps) if stamps else built_in()
    names = read_config(folder / "tokenizer_config.json")
    pad = (names | read_config(folder / "special_tokens_map.json")).get("pad_token")
    return tokenizer, tokenizer.vocabulary.get(
        str(pad.get("content") if type(pad) is dict else pad)
    )


@lru_cache(2)
def _from_folder(folder: Path, stamps: tuple[Stamp, ...]) -> ClipTokenizer:
    try:
        if whole := read_config(folder / "tokenizer.json"):
            added = {token["content"]: token["id"] for token in whole.get("added_tokens", ())}
            vocabulary, lines = added | whole["model"]["vocab"], whole["model"]["merges"]
        else:
            vocabulary = read_config(folder / "vocab.json")
            with (folder / "merges.txt").open(encoding="utf-8-sig") as file:
                lines = file.read(_MAX_BYTES).splitlines()
            lines = [line for line in lines if line.strip() and not line.startswith("#version")]
        return ClipTokenizer(vocabulary, [m.split() if isinstance(m, str) else m for m in lines])
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"{folder} is not a usable CLIP tokenizer ({error}). Download it again."
        ) from error
