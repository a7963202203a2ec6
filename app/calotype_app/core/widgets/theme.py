"""The light and dark looks: colours, style sheet and tinted icons."""

from dataclasses import asdict, dataclass
from functools import cache
from itertools import product
from pathlib import Path
from string import Template

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QFont, QIcon, QPainter, QPalette, QPixmap
from PySide6.QtSvg import QSvgRenderer
from PySide6.QtWidgets import QApplication, QLabel

from calotype.system.files import asset

ICONS = Path(__file__).with_name("icons")
ICON_SIZE = 16


@dataclass(frozen=True)
class Colours:
    backdrop: str  # behind the picture
    panel: str
    raised: str  # cards, menus and whatever floats
    field: str
    hover: str
    border: str
    text: str
    muted: str
    faint: str  # what is disabled
    accent: str
    accent_hover: str
    accent_wash: str
    on_accent: str
    good: str
    warning: str
    danger: str
    danger_wash: str
    working: str  # working memory; weights take the accent


# The greys are neutral, so that they cast no tint on the picture.
LIGHT = Colours(
    backdrop="#dedede",
    panel="#f6f6f6",
    raised="#ffffff",
    field="#eaeaea",
    hover="#e0e0e0",
    border="#d2d2d2",
    text="#1e1e1e",
    muted="#5e5e5e",
    faint="#a8a8a8",
    accent="#a64812",
    accent_hover="#8f3a0a",
    accent_wash="#f9e6d8",
    on_accent="#ffffff",
    good="#22703b",
    warning="#825a00",
    danger="#b3261e",
    danger_wash="#fbe7e4",
    working="#33809a",
)
DARK = Colours(
    backdrop="#141414",
    panel="#1e1e1e",
    raised="#272727",
    field="#303030",
    hover="#393939",
    border="#434343",
    text="#ececec",
    muted="#a2a2a2",
    faint="#646464",
    accent="#f0a95a",
    accent_hover="#f8bd7a",
    accent_wash="#3f3222",
    on_accent="#22170a",
    good="#7cc790",
    warning="#e6c260",
    danger="#f28f85",
    danger_wash="#3d2321",
    working="#6db4cc",
)
#: Behind the picture when it is shown alone: the middle grey of a photographer's card.
NEUTRAL = "#767676"


def colours() -> Colours:
    return DARK if QApplication.palette().window().color().lightness() < 128 else LIGHT


def prepare(name: str) -> None:
    """All of a look but its style sheet, under which widgets take three times as long to build."""
    application = _application()
    application.setStyleSheet("")
    application.setStyle("Fusion")
    application.setFont(_interface_font(application.font()))
    application.setPalette(_palette(_colours_of(name)))


def apply(name: str) -> None:
    """Give the whole application the "light", "dark" or "system" look."""
    application, chosen = _application(), _colours_of(name)
    files = sorted(Path(__file__).parent.rglob("*.qss"), key=lambda path: len(path.parts))
    template = Template("".join(path.read_text(encoding="utf-8") for path in files))
    sheet = template.substitute(asdict(chosen), icons=ICONS.as_posix(), neutral=NEUTRAL)
    if sheet != application.styleSheet():
        application.setPalette(_palette(chosen))
        application.setStyleSheet(sheet)


def icon(name: str, role: str = "text") -> QIcon:
    """An icon from the icons folder, drawn in one of the theme's colours."""
    return _tinted(name, getattr(colours(), role), colours().faint)


def icon_on_shade(name: str, *, lit: bool = False) -> QIcon:
    """For a dark badge on a picture, in either theme."""
    return _tinted(name, DARK.accent if lit else DARK.text, DARK.faint)


def small(font: QFont) -> QFont:
    result = QFont(font)
    result.setPointSizeF(font.pointSizeF() * 0.88)
    return result


def bold(font: QFont) -> QFont:
    result = QFont(font)
    result.setWeight(QFont.Weight.DemiBold)
    return result


def untinted(pixmap: QPixmap) -> QIcon:
    """For a picture in a list, which Qt would tint when its row is selected."""
    result = QIcon(pixmap)
    result.addPixmap(pixmap, QIcon.Mode.Selected)
    return result


def grey_icon(name: str) -> QIcon:
    """An icon in the files' own grey, which suits both themes and so needs no updating."""
    return QIcon(str(ICONS / f"{name}.svg"))


@cache
def _tinted(name: str, normal: str, disabled: str) -> QIcon:
    drawing = QSvgRenderer(str(ICONS / f"{name}.svg"))
    modes = {QIcon.Mode.Normal: normal, QIcon.Mode.Selected: normal, QIcon.Mode.Disabled: disabled}
    result = QIcon()
    for scale, (mode, colour) in product((1, 2, 3), modes.items()):
        pixmap = QPixmap(ICON_SIZE * scale, ICON_SIZE * scale)
        pixmap.fill(Qt.GlobalColor.transparent)
        with QPainter(pixmap) as painter:
            drawing.render(painter)
            painter.setCompositionMode(QPainter.CompositionMode.CompositionMode_SourceIn)
            painter.fillRect(pixmap.rect(), QColor(colour))
        result.addPixmap(pixmap, mode)
    return result


def _application() -> QApplication:
    application = QApplication.instance()
    assert isinstance(application, QApplication)
    return application


def _colours_of(name: str) -> Colours:
    system_is_dark = QApplication.styleHints().colorScheme() == Qt.ColorScheme.Dark
    return DARK if name == "dark" or (name == "system" and system_is_dark) else LIGHT


def _interface_font(system: QFont) -> QFont:
    font = QFont(system)
    if font.family() == "Sans Serif":  # no desktop has chosen a font
        font.setFamilies(["Inter", "Noto Sans", "Sans Serif"])
        font.setPointSizeF(9.5)
    return font


def _palette(theme: Colours) -> QPalette:
    palette = QPalette(QColor(theme.field), QColor(theme.panel))
    role = QPalette.ColorRole
    for roles, colour in (
        ((role.Base, role.ToolTipBase), theme.field),
        ((role.WindowText, role.Text, role.ButtonText, role.ToolTipText), theme.text),
        ((role.PlaceholderText,), theme.muted),
        ((role.Highlight, role.Accent, role.Link), theme.accent),
        ((role.HighlightedText,), theme.on_accent),
    ):
        for each in roles:
            palette.setColor(each, QColor(colour))
    return palette


def application_icon() -> QIcon:
    return QIcon(str(asset("icon.svg")))


class Logo(QLabel):
    def __init__(self, side: int) -> None:
        super().__init__(scaledContents=True)
        self.setFixedSize(side, side)
        self.setPixmap(application_icon().pixmap(3 * side))
