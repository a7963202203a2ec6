"""Masks as people make them, told apart by comparing each with its picture.

A mask is white or a colour on black, numbered labels, strokes on a transparent layer, strokes on a
copy of the picture, or a copy with a hole erased. What could be two of these is refused.
"""

import math
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from numpy.typing import NDArray

from calotype.errors import InputError
from calotype.images.headers import opened
from calotype.images.photo import Photo, Values
from calotype.images.pixels import Size, same_shape, to_bytes
from calotype.images.reader import load_photo
from calotype.request.picture_data import PictureData, PictureFile, located
from calotype.system.arrays import Bytes

Flags = NDArray[np.bool_]

# Of 255:
_FAINT = 8  # what nobody painted on purpose, such as a browser's noise
_ALIKE = 12  # between a picture and its copy
_NOISE = 24  # what JPEG leaves around an edge
_LAST_LABEL = 24

_SAMPLE_SIDE = 512  # the kind of a mask is judged on a grid of about this many pixels each way
_FEW_COLOURS = 8
_ADVICE = "Paint the part to redraw in white on black, or erase it from a copy of the picture."


@dataclass(frozen=True, eq=False)
class MaskReading:
    amounts: Bytes  # [height, width]; 255 is repainted and 0 is kept
    is_plain: bool  # whether these are simply the file's greys, or its layer of strokes


def read_mask(mask: str | PictureFile, picture: str | PictureFile) -> MaskReading:
    """At the mask's own size, which may differ from the picture's."""
    pair = _Pair(located(mask), located(picture))
    if pair.alpha is not None and pair.alpha.min() < 255 - _FAINT:
        return _from_transparency(pair, pair.alpha)
    if (stroke := _stroke_on_copy(pair)) is not None:
        return MaskReading(_strokes(pair, stroke), is_plain=False)
    strength = _brightest(pair.colours)
    if pair.colours.shape[2] > 1 and (strength - _dimmest(pair.colours)).max() > _NOISE:
        return MaskReading(_from_colours(pair, strength), is_plain=False)
    if 0 < strength.max() <= _LAST_LABEL and strength.min() == 0 and not pair.is_jpeg:
        return MaskReading(_from_labels(strength), is_plain=False)
    if pair.is_jpeg:
        return MaskReading(_snapped(strength, _NOISE - 1), is_plain=True)
    return _without_specks(strength, is_plain=True)


def check_shape(mask: PictureFile, size: Size, picture: PictureFile, wanted: Size) -> None:
    if not same_shape(size, wanted):
        hint = " Pictures are turned upright first, as their EXIF says."
        raise InputError(
            f"{the_mask(mask)} is {size[0]}x{size[1]}, but {picture.name} is "
            f"{wanted[0]}x{wanted[1]}. Give a mask of the same shape."
            + hint
            * same_shape(size[::-1], wanted)
        )


def the_mask(file: PictureFile) -> str:
    return "The mask" if isinstance(file, PictureData) else f"The mask {file}"


class _Pair:
    """A mask's file, and its picture, which is read only if the mask needs it."""

    def __init__(self, file: PictureFile, picture: PictureFile) -> None:
        self.file, self.picture_file = file, picture
        with opened(file) as image:
            self.is_jpeg = image.format in ("JPEG", "MPO")
        photo = load_photo(file)
        self.size = photo.size
        values = _as_bytes(photo.values)  # amounts, not colours, so no profile applies
        self.colours = values[..., :-1] if photo.has_alpha else values
        self.alpha = values[..., -1] if photo.has_alpha else None
        step = math.ceil(math.sqrt(math.prod(self.size)) / _SAMPLE_SIDE)
        self.grid = slice(None, None, step), slice(None, None, step)
        self.sample = _rgb(self.colours[self.grid])

    @cached_property
    def picture(self) -> Photo:
        """At the mask's size."""
        photo = load_photo(self.picture_file)
        check_shape(self.file, self.size, self.picture_file, photo.size)
        return photo if photo.size == self.size else photo.resized(self.size)

    @cached_property
    def _is_converted(self) -> bool:
        """An editor may have saved the copy with the picture's own values, or in sRGB."""
        own, converted = (self._picture_at(self.grid, each) for each in (False, True))
        return bool(_gap(self.sample, converted).mean() < _gap(self.sample, own).mean())

    def under(self, where: tuple[slice, slice]) -> Bytes:
        """The picture's colours there, as a copy would hold them."""
        return self._picture_at(where, self._is_converted)

    def _picture_at(self, where: tuple[slice, slice], converted: bool) -> Bytes:
        part = self.picture.with_values(np.ascontiguousarray(self.picture.values[where]))
        if converted:
            return part.srgb()[..., :3]
        return _rgb(_as_bytes(part.values[..., : 1 if part.is_grey else 3], labels=False))

    @cached_property
    def gap(self) -> Bytes:
        """Between the sample and the picture."""
        return _gap(self.sample, self.under(self.grid))

    def refusal(self, cause: str) -> InputError:
        return InputError(f"{the_mask(self.file)} {cause}. {_ADVICE}")


