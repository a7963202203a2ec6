"""LoRAs and their relatives as changes to a model's graphs, and textual inversions."""

from calotype.adapters.lora.embeddings import embedding_family, open_embedding
from calotype.adapters.lora.files import LoraFile, open_lora
from calotype.adapters.lora.matching import LoraReport
from calotype.adapters.lora.stack import Applied, LoraStack

__all__ = [
    "Applied",
    "LoraFile",
    "LoraReport",
    "LoraStack",
    "embedding_family",
    "open_embedding",
    "open_lora",
]
