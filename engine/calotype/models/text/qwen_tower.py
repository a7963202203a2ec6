"""The vision tower of Qwen3-VL or Qwen2.5-VL: in the encoder's own file, or in an mmproj GGUF."""

import functools
import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from calotype.formats.tensors import computed
from calotype.graph.tensor import Graph, placeholder, require
from calotype.graph.weights import Patch, Weights
from calotype.images.pixels import CLIP_COLOURS, Size, corner_aligned, patches
from calotype.models import names
from calotype.models.base import Part, Run
from calotype.models.family import PartKind, PartRequirement
from calotype.models.sections import Section
from calotype.models.text.qwen3_parts import VISION, VL
from calotype.models.text.qwen25_parts import KIND as VL25
from calotype.networks import qwen_vision
from calotype.networks.positions import Rotary, grid, rotary_tables
from calotype.networks.qwen_vision import HEADS, MERGED, PATCH_KERNEL
from calotype.system.arrays import Bytes, Floats

Indices = NDArray[np.int_]

_TITLES = {VL: "Qwen3-VL", VL25: "Qwen2.5-VL"}
#: The mean and the deviation of each colour.
_COLOURS = {VL: ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5)), VL25: CLIP_COLOURS}
TAPPED = {24: (5, 11, 17), 27: (8, 16, 24)}  # Qwen3-VL's blocks, by the tower's depth
_WINDOW = 4  # tokens a side, in Qwen2.5-VL
_ROPE_BASE = 10000.0
_KEPT_GRAPHS = 10

_BLOCK = {"norm1": "ln1", "norm2": "ln2", "attn.proj": "attn_out"}
_OWN_BLOCK = {
    VL: {"mlp.linear_fc1": "ffn_up", "mlp.linear_fc2": "ffn_down"},
    VL25: {"mlp.gate_proj": "ffn_gate", "mlp.up_proj": "ffn_up", "mlp.down_proj": "ffn_down"},
}
_MERGER = {VL: ("norm", "linear_fc1", "linear_fc2"), VL25: ("ln_q", "mlp.0", "mlp.2")}
FRAME_KERNELS = ("v.patch_embd.weight", "v.patch_embd.weight.1")  # GGUF has at most four axes


def role(encoder: str) -> str:
    """Also the kind, of the tower that goes with this kind of encoder."""
    return f"{encoder}_tower"


def need(encoder: str, width: int) -> PartRequirement:
    return PartRequirement(
        role=role(encoder),
        kind=role(encoder),
        width=width,
        description=f"the {_TITLES[encoder]} vision tower (mmproj)",
        usual_names="mmproj.*qwen|qwen.*mmproj",
        optional=True,
        rank=lambda name: 0 if name.endswith(".gguf") else -1,
    )


def holds_tower(part: Part) -> bool:
    return VISION + PATCH_KERNEL in part.tensors


def llama_cpp(encoder: str, tapped: tuple[int, ...], *, fused: bool) -> names.Table:
    """An mmproj file's names. It numbers the early mergers by their blocks."""
    block = _BLOCK | _OWN_BLOCK[encoder]
    block["attn.qkv"] = "attn_qkv" if fused else "attn_q attn_k attn_v"
    table = names.within(f"{VISION}blocks.#.", "v.blk.#.", block)
    merger = dict(zip(_MERGER[encoder], ("v.post_ln", "mm.0", "mm.2"), strict=True))
    table |= names.within(f"{VISION}merger.", "", merger)
    early = dict(zip(_MERGER[VL], ("norm", "fc1", "fc2"), strict=True))
    for index, number in enumerate(tapped):
        ours = f"{VISION}deepstack_merger_list.{index}."
        table |= names.within(ours, f"v.deepstack.{number}.", early)
    ends = {"pos_embed": "position_embd", "patch_embed.proj.bias": "patch_embd.bias"}
    return table | names.within(VISION, "v.", ends)


def _recognise(encoder: str, section: Section) -> Part | None:
    own_layer = "v.deepstack." if encoder == VL else "v.blk.0.ffn_gate."
    if not all(map(section.has, (FRAME_KERNELS[1], "mm.2.", own_layer))):
        return None
    stored = dict(section.tensors)
    frames = [stored.pop(name) for name in FRAME_KERNELS]
    tapped = {int(name.split(".")[2]) for name in stored if name.startswith("v.deepstack.")}
    table = llama_cpp(encoder, tuple(sorted(tapped)), fused=section.has("v.blk.0.attn_qkv."))
    tensors = names.canonical(table, stored)
    outputs, colours, *window = frames[0].shape
    tensors[VISION + PATCH_KERNEL] = computed(
        tuple(frame.identity for frame in frames),
        (outputs, colours, len(frames), *window),
        lambda: np.stack([frame.array() for frame in frames], axis=2),
    )
    title, width = f"{_TITLES[encoder]} vision tower", stored["mm.2.weight"].shape[0]
    return Part(role(encoder), section.path, tensors, width=width, kind=role(encoder), title=title)