def _from_transparency(pair: _Pair, alpha: Bytes) -> MaskReading:
    if alpha.max() <= _FAINT:
        raise pair.refusal("is wholly transparent")
    shown = alpha[pair.grid] > alpha.max() // 2
    if not shown.any():  # a stroke so small that it fell between the grid's points
        return _without_specks(alpha, is_plain=True)
    visible, is_most = pair.sample[shown], shown.mean() > 0.5
    is_flat = np.ptp(visible, axis=0).max() < _NOISE
    own = _as_bytes(pair.picture.values[..., -1], labels=False) if pair.picture.has_alpha else None
    is_itself = own is not None and np.array_equal(own, alpha)
    # A small stroke of white agrees with a white page by chance.
    if np.mean(pair.gap[shown] <= _ALIKE) > 0.9 and (is_itself or is_most or not is_flat):
        hole = 255 - alpha
        if own is not None and (own > np.maximum(alpha, 255 - _NOISE))[alpha < 128].any():
            hole = np.minimum(hole, own)  # erased from a cut-out, whose background stays
        return _without_specks(hole, is_plain=False)
    white, black = _dimmest(visible) > 255 - _NOISE, _brightest(visible) < _NOISE
    if black.all():
        raise pair.refusal("is only black and transparent, so either part could be the mask")
    if is_flat and not white.all() and alpha.max() < 255:  # a tint, to see the picture through
        return _without_specks(
            _scaled(alpha, int(np.median(alpha[pair.grid][shown]))), is_plain=False
        )
    if is_flat:
        return _without_specks(alpha, is_plain=True)
    if white.any() and (white | black).mean() > 0.9:  # strokes, corrected in black
        amounts = (_brightest(pair.colours).astype(np.uint16) * alpha + 127) // 255
        return _without_specks(amounts.astype(np.uint8), is_plain=True)
    if is_most:  # a hole in another version of the picture
        return _without_specks(255 - alpha, is_plain=False)
    if _has_few_colours(visible):
        return _without_specks(alpha, is_plain=False)
    raise pair.refusal(
        f"shows a piece of something other than {pair.picture_file.name}, so either that piece "
        "or the rest could be meant"
    )


