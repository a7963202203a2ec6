"""LoRAs and their relatives as changes to a model's graphs, and textual inversions."""

from calotype.lora.embeddings import embedding_family, open_embedding
from calotype.lora.files import LoraFile, open_lora
from calotype.lora.report import LoraReport
from calotype.lora.stack import Applied, LoraStack

__all__ = [
    "Applied",
    "LoraFile",
    "LoraReport",
    "LoraStack",
    "embedding_family",
    "open_embedding",
    "open_lora",
]
