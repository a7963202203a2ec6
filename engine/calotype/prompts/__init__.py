"""Prompts as AUTOMATIC1111's users write them."""

from calotype.prompts.chunks import (
    CHUNK_LENGTH,
    Chunk,
    Embedding,
    clip_chunks,
    emphasise,
    mentioned,
)
from calotype.prompts.edits import prompt_at_steps
from calotype.prompts.syntax import check_prompt, parse, plain_text
from calotype.prompts.tags import LoraTag, Prompt, read_prompt

__all__ = [
    "CHUNK_LENGTH",
    "Chunk",
    "Embedding",
    "LoraTag",
    "Prompt",
    "check_prompt",
    "clip_chunks",
    "emphasise",
    "mentioned",
    "parse",
    "plain_text",
    "prompt_at_steps",
    "read_prompt",
]
