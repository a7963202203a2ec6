"""3×3 convolution in numpy by Winograd's method: 36 multiplications give 4×4 outputs, not 144.

Patches and kernels are transformed, each of their 36 places is one matmul over the channels, and
the sums are transformed back. Whichever operand is smaller is transformed first, for all cores.
The other is transformed piece by piece and used at once, so that it never leaves the cache: kept,
it would take 16 bytes a weight, and longer to read than to make.
"""

import math
from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from calotype.compiler.steps import Matmul, Window, round_up
from calotype.cpu import workers
from calotype.cpu.convolution import framed, images_of
from calotype.cpu.epilogue import epilogue_calls
from calotype.cpu.operands import Halves, Operands, copying, read_at_once
from calotype.cpu.workers import VECTOR, Call, Piece, barrier, even, on_its_core, ranges, scratch
from calotype.system.arrays import Floats, Shape

_TAPS = 9
_MOST_SHARED = 10 << 20  # numbers
_SQUARES = 160  # in a piece
_PANEL, _WIDE_PANEL = 64, 256  # outputs in one matmul, where small ones are fast and where not
_DEPTH = 640  # channels in one matmul
_FEW_PIXELS = 192  # so few that transforming the kernels is most of the work


class _Method:
    """For squares of `side`² outputs, by evaluating polynomials at those points and at infinity."""

    def __init__(self, *points: float) -> None:
        def evaluation(terms: int) -> Floats:
            return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

        self.patch = len(points) + 1
        self.side, self.places = self.patch - 2, self.patch**2
        # BLAS is quickest with them in this order. The first two transform one axis.
        self._of_patch = np.asfortranarray(np.linalg.inv(evaluation(self.patch)).T, np.float32)
        self._of_sums = np.asfortranarray(evaluation(self.side).T, np.float32)
        self._of_kernel = np.asfortranarray(np.kron(evaluation(3), evaluation(3)), np.float32)

    def room(self, name: str, *shape: int) -> Floats:
        """By place. An odd number of cache lines for each spreads them over the cache's sets."""
        size = math.prod(shape)
        lines = scratch(name, self.places, round_up(size, 2 * VECTOR) + VECTOR)
        return lines[:, :size].reshape(-1, *shape)

    def kernels(self, w: Floats | Halves, target: Floats) -> Iterator[Call]:
        """[output, channel and tap] becomes [place, channel, output]."""
        import cv2

        outputs, depth = w.shape
        taps = scratch("weights", depth, outputs)
        if w.dtype == np.float16:
            halves = scratch("halves", depth, outputs, dtype=np.float16)
            yield partial(cv2.transpose, w, halves)
            yield copying(halves, taps)
        else:
            yield partial(cv2.transpose, w, taps)
        taps = taps.reshape(-1, _TAPS, outputs)
        yield partial(np.matmul, self._of_kernel, taps, target.swapaxes(0, 1))

    def patches(self, pixels: Floats, target: Floats) -> Iterator[Call]:
        """Framed images become [place, square, channel]."""
        side, patch, (images, height, width, channels) = self.side, self.patch, pixels.shape
        down, across = (height - 2) // side, (width - 2) // side
        image, line, pixel, number = pixels.strides
        shape: Shape = images, height, across, patch, channels
        runs = np.ndarray(shape, np.float32, pixels, 0, (image, line, side * pixel, pixel, number))
        half = scratch("between", images, height, patch, across, channels)
        yield partial(np.matmul, self._of_patch, runs, half.swapaxes(2, 3))
        image, line, place, square, _ = half.strides
        shape = patch, images, down, across, patch, channels
        strides = place, image, side * line, square, line, number
        runs = np.ndarray(shape, np.float32, half, 0, strides)
        target = target.reshape(patch, *shape[:4], channels)
        yield partial(np.matmul, self._of_patch, runs, target.transpose(1, 2, 3, 4, 0, 5))

    def outputs(self, sums: Floats, target: Floats) -> Iterator[Call]:
        """[place, square, output] becomes images. Squares may reach past their edges."""
        side, patch, (images, height, width, outputs) = self.side, self.patch, target.shape
        down, across = -(-height // side), -(-width // side)
        sums = sums.reshape(patch, patch, images, down, across, -1)[..., :outputs]
        half = scratch("between", images, down, side, across, patch, outputs)
        yield partial(
            np.matmul,
            self._of_sums,
            sums.transpose(2, 3, 4, 1, 0, 5),
            half.transpose(0, 1, 3, 4, 2, 5),
        )
        half = half.reshape(images, -1, across, patch, outputs)[:, :height]
        whole, rest = divmod(width, side)
        squares = target[:, :, : whole * side].reshape(images, height, whole, side, outputs)
        yield partial(np.matmul, self._of_sums, half[:, :, :whole], squares)
        if rest:
            yield partial(np.matmul, self._of_sums[:rest], half[:, :, whole], target[:, :, -rest:])


#: These points keep the error within a few times that of f32 itself.
_FOURS, _TWOS = _Method(0, 2**-0.5, -(2**-0.5), 2**0.5, -(2**0.5)), _Method(0, 1, -1)


class _Band(NamedTuple):
    """Of squares of outputs: some lines of one image, or whole images."""

    images: slice
    lines: slice
    across: int
    side: int

    @property
    def shape(self) -> tuple[int, int, int]:
        down = -(-(self.lines.stop - self.lines.start) // self.side)
        return self.images.stop - self.images.start, down, self.across

    @property
    def squares(self) -> int:
        images, down, across = self.shape
        return images * down * across

    def parts(self, squares: int) -> list["_Band"]:
        """Of at most that many squares, or of one row of them."""
        (images, down, across), rows = self.shape, squares // self.across
        batches = ranges(self.images.stop, even(images, rows // down), self.images.start)
        lines = ranges(self.lines.stop, self.side * even(down, rows), self.lines.start)
        return [_Band(*corner, across, self.side) for corner in product(batches, lines)]


def winograd(step: Matmul, window: Window, operands: Operands, out: Floats) -> Iterator[Piece]:
    layer = _Layer(step, window, operands, out)
    return layer.by_outputs() if layer.is_small else layer.by_bands()


class _Layer:
    def __init__(self, step: Matmul, window: Window, operands: Operands, out: Floats) -> None:
        self.step, self.window, self.operands, self.out = step, window, operands, out
        self.images = images_of(window, operands[step.x])
        self.outputs, self.channels = step.weight.rows, step.x.columns
        self.method = _TWOS if len(out) <= _FEW_PIXELS else _FOURS
        side, across = self.method.side, -(-window.output_width // self.method.side)
        self.whole = _Band(slice(0, len(self.images)), slice(0, window.output_lines), across, side)
        self.is_small = self.whole.squares <= self.outputs
        self.most_shared = _MOST_SHARED // self.method.places // self.channels  # squares or outputs
        panel = _PANEL if workers.small_matmul() else _WIDE_PANEL
        if self.is_small:
            panel = min(panel, max(self.outputs // workers.count() // 2, _PANEL // 2))
        self.panel = round_up(even(self.outputs, panel // VECTOR * VECTOR), VECTOR)
        self.depths = ranges(self.channels, even(self.channels, _DEPTH))

    def by_outputs(self) -> Iterator[Piece]:
        """The cores share the patches."""

        def piece(patches: Floats, band: _Band, columns: slice) -> Iterator[Call]:
            w = self.operands.rows(self.step.weight, columns)
            panels = ranges(len(w), self.panel)
            sums = self.method.room("sums", *patches.shape[1:3], len(panels), self.panel)
            kernels = self.method.room("kernels", 1, self.depths[0].stop, self.panel)
            for (n, outputs), some in product(enumerate(panels), self.depths):
                taps = w[outputs, _TAPS * some.start : _TAPS * some.stop]
                filled = kernels[:, :, : some.stop - some.start, : len(taps)]
                yield from self.method.kernels(taps, filled[:, 0])
                yield from self._multiply(patches, filled, some, sums[..., n : n + 1, : len(taps)])
            yield from self._outputs(sums, band, columns)

        panels = -(-self.outputs // self.panel)
        reads = -(-self.outputs * self.channels * _TAPS // read_at_once(self.step.weight))
        pieces = round_up(reads, workers.count())
        width = -(-panels // pieces) * self.panel
        for band in self.whole.parts(self.most_shared):
            patches, done = self._room_for_patches("shared", band), 0
            for part in band.parts(-(-band.squares // workers.count())):
                yield on_its_core(self._patches(part, patches, done))
                done += part.squares
            yield barrier
            for columns in ranges(self.outputs, width):
                yield on_its_core(piece(patches, band, columns))
            yield barrier

    def by_bands(self) -> Iterator[Piece]:
        """The cores share the kernels."""

        def prepare(columns: slice, target: Floats) -> Iterator[Call]:
            w = self.operands.rows(self.step.weight, columns)
            yield from self.method.kernels(w, target[..., : len(w)])
            target[..., len(w) :] = 0

        def piece(kernels: Floats, band: _Band, columns: slice) -> Iterator[Call]:
            patches = self._room_for_patches("patches", band)
            yield from self._patches(band, patches)
            sums = self.method.room("sums", *patches.shape[1:3], kernels.shape[1], self.panel)
            for some in self.depths:
                yield from self._multiply(patches, kernels[:, :, some], some, sums)
            yield from self._outputs(sums, band, columns)

        panel, squares = self.panel, self.whole.squares
        pieces = round_up(-(-squares // _SQUARES), workers.count())
        bands = self.whole.parts(max(-(-squares // pieces), _SQUARES // 4))
        at_once = even(-(-self.outputs // panel), self.most_shared // panel) * panel
        for columns in ranges(self.outputs, at_once):
            panels = ranges(columns.stop, panel, columns.start)
            kernels = self.method.room("shared", len(panels), self.channels, panel)
            yield from (on_its_core(prepare(some, kernels[:, n])) for n, some in enumerate(panels))
            yield barrier
            yield from (on_its_core(piece(kernels, band, columns)) for band in bands)
            yield barrier

    def _room_for_patches(self, name: str, band: _Band) -> Floats:
        """[place, matmul, square, channel]."""
        most = workers.small_matmul() // (self.panel * self.depths[0].stop)
        rows = even(band.squares, most or band.squares)
        patches = self.method.room(name, -(-band.squares // rows), rows, self.channels)
        patches[:, -1, (band.squares - 1) % rows + 1 :] = 0
        return patches

    def _patches(self, band: _Band, patches: Floats, first: int = 0) -> Iterator[Call]:
        pixels = framed(self.window, self.images[band.images], band.lines, self.channels, band.side)
        squares = patches.reshape(self.method.places, -1, self.channels)
        yield from self.method.patches(pixels, squares[:, first : first + band.squares])

    def _multiply(
        self, patches: Floats, kernels: Floats, channels: slice, sums: Floats
    ) -> Iterator[Call]:
        """[place, panel, channel, output] adds to [place, matmul, square, panel, output]."""
        part = self.method.room("between", *sums.shape[1:]) if channels.start else sums
        blocks = part.transpose(0, 3, 1, 2, 4)
        yield partial(np.matmul, patches[:, None, ..., channels], kernels[:, :, None], blocks)
        if channels.start:
            yield partial(np.add, sums, part, sums)

    def _outputs(self, sums: Floats, band: _Band, columns: slice) -> Iterator[Call]:
        window, out = self.window, self.out
        first = (band.images.start * window.output_lines + band.lines.start) * window.output_width
        size = band.shape[0], band.lines.stop - band.lines.start, window.output_width
        rows = slice(first, first + math.prod(size))
        sums = sums.reshape(self.method.places, sums.shape[1] * sums.shape[2], -1)[
            :, : band.squares
        ]
        yield from self.method.outputs(sums, out[rows, columns].reshape(*size, -1))
        yield from epilogue_calls(self.step, self.operands, out, rows, columns)
