"""What the host does around SAM 2, which selects objects, and BiRefNet, which finds a subject."""

import math
from collections.abc import Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from calotype.formats import TensorFile
from calotype.graph import ops
from calotype.graph.tensor import OCTET, Graph, placeholder, require, table
from calotype.graph.weights import Weights
from calotype.images.pixels import IMAGENET_COLOURS, Size, corner_aligned, on_white
from calotype.images.selection import Selection
from calotype.models import configs
from calotype.models.base import Run
from calotype.models.loading.identity import open_tool
from calotype.models.tool import Tool, kept_while_unchanged
from calotype.networks import birefnet, sam2
from calotype.networks.host import derived
from calotype.request.marks import Marks
from calotype.system.arrays import Bytes, Floats
from calotype.system.tasks import in_parallel

_SIDE, _LONGEST_SIDE = 1024, 4096
_WINDOWS = (8, 4, 14, 7)
#: No tensor tells these, so they go by the number of blocks.
_HIERAS = {
    12: sam2.HieraConfig((1, 2, 4, 8), _WINDOWS, (5, 7, 9)),
    16: sam2.HieraConfig((1, 2, 4, 8), _WINDOWS, (7, 10, 13)),
    24: sam2.HieraConfig((2, 4, 8, 16), _WINDOWS, (12, 16, 20)),
    48: sam2.HieraConfig((2, 4, 8, 16), (8, 4, 16, 8), (23, 33, 43)),
}
_OUTPUT_TOKENS = ("obj_score_token", "iou_token", "mask_tokens")
_FEWEST_TOKENS = 16
_STRIPS = 8
_SUREST = 32.0  # of the logits that are fed back
_STABLE_WITHIN, _STABLE_SHARE = 0.05, 0.98
_MEAN, _DEVIATION = (255 * np.array(each, np.float32) for each in IMAGENET_COLOURS)


def stretched(pixels: Bytes, side: int) -> Bytes:
    """Both networks see any picture as a square."""
    if pixels.shape == (side, side, 3):
        return pixels

    def narrowed(rows: Bytes) -> Bytes:
        return _bilinear(on_white(rows), (side, len(rows)))

    def shortened(columns: Bytes) -> Bytes:
        return _bilinear(columns, (columns.shape[1], side))

    # On one core this outlasts the network on a GPU.
    strips = np.array_split(pixels, min(_STRIPS, len(pixels)))
    pixels = np.concatenate(in_parallel(narrowed, strips, most=_STRIPS))
    return np.hstack(in_parallel(shortened, np.hsplit(pixels, _STRIPS), most=_STRIPS))


def _bilinear(pixels: Bytes, size: Size) -> Bytes:
    image = Image.fromarray(np.ascontiguousarray(pixels))
    return np.asarray(image.resize(size, Image.Resampling.BILINEAR))


