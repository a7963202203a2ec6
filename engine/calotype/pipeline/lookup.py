"""PROVISIONAL until calotype.library lands: plain paths only."""

from pathlib import Path
from typing import Literal

from calotype import demo

Kind = Literal["model", "part", "lora"]


def model(x):
    return demo.model_path() if x in (None, "demo") else Path(x)


part = lora = anything = Path


def tagged_lora(name, model):
    return model.parent / f"{name}.safetensors"


def embeddings(model):
    return {}


def spare_parts():
    return ()


def display_name(p):
    return p.stem


def model_hash(p):
    return ""


lora_hash = model_hash


def find(kind, r):
    return None