@dataclass(frozen=True, eq=False)
class _Order:
    """How the network takes a picture. Indices count row by row."""

    tokens: Indices
    patches: Indices
    windows: qwen_vision.Windows


class Tower:
    """`part` is the encoder, of the kind `encoder`, or its mmproj."""

    def __init__(self, encoder: str, part: Part, patch: Patch | None) -> None:
        self.part, self._encoder = part, encoder
        self._weights = Weights(part.tensors, patch, VISION)
        with part.reporting_file_errors():
            kernel = self._weights.shape(PATCH_KERNEL)
            require(len(kernel) == 5, f"its patches are not of the shape {kernel}")
        self._width, _, self._frames, _, self._patch = kernel
        self._graph = functools.lru_cache(_KEPT_GRAPHS)(self._trace)

    @property
    def early_outputs(self) -> int:
        return len(self._weights.numbered("deepstack_merger_list"))

    def tokens(self, size: Size) -> tuple[int, int]:
        """The rows and columns that it makes of a picture."""
        columns, rows = (max(round(side / (2 * self._patch)), 1) for side in size)
        return rows, columns

    def graph(self, size: Size) -> Graph:
        return self._graph(*self.tokens(size))

    def encode(self, run: Run, pixels: Bytes) -> Floats:
        """[1 + early outputs, tokens, width], row by row."""
        picture = Image.fromarray(pixels)
        rows, columns = self.tokens(picture.size)
        size = 2 * columns * self._patch, 2 * rows * self._patch
        pixels = np.asarray(picture.resize(size, Image.Resampling.BICUBIC))
        order = self._order(rows, columns)
        cut = patches(pixels, self._patch, *_COLOURS[self._encoder])[0, order.patches]
        as_video = np.repeat(cut.reshape(len(cut), 3, 1, -1), self._frames, axis=2)
        positions = grid(range(2 * rows), range(2 * columns))[order.patches]
        inputs = rotary_tables(positions, [self._width // HEADS // 2] * 2, _ROPE_BASE)
        inputs["patches"] = as_video.reshape(1, len(cut), -1)
        if self._encoder == VL:
            inputs["places"] = self._places(2 * rows, 2 * columns)[None, order.patches]
        graph = self._graph(rows, columns)
        outputs = run(graph, inputs)
        return np.concatenate([outputs[name] for name in graph.outputs])[:, order.tokens.argsort()]

    def _order(self, rows: int, columns: int) -> _Order:
        side = _WINDOW if self._encoder == VL25 else max(rows, columns)
        numbers = np.arange(rows * columns).reshape(rows, columns)
        by_size = defaultdict(list)
        for top, left in grid(range(0, rows, side), range(0, columns, side)).astype(int):
            window = numbers[top : top + side, left : left + side].ravel()
            by_size[len(window)].append(window)
        windows = [window for alike in by_size.values() for window in alike]
        cut = np.arange(MERGED * numbers.size).reshape(rows, 2, columns, 2)
        of_tokens = cut.transpose(1, 3, 0, 2).reshape(MERGED, -1)
        return _Order(
            np.concatenate(windows),
            np.concatenate([of_tokens[:, window].ravel() for window in windows]),
            [(len(alike), size) for size, alike in by_size.items()],
        )

    def _places(self, rows: int, columns: int) -> Floats:
        """The square table of learned positions, stretched to this grid."""
        table = self._weights.stored("pos_embed.weight").array()
        side = math.isqrt(len(table))
        stretched = corner_aligned(table.reshape(1, side, side, -1), (rows, columns))
        return stretched.reshape(rows * columns, -1)

    def _trace(self, rows: int, columns: int) -> Graph:
        w, count = self._weights, MERGED * rows * columns
        with self.part.reporting_file_errors():
            cut = placeholder("patches", (1, count, 3 * self._frames * self._patch**2))
            rotary = Rotary.inputs(count, self._width // HEADS)
            if self._encoder == VL25:
                windows = self._order(rows, columns).windows
                outputs = [qwen_vision.qwen25_tower(w, cut, rotary, windows)]
            else:
                table = w.shape("pos_embed.weight")
                square = math.isqrt(math.prod(table) // self._width) ** 2, self._width
                require(table == square, "its positions are no square")
                places = placeholder("places", (1, count, self._width))
                tapped = TAPPED.get(len(w.numbered("blocks")), range(self.early_outputs))
                outputs = qwen_vision.qwen3_tower(w, cut, places, rotary, tapped)
            require(len(outputs) == 1 + self.early_outputs, "it has other mergers than Qwen's")
            require({x.channels for x in outputs} == {self.part.width}, "its tokens do not fit")
        return Graph("vision tower", {f"tokens.{n}": x for n, x in enumerate(outputs)})


PART_KINDS = tuple(
    PartKind(name=role(encoder), recognise=functools.partial(_recognise, encoder))
    for encoder in _TITLES
)
