"""CLIP's image half, which shows a picture to an IP-Adapter."""

import math
from pathlib import Path

import numpy as np
from PIL import Image

from calotype.formats import TensorFile
from calotype.graph.tensor import Graph, placeholder, require
from calotype.graph.weights import Weights
from calotype.images.pixels import CLIP_COLOURS, patches
from calotype.models import configs
from calotype.models.loading.identity import open_tool
from calotype.models.tool import Tool, kept_while_unchanged
from calotype.networks import clip, vision
from calotype.system.arrays import Bytes, Floats

USUAL_ENCODER = "CLIP ViT-H"

_OPENAI_WIDTH = 1024  # theirs have heads 64 wide and the quick GELU; the wider ones have 16 heads


class ImageEncoder:
    """Each graph takes `patches`, and gives `output`."""

    def __init__(self, tool: Tool) -> None:
        self.path, self.variant = tool.path, tool.variant
        w = Weights(tool.tensors, used={"vision_model.embeddings.position_ids"})
        with tool.reporting_file_errors():
            kernel = w.shape("vision_model.embeddings.patch_embedding.weight")
            positions = w.shape("vision_model.embeddings.position_embedding.weight")
            require(len(kernel) == 4 and len(positions) == 2, "its embeddings have other shapes")
            width, self._patch = kernel[0], kernel[-1]
            across = math.isqrt(max(positions[0] - 1, 1))
            self._side = across * self._patch
            usual = (16, "gelu") if width > _OPENAI_WIDTH else (max(width // 64, 1), "quick_gelu")
            heads = configs.positive(tool.path, tool.config, "num_attention_heads", usual[0])
            activations = {"hidden_act": tuple(clip.ACTIVATIONS)}
            configs.require_values(tool.path, tool.config, tool.title, activations)
            activation = clip.ACTIVATIONS[tool.config.get("hidden_act") or usual[1]]
            x = placeholder("patches", (1, across**2, 3 * self._patch**2))
            tokens, pooled = vision.clip(w, x, heads, activation)
        tool.refuse_unread(w.used)
        self.tokens = Graph("image encoder", {"output": tokens})
        self.pooled = Graph("image encoder", {"output": pooled})

    def patches(self, pixels: Bytes) -> Floats:
        """Of the square in the picture's middle, cut where transformers cuts it."""
        picture, side = Image.fromarray(pixels), self._side
        resized = [side * length // min(picture.size) for length in picture.size]
        starts = [(length - side) // 2 for length in resized]
        left, top, right, bottom = (
            (start + offset) * length / new_length
            for offset in (0, side)
            for start, length, new_length in zip(starts, picture.size, resized, strict=True)
        )
        square = picture.resize((side, side), Image.Resampling.BICUBIC, (left, top, right, bottom))
        return patches(np.asarray(square), self._patch, *CLIP_COLOURS)


@kept_while_unchanged
def open_image_encoder(source: Path | TensorFile) -> ImageEncoder:
    return ImageEncoder(open_tool(source, "image-encoder"))
