"""The words that a LoRA was trained to answer to, as far as its metadata tells."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

MAX_WORDS = 12
MAX_WORD_LENGTH = 120
MAX_TABLE_CHARACTERS = 4 * 2**20

_STATED = (
    "modelspec.trigger_phrase",
    "ss_trigger_words",
    "trigger_words",
    "trigger_word",
    "instance_prompt",
)
_PER_FOLDER = 3


def trigger_words(metadata: Mapping[str, Any]) -> tuple[str, ...]:
    """Those that the author stated, or else the tags on nearly every training picture."""
    stated = next((str(metadata[key]) for key in _STATED if metadata.get(key)), "")
    words = stated.split(",", MAX_WORDS)[:MAX_WORDS] if stated else _common_tags(metadata)
    tidy = (" ".join(word.split()) for word in words if len(word) <= MAX_WORD_LENGTH)
    return tuple(dict.fromkeys(word for word in tidy if word and word.isprintable()))[:MAX_WORDS]


def _common_tags(metadata: Mapping[str, Any]) -> Iterator[str]:
    folders = _tables(metadata.get("ss_dataset_dirs"))
    for folder, tags in _tables(metadata.get("ss_tag_frequency")).items():
        counts = {tag: count for tag, count in tags.items() if isinstance(count, int)}
        pictures = folders.get(folder, {}).get("img_count")
        if not isinstance(pictures, int):
            pictures = max(counts.values(), default=0)
        common = [tag for tag, count in counts.items() if count * 10 >= pictures * 8]
        if pictures > 1 or len(counts) <= _PER_FOLDER:  # else they are captions, each used once
            yield from sorted(common, key=lambda tag: -counts[tag])[:_PER_FOLDER]


def _tables(text: object) -> dict[str, dict[str, Any]]:
    if not isinstance(text, str) or len(text) > MAX_TABLE_CHARACTERS:
        return {}
    try:
        tables = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    items = tables.items() if isinstance(tables, dict) else ()
    return {name: table for name, table in items if isinstance(table, dict)}