def _stroke_on_copy(pair: _Pair) -> Bytes | None:
    """The colour that was painted on a copy of the picture. None if the mask is no copy."""
    sample = pair.sample
    black, white = _brightest(sample) <= _NOISE, _dimmest(sample) >= 255 - _NOISE
    # Shades near black and white show a picture only if they are too many for noise.
    between = (_brightest(sample) > _FAINT // 2) & (_dimmest(sample) < 255 - _FAINT // 2)
    between = between if between.mean() > 0.3 else ~black & ~white
    if black.mean() > 0.5 and between.mean() < 0.02:
        return None
    differs = pair.gap > _ALIKE
    clearly = pair.gap > pair.gap.max() // 2
    stroke: Bytes = np.median(sample[clearly | (pair.gap.max() == 0)], axis=0).astype(np.uint8)
    painted = (_gap(sample, stroke) <= _NOISE) & differs
    content = between & ~painted
    has_content = (
        content.mean() > 0.02
        and np.mean(differs[content]) < 0.4
        and np.ptp(sample[content & ~differs], axis=0).max() > _FAINT
    )
    name = pair.picture_file.name
    if not has_content:  # a drawing in black and white, or no copy at all
        rest, unlike = ~painted, pair.gap > 2 * _NOISE
        if not painted.any() or not (black & rest).any() or np.mean(unlike[rest]) > 0.03:
            return None
        if np.ptp(stroke) > _NOISE:
            return stroke if black.mean() < 0.5 else None
        is_white_on_white = stroke.min() > 255 - _NOISE and np.mean(white & ~differs) > 0.5
        is_its_ink = np.mean(unlike[black]) < 0.1
        if is_white_on_white and is_its_ink and painted.sum() > 0.02 * black.sum():
            raise pair.refusal(f"is a copy of {name}, on whose white paper white strokes are lost")
        return None
    if pair.gap.max() <= _NOISE and _gap(stroke, np.full(3, 255, np.uint8)) > 2:
        raise pair.refusal(f"is the same picture as {name}, with nothing marked")
    if stroke.max() < _NOISE:
        raise pair.refusal(f"is partly {name} and partly black, so either part could be the mask")
    if not painted.any() or np.mean(painted[clearly]) < 0.6:
        raise pair.refusal(f"is a copy of {name}, but not with opaque strokes of one colour")
    return stroke


def _strokes(pair: _Pair, stroke: Bytes) -> Bytes:
    """Where the copy is nearer to the strokes' colour than to the picture."""
    import cv2

    elsewhere = pair.gap[_gap(pair.sample, stroke) > _NOISE]
    noise = min(2 * int(np.quantile(elsewhere, 0.9)), _NOISE) if elsewhere.size else 0
    noise = max(noise, _FAINT) if pair.is_jpeg else noise
    width, height = pair.size
    marked, coloured = np.empty((2, height, width), np.uint8)
    for top in range(0, height, 64):
        rows = slice(top, top + 64), slice(None)
        copy = _rgb(pair.colours[rows])
        moved, left = _gap(copy, pair.under(rows)), _gap(copy, stroke)
        marked[rows] = (moved > noise) & (left < moved)
        coloured[rows] = left <= noise
    if noise:
        cv2.morphologyEx(marked, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8), marked)
    # A stroke leaves no trace where the picture has its colour already, so such gaps are closed.
    reach = 2 * max(max(pair.size) // 64, 4) + 1
    closed = cv2.morphologyEx(marked, cv2.MORPH_CLOSE, np.ones((reach, reach), np.uint8))
    coloured &= np.asarray(closed, np.uint8)
    return (marked | coloured) * np.uint8(255)


def _from_colours(pair: _Pair, strength: Bytes) -> Bytes:
    """Any colour on black counts as white."""
    marked = pair.sample[_brightest(pair.sample) > _NOISE]
    is_on_black = strength.min() <= _NOISE and np.mean(_dimmest(pair.sample) > 255 - _NOISE) < 0.5
    if not is_on_black or (len(marked) and not _has_few_colours(marked)):
        raise pair.refusal(
            f"is in colour, but is neither marks on black nor a copy of {pair.picture_file.name}"
        )
    full = int(np.median(_brightest(marked))) if len(marked) else int(strength.max())
    if pair.is_jpeg:  # which smears colours more than greys
        return (strength > full // 2) * np.uint8(255)
    if len(np.unique(_packed(marked))) <= 4 * _FEW_COLOURS:  # labels, with no soft edge
        return (strength > _FAINT) * np.uint8(255)
    return _without_specks(_scaled(strength, full), is_plain=False).amounts


def _scaled(amounts: Bytes, full: int) -> Bytes:
    return to_bytes(np.arange(256, dtype=np.float32) / np.float32(full))[amounts]


def _from_labels(labels: Bytes) -> Bytes:
    """0 is the background. Labels come in patches, and noise does not."""
    marked = labels > 0
    is_noise = np.count_nonzero(_lone(marked)) > np.count_nonzero(marked) / 2
    return np.zeros_like(labels) if is_noise else marked * np.uint8(255)


def _without_specks(amounts: Bytes, *, is_plain: bool) -> MaskReading:
    """The faint end of a soft edge is kept, unless there is noise or haze as faint."""
    marked = amounts > 0
    strong = np.count_nonzero(amounts > _FAINT)
    faint = np.count_nonzero(marked) - strong
    if faint and (faint > strong or (amounts[_lone(marked)] <= _FAINT).any()):
        return MaskReading(_snapped(amounts, _FAINT), is_plain=False)
    return MaskReading(amounts, is_plain)


def _lone(marked: Flags) -> Flags:
    """The marked pixels that have one marked neighbour at most."""
    import cv2

    around = cv2.boxFilter(marked.view(np.uint8), -1, (3, 3), normalize=False)
    return np.asarray(marked & (around <= 2))


def _snapped(amounts: Bytes, noise: int) -> Bytes:
    import cv2

    levels = np.arange(256, dtype=np.uint8)
    levels[: noise + 1], levels[255 - noise :] = 0, 255
    return np.asarray(cv2.LUT(amounts, levels), np.uint8)


def _has_few_colours(colours: Bytes) -> bool:
    counts = np.sort(np.unique(_packed(colours >> np.uint8(5)), return_counts=True)[1])
    return bool(counts[-_FEW_COLOURS:].sum() > 0.9 * len(colours))


def _packed(colours: Bytes) -> NDArray[np.int64]:
    return np.asarray(colours @ np.array([1 << 16, 1 << 8, 1]), np.int64)


def _as_bytes(values: Values, *, labels: bool = True) -> Bytes:
    """With `labels`, 16-bit values that all fit in a byte are taken as they are."""
    import cv2

    if values.dtype == np.uint8:
        return values.view(np.uint8)
    scale = 255 if values.dtype.kind == "f" else 1 if labels and values.max() <= 255 else 1 / 257
    return np.asarray(cv2.convertScaleAbs(values, alpha=scale), np.uint8).reshape(values.shape)


def _rgb(colours: Bytes) -> Bytes:
    return np.broadcast_to(colours, (*colours.shape[:2], 3))


def _gap(first: Bytes, second: Bytes) -> Bytes:
    """The largest difference of any channel."""
    return _brightest(np.maximum(first, second) - np.minimum(first, second))


def _brightest(colours: Bytes) -> Bytes:
    return np.asarray(reduce(np.maximum, np.moveaxis(colours, -1, 0)))  # max(axis) is far slower


def _dimmest(colours: Bytes) -> Bytes:
    return np.asarray(reduce(np.minimum, np.moveaxis(colours, -1, 0)))
