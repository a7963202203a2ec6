"""Makes the T5, Qwen3 and Mistral vocabularies from their makers' releases, and the token ids
that the makers' own tokenizers give for some awkward texts.

    python -m tests.reference.flow_vocabularies [--check]
"""

import base64
import json
import lzma
import unicodedata
from pathlib import Path

import tiktoken
from transformers import AutoTokenizer
from transformers.convert_slow_tokenizer import bytes_to_unicode
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

from tests.reference._options import only_checking
from tests.reference._outputs import packaged

ROOT = Path(__file__).parents[2]
TOKEN_IDS = ROOT / "tests" / "models" / "data" / "flow_tokens.json"
TEXTS = [
    "",
    " ",
    "a photo of a cat",
    "  Leading, double  and trailing spaces ",
    "three\nlines\r\n\n\tand a tab",
    "It's 12,345.6 o'clock; they'LL see",
    "🦊 in a 🏳️‍🌈 scarf, 👨‍👩‍👧👍🏽",
    "一只戴着红色围巾的橘猫，写着“你好”",  # noqa: RUF001
    "桜の木の下で眠る猫、ｶﾀｶﾅ",
    "눈 덮인 산 위의 고양이",
    "cafe\u0301 café naïve ﬁn Ⅻ ½",
    "кошка قطة बिल्ली แมว",
    "no\u00a0break\u200bzero\ufeffmark\x00\x7f",
    'a (b (c)), d "sign" [x] {y} \\ #1 <3',
]


def tekken():
    """Its pattern, and its tokens without the control tokens, from Mistral's own package."""
    found = json.loads(packaged("mistral-common==1.13.1", "mistral_common/data/tekken_240911.json"))
    config = found["config"]
    rows = found["vocab"][: config["default_vocab_size"] - config["default_num_special_tokens"]]
    return config["pattern"], [base64.b64decode(row["token_bytes"]) for row in rows]


def qwen_ranks():
    """Token bytes -> id, from the Qwen team's own package."""
    lines = packaged("qwen-agent==0.0.34", "qwen_agent/utils/qwen.tiktoken").splitlines()
    return {base64.b64decode(token): int(rank) for token, rank in map(bytes.split, lines)}


def qwen_merges(ranks):
    """Each token's two halves: what is left when all earlier merges are applied to its bytes."""
    letters = bytes_to_unicode()
    for token, rank in sorted(ranks.items(), key=lambda entry: entry[1])[256:]:
        parts = [bytes([byte]) for byte in token]
        while len(parts) > 2:
            best, at = min(
                (ranks.get(parts[at] + parts[at + 1], rank), at) for at in range(len(parts) - 1)
            )
            assert best < rank
            parts[at : at + 2] = [parts[at] + parts[at + 1]]
        yield " ".join("".join(letters[byte] for byte in part) for part in parts) + "\n"


def t5_definition(tokenizer):
    """Without its control tokens, which no text may produce: pieces never span a space."""
    definition = json.loads(tokenizer.backend_tokenizer.to_str())
    pieces = definition["model"]["vocab"][:32000]
    pieces[:3] = [[f"{name} token", 0.0] for name in ("padding", "end", "unknown")]
    kept = {"character_map": definition["normalizer"]["precompiled_charsmap"], "pieces": pieces}
    return json.dumps(kept, ensure_ascii=False, separators=(",", ":"))


def main():
    check = only_checking(__doc__)

    t5, ranks = AutoTokenizer.from_pretrained("google/flan-t5-base"), qwen_ranks()
    qwen = tiktoken.Encoding(
        "qwen", pat_str=PRETOKENIZE_REGEX, mergeable_ranks=ranks, special_tokens={}
    )
    pattern, tokens = tekken()
    numbered = {token: number for number, token in enumerate(tokens, 1000)}
    mistral = tiktoken.Encoding(
        "tekken", pat_str=pattern, mergeable_ranks=numbered, special_tokens={}
    )
    letters = bytes_to_unicode()
    spelt = (token.decode("latin-1").translate(letters) + "\n" for token in tokens)
    ids = [
        {
            "text": text,
            "t5": t5(text, add_special_tokens=False).input_ids,
            "qwen3": qwen.encode(unicodedata.normalize("NFC", text)),
            "mistral": mistral.encode(text),
        }
        for text in TEXTS
    ]
    vocabularies = {
        "t5.json.xz": t5_definition(t5).encode(),
        "qwen3-merges.txt.xz": "".join(qwen_merges(ranks)).encode(),
        "tekken-tokens.txt.xz": "".join(spelt).encode(),
    }
    for name, content in vocabularies.items():
        path = ROOT / "assets" / "tokenizers" / name
        if not check:
            path.write_bytes(lzma.compress(content, preset=6 | lzma.PRESET_EXTREME))
        assert lzma.decompress(path.read_bytes()) == content, f"{path} is out of date"
    if not check:
        TOKEN_IDS.write_text("[\n" + ",\n".join(map(json.dumps, ids)) + "\n]\n")
    assert json.loads(TOKEN_IDS.read_text()) == ids, f"{TOKEN_IDS} is out of date"


if __name__ == "__main__":
    main()