class ObjectModel:
    def __init__(self, tool: Tool) -> None:
        self.tool, self._weights = tool, Weights(tool.tensors)
        self._decoders = lru_cache(None)(self._trace_decoder)
        self.side = _side(tool, configs.within(tool.config, "prompt_encoder_config"))
        decoder = configs.within(tool.config, "mask_decoder_config")
        self._heads = configs.positive(tool.path, decoder, "num_attention_heads", 8)
        with tool.reporting_file_errors():
            self.encoder = self._trace_encoder()
            self._decoders(_FEWEST_TOKENS)
        tool.refuse_unread(self._weights.used)

    def decoder(self, marks: Marks) -> Graph:
        return self._decoders(_token_room(marks))

    def encode(self, run: Run, square: Bytes) -> dict[str, Floats]:
        count = self.side // sam2.PATCH
        lines = np.ascontiguousarray(square).reshape(count, sam2.PATCH, -1).view("V12")
        patches = np.ascontiguousarray(lines.swapaxes(1, 2)).view(np.uint8)
        return run(self.encoder, {"patches": patches[None].astype(np.float32)})

    def select(
        self,
        run: Run,
        features: Mapping[str, Floats],
        size: Size,
        marks: Marks,
        previous: Selection | None = None,
    ) -> list[Selection]:
        """The likeliest object first, and then the network's other readings of the marks."""
        graph, tokens = self.decoder(marks), self._tokens(marks, size)
        spare = _token_room(marks) - len(tokens)
        inputs = {
            "tokens": np.pad(tokens, [(0, spare), (0, 0)])[None],
            "hidden": np.array([0] * len(tokens) + [ops.HIDDEN] * spare, np.float32),
            "hint": self._hint(previous),
        }
        found = run(graph, {**features, **inputs})
        if not np.isfinite(found["logits"]).all():
            raise self.tool.damaged("its masks hold numbers that are not finite")
        side = self.side // sam2.PATCH
        masks = found["logits"][0].T.take(self._rows, axis=1).reshape(-1, side, side)
        order = (1 + np.argsort(-found["overlaps"].ravel()[1:], kind="stable")).tolist()
        if not marks.is_ambiguous and _is_stable(masks[0]):
            order.insert(0, 0)
        points = tuple((x / size[0], y / size[1]) for x, y in (*marks.at, *marks.not_at))
        return [Selection(masks[n], points=points) for n in order]

    @cached_property
    def _rows(self) -> NDArray[np.intp]:
        return np.argsort(sam2.plane_order(self.side // sam2.PATCH, 2)[0])

    @cached_property
    def _small(self) -> dict[str, Floats]:
        """The tensors that the host uses at every click."""
        names = [f"mask_decoder.{name}.weight" for name in _OUTPUT_TOKENS]
        names += [name for name in self.tool.tensors if name.startswith("prompt_encoder.")]
        return {name.partition(".")[2]: self.tool.tensors[name].array() for name in names}

    def _tokens(self, marks: Marks, size: Size) -> Floats:
        small, corners = self._small, [marks.box[:2], marks.box[2:]] if marks.box else []
        labels = [1] * len(marks.at) + [0] * len(marks.not_at) + [2, 3][: len(corners)]
        places = np.array([*marks.at, *marks.not_at, *corners]) / size + 0.5 / self.side
        points = _waves(places, small["shared_embedding.positional_embedding"])
        points += small["point_embed.weight"][labels]
        outputs = [small[f"{name}.weight"] for name in _OUTPUT_TOKENS]
        return np.concatenate([*outputs, points, small["not_a_point_embed.weight"]])

    def _hint(self, previous: Selection | None) -> Floats:
        """The last mask's features, then a 1 for its bias or else a 1 for having none."""
        small, cells = self._small, (self.side // sam2.PATCH // 4) ** 2
        width = len(small["mask_embed.conv2.bias"])
        hint = np.zeros((1, cells, width + OCTET), np.float32)
        hint[..., width + (previous is None)] = 1
        if previous is not None:
            x = previous.logits.clip(-_SUREST, _SUREST)[None]
            for n in (1, 2):
                kernel, bias = (small[f"mask_embed.conv{n}.{end}"] for end in ("weight", "bias"))
                gain, shift = (small[f"mask_embed.layer_norm{n}.{e}"] for e in ("weight", "bias"))
                half = x.shape[1] // 2
                x = np.tensordot(kernel, x.reshape(-1, half, 2, half, 2), ([1, 2, 3], [0, 2, 4]))
                x += bias[:, None, None]
                x = (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-6)
                x = x * gain[:, None, None] + shift[:, None, None]
                x *= 0.5 + 0.5 * np.tanh(0.7978846 * (x + 0.044715 * x * x * x))  # GELU
            hint[0, :, :width] = x.reshape(width, -1).T
        return hint

    def _trace_encoder(self) -> Graph:
        w, path = self._weights, self.tool.path
        vision = configs.within(self.tool.config, "vision_config")
        given = configs.within(vision, "backbone_config")
        blocks = len(w.numbered("vision_encoder.backbone.blocks"))
        require(blocks in _HIERAS or bool(given), f"no published size has {blocks} blocks")
        usual = _HIERAS.get(blocks, _HIERAS[12])
        heads = configs.numbers(path, given, "num_attention_heads_per_stage", tuple(usual.heads))
        windows = configs.numbers(path, given, "window_size_per_stage", tuple(usual.windows))
        everywhere = given.get("global_attention_blocks", usual.global_blocks)
        sound = isinstance(everywhere, list | tuple) and all(0 < n <= self.side for n in windows)
        require(sound, "its configuration has impossible windows")
        count, pixels = self.side // sam2.PATCH, sam2.PATCH**2
        x = placeholder("patches", (1, count, count, 3 * pixels))
        x = x * table(np.tile(1 / _DEVIATION, (1, pixels)))
        x += table(np.tile(-_MEAN / _DEVIATION, (1, pixels)))
        config = sam2.HieraConfig(heads, windows, everywhere)
        return Graph("picture's features", sam2.encode(w, x, config)._asdict())

    def _trace_decoder(self, count: int) -> Graph:
        w, outputs = self._weights, self.encoder.outputs.items()
        features = sam2.Features(*(placeholder(name, x.shape, fixed=True) for name, x in outputs))
        _, cells, width = features.coarse.shape
        hidden = self._check_prompt_encoder(width)
        names = ("mask_embed.conv3.weight", "mask_embed.conv3.bias", "no_mask_embed.weight")
        sources = [w.stored(f"prompt_encoder.{name}") for name in names]
        waves = w.stored("shared_image_embedding.positional_embedding")
        require(waves.shape == (2, width // 2), "its positions have another shape")

        def of_hint() -> Floats:
            columns = np.hstack([each.array().reshape(width, -1) for each in sources])
            return np.pad(columns, [(0, 0), (0, OCTET - 2)])

        def places() -> Floats:
            side = math.isqrt(cells)
            return _waves(
                (np.indices((side, side))[::-1].reshape(2, -1).T + 0.5) / side, waves.array()
            )

        hint = placeholder("hint", (1, cells, hidden + OCTET))
        dense = ops.linear(hint, derived("of hint", sources, (width, hint.channels), of_hint))
        logits, overlaps = sam2.decode(
            w,
            features._replace(coarse=features.coarse + dense),
            derived("places", [waves], (cells, width), places),
            placeholder("tokens", (1, count, width)),
            placeholder("hidden", (count,)),
            self._heads,
        )
        return Graph("masks", {"logits": logits, "overlaps": overlaps})

    def _check_prompt_encoder(self, width: int) -> int:
        """The host runs it, so no op checks its shapes. Returns the width of a mask's features."""
        w = self._weights / "prompt_encoder"
        first, second = (w.shape(f"mask_embed.conv{n}.bias")[0] for n in (1, 2))
        shapes = {
            "shared_embedding.positional_embedding": (2, width // 2),
            "point_embed.weight": (4, width),
            "not_a_point_embed.weight": (1, width),
            "no_mask_embed.weight": (1, width),
            "mask_embed.conv1.weight": (first, 1, 2, 2),
            "mask_embed.conv2.weight": (second, first, 2, 2),
            "mask_embed.conv3.weight": (width, second, 1, 1),
            "mask_embed.conv3.bias": (width,),
        }
        for name, channels in (("layer_norm1", first), ("layer_norm2", second)):
            shapes |= {f"mask_embed.{name}.{end}": (channels,) for end in ("weight", "bias")}
        for name, shape in shapes.items():
            require(w.shape(name) == shape, f"{name} has another shape")
        for name, rows in zip(_OUTPUT_TOKENS, (1, 1, sam2.MASKS), strict=True):
            found = self._weights.shape(f"mask_decoder.{name}.weight")
            require(found == (rows, width), f"{name} has another shape")
        return second


class SubjectModel:
    def __init__(self, tool: Tool) -> None:
        self.tool, self.side = tool, _side(tool, tool.config)
        w, side = Weights(tool.tensors), self.side
        pixels = placeholder("pixels", (1, side, side, 3))
        counts = [side // birefnet.PATCH >> level for level in range(birefnet.LEVELS)]
        patches = [
            placeholder(f"patches {n}", (1, n, n, 3 * birefnet.PATCH**2)) for n in counts[:2]
        ]
        tiles = [placeholder(f"tiles {n}", (1, n, n, 3 * (side // n) ** 2)) for n in counts]
        with tool.reporting_file_errors():
            coarse, fine = birefnet.logits(w, pixels, patches, tiles)
        tool.refuse_unread(w.used)
        self.graph, self._counts = Graph("subject", {"coarse": coarse, "fine": fine}), counts

    def select(self, run: Run, square: Bytes) -> Selection:
        side, x = self.side, ((square - _MEAN) / _DEVIATION)[None]
        inputs = {"pixels": x}
        for image in (x, corner_aligned(x, (side // 2, side // 2))):
            n = image.shape[1] // birefnet.PATCH
            cut = image.reshape(n, birefnet.PATCH, n, birefnet.PATCH, 3).transpose(0, 2, 4, 1, 3)
            inputs[f"patches {n}"] = cut.reshape(1, n, n, -1)
        for n in self._counts:
            cut = x.reshape(side // n, n, side // n, n, 3).transpose(1, 3, 4, 0, 2)
            inputs[f"tiles {n}"] = cut.reshape(1, n, n, -1)
        found = run(self.graph, inputs)
        logits = (corner_aligned(found["coarse"], (side, side)) + found["fine"])[0, ..., 0]
        if not np.isfinite(logits).all():
            raise self.tool.damaged("its mask holds numbers that are not finite")
        return Selection(logits, is_matte=True)


@kept_while_unchanged
def open_object_model(source: Path | TensorFile) -> ObjectModel:
    return ObjectModel(open_tool(source, "selector"))


@kept_while_unchanged
def open_subject_model(source: Path | TensorFile) -> SubjectModel:
    return SubjectModel(open_tool(source, "background-remover"))


def _token_room(marks: Marks) -> int:
    """Few graphs serve any number of marks, since spare tokens are hidden."""
    count = 2 + sam2.MASKS + len(marks.at) + len(marks.not_at) + (3 if marks.box else 1)
    return max(_FEWEST_TOKENS, 1 << (count - 1).bit_length())


def _side(tool: Tool, config: Mapping[str, Any]) -> int:
    side = configs.positive(tool.path, config, "image_size", _SIDE)
    if side % 32 or side > _LONGEST_SIDE:
        raise configs.wrong(tool.path, config, "image_size", "a multiple of 32 up to 4096")
    return side


def _waves(places: Floats, frequencies: Floats) -> Floats:
    """Of x and y from 0 to 1."""
    angles = 2 * np.pi * (2 * places - 1) @ frequencies
    return np.hstack([np.sin(angles), np.cos(angles)]).astype(np.float32)


def _is_stable(logits: Floats) -> bool:
    """Whether the mask hardly changes with the threshold."""
    least, most = (np.count_nonzero(logits > sign * _STABLE_WITHIN) for sign in (1, -1))
    return bool(least >= _STABLE_SHARE * most)
