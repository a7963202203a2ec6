"""Prompts as AUTOMATIC1111's users write them."""

from calotype.prompts.chunks import (
    CHUNK_LENGTH,
    Chunk,
    Embedding,
    clip_chunks,
    emphasise,
    mentioned,
)
from calotype.prompts.syntax import check_prompt, parse, plain_text
from calotype.prompts.tags import LoraTag, extract_lora_tags

__all__ = [
    "CHUNK_LENGTH",
    "Chunk",
    "Embedding",
    "LoraTag",
    "check_prompt",
    "clip_chunks",
    "emphasise",
    "extract_lora_tags",
    "mentioned",
    "parse",
    "plain_text",
]
