"""A grid's pictures on one sheet, under their labels."""

import io
import lzma
import textwrap
import unicodedata

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from calotype.explore.grids import Grid
from calotype.images.pixels import on_white
from calotype.system.arrays import Bytes
from calotype.system.files import asset

_LONGEST_SIDE = 8192  # of the cells together; more or larger ones are reduced
_LEAST_CELL = 3
_LEAST_COLUMN = 128  # so that the label of a small picture can be read
_LABEL_LINES = 3
#: Our own, so that no machine lacks one. The second is coarser, and has every living script.
_FONTS = ("DejaVuSans.ttf.xz", "unifont.otf.xz")
_UNASSIGNED = "\U0010fffd"


class Sheet:
    """Keeps each picture only at the size that it will be shown at."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._largest = max(_LONGEST_SIDE // max(len(grid.columns), len(grid.rows)), _LEAST_CELL)
        self._cells: dict[int, Image.Image] = {}

    def add(self, index: int, pixels: Bytes) -> None:
        """`index` is that of the request in the grid."""
        cell = Image.fromarray(on_white(pixels))
        if max(cell.size) > self._largest:
            cell = ImageOps.contain(cell, (self._largest,) * 2, Image.Resampling.LANCZOS)
        self._cells[index] = cell

    def pixels(self) -> Bytes:
        """Cells without a picture stay blank."""
        columns, rows = self._grid.columns, self._grid.rows
        least = min(_LEAST_COLUMN, self._largest)
        width = max([least, *(cell.width for cell in self._cells.values())])
        height = max([least // 2, *(cell.height for cell in self._cells.values())])
        letter = max(width // 16, 12)
        gap = max(width // 48, 1)
        left = max(width * 2 // 3, 10 * letter) if any(rows) else gap
        font, names = _font_for("".join([*columns, *rows]), letter)
        columns, rows = ([label.translate(names) for label in each] for each in (columns, rows))
        lines = max(len(_wrapped(label, width, font)) for label in columns)
        top = round(letter * (1.3 * lines + 1))

        size = left + len(columns) * (width + gap), top + len(rows) * (height + gap)
        sheet = Image.new("RGB", size, "white")
        draw = ImageDraw.Draw(sheet)

        def write(label: str, room: int, centre: tuple[float, float]) -> None:
            text = "\n".join(_wrapped(label, room, font))
            draw.multiline_text(centre, text, "black", font, anchor="mm", align="center")

        for column, label in enumerate(columns):
            write(label, width, (left + column * (width + gap) + width / 2, top / 2))
        for row, label in enumerate(rows):
            write(label, left, (left / 2, top + row * (height + gap) + height / 2))
        for index, cell in self._cells.items():
            row, column = divmod(index, len(columns))
            x = left + column * (width + gap) + (width - cell.width) // 2
            sheet.paste(cell, (x, top + row * (height + gap) + (height - cell.height) // 2))
        return np.array(sheet)


def _font_for(text: str, letter: int) -> tuple[ImageFont.FreeTypeFont, dict[int, str]]:
    """The first that has every letter, or else the last with names for those that it lacks."""
    visible = {each for each in text if unicodedata.category(each)[0] in "LNPS"}
    for name in _FONTS:
        data = lzma.decompress(asset("fonts", name).read_bytes())
        font = ImageFont.truetype(io.BytesIO(data), letter)
        box = bytes(font.getmask(_UNASSIGNED))
        if not (lacking := [each for each in visible if bytes(font.getmask(each)) == box]):
            break
    return font, {ord(each): f"[{unicodedata.name(each, '?').lower()}]" for each in lacking}


def _wrapped(label: str, room: int, font: ImageFont.FreeTypeFont) -> list[str]:
    lines: list[str] = []
    for paragraph in label.splitlines():
        for characters in range(2 * room // int(font.size) + 6, 5, -1):
            part = paragraph[: characters * (_LABEL_LINES + 2)]
            tried = textwrap.wrap(part, characters, max_lines=_LABEL_LINES, placeholder="…")
            if all(font.getlength(line) < 0.95 * room for line in tried):
                break
        lines += tried
    return lines
