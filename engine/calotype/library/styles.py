"""The styles that a name can mean: the user's own, an A1111 folder's, and those that ship."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path

from filelock import FileLock

from calotype.errors import InputError
from calotype.library.folders import folders
from calotype.request import Request
from calotype.request.style import PLACEHOLDER, Style
from calotype.system.files import (
    asset,
    data_folder,
    expanded,
    read_text,
    read_versioned,
    write_versioned,
)

MAX_FILE_BYTES = 16 << 20
NO_STYLE = "none"  # as in A1111

_VERSION = 1
_LINES_ABOVE_HEADER = 20
_COLUMNS = {
    **dict.fromkeys(("name", "style", "stylename"), "name"),
    **dict.fromkeys(("prompt", "text", "positive", "positiveprompt"), "prompt"),
    **dict.fromkeys(("negativeprompt", "negative"), "negative"),
    **dict.fromkeys(("path", ""), ""),  # some releases of A1111 wrote the file's own path
}


@dataclass
class StyleList:
    styles: list[Style] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # what was left out, and why
    own: list[Style] = field(default_factory=list)  # those that the user has saved

    def get(self, name: str) -> Style | None:
        key = _key(name)
        return next((style for style in self.styles if _key(style.name) == key), None)

    def find(self, name: str) -> Style:
        if style := self.get(name):
            return style
        names = {_key(style.name): style.name for style in self.styles}
        like = [repr(names[each]) for each in get_close_matches(_key(name), names)]
        advice = f"Did you mean {' or '.join(like)}?" if like else "`calotype styles` lists them."
        raise InputError(" ".join([f"There is no style {name!r}.", advice, *self.problems[:3]]))


def all_styles() -> StyleList:
    """Sorted by name. Of two with one name, the user's own counts, and ours comes last."""
    found = StyleList()
    try:
        found.own = own_styles()
        found.styles += found.own
    except InputError as error:
        found.problems.append(str(error))
    installations = (each.parent if each.name.lower() == "models" else each for each in folders())
    files = dict.fromkeys(folder / "styles.csv" for folder in installations)
    for file in filter(Path.is_file, [*files, asset("styles.csv")]):
        try:
            listed = read_styles(file)
        except InputError as error:
            listed = StyleList(problems=[str(error)])
        found.styles += listed.styles
        found.problems += listed.problems
    by_name = {_key(style.name): style for style in reversed(found.styles)}
    return replace(found, styles=[by_name[name] for name in sorted(by_name)])


def list_styles() -> list[Style]:
    return all_styles().styles


def find_style(name: str) -> Style:
    """By its name, in any case. "None" gives a style that changes nothing."""
    return Style(name) if _key(name) == NO_STYLE else all_styles().find(name)


def with_style_texts(requests: Iterable[Request]) -> list[Request]:
    """Each named style gets the text that it has now, so that a later edit changes no job."""
    known, completed = None, []
    for request in requests:
        if any(style.is_only_named for style in request.styles):
            known = known or all_styles()
            wanted = (s for s in request.styles if not s.is_only_named or _key(s.name) != NO_STYLE)
            styles = [known.find(style.name) if style.is_only_named else style for style in wanted]
            request = replace(request, styles=tuple(styles))
        completed.append(request)
    return completed


def own_styles() -> list[Style]:
    if not (file := _own_file()).exists():
        return []
    try:
        return [Style(**each) for each in (read_versioned(file, _VERSION) or {})["styles"]]
    except (KeyError, TypeError, InputError):
        raise InputError(
            f"Your styles in {file} cannot be read. It is damaged or from a newer Calotype, "
            "and is left as it is."
        ) from None


def check_style(style: Style) -> None:
    """Raises InputError if it could not be used by its name."""
    if _key(style.name) == NO_STYLE or PLACEHOLDER.search(style.name):
        raise InputError(f"A style cannot be called {style.name!r}. Choose another name.")
    if not (style.prompt + style.negative).strip():
        raise InputError(f"The style {style.name!r} needs a prompt or a negative prompt.")


def save_styles(styles: Iterable[Style], *, without: Iterable[str] = ()) -> list[Style]:
    """Each replaces the user's style of its name, and those named in `without` are deleted.

    Returns the styles that have gone either way.
    """
    new = {_key(style.name): style for style in styles}
    gone = {*new, *map(_key, without)}
    for style in new.values():
        check_style(style)
    file = _own_file()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(file.with_suffix(".lock")):
            before = own_styles()
            kept = [each for each in before if _key(each.name) not in gone]
            write_versioned(file, _VERSION, styles=list(map(asdict, [*kept, *new.values()])))
            return [each for each in before if _key(each.name) in gone]
    except OSError as error:
        raise InputError(f"Your styles cannot be saved in {file} ({error.strerror}).") from None


def import_styles(file: str | Path) -> StyleList:
    """Adds those of a styles.csv to the user's own. One whose name is taken gets a number."""
    listed, own = read_styles(file), {_key(each.name): each for each in own_styles()}
    added = StyleList(problems=listed.problems)
    for style in listed.styles:
        named, number = style, 1
        while (taken := own.get(_key(named.name))) and taken != replace(named, name=taken.name):
            number += 1
            named = replace(style, name=f"{style.name[:190]} ({number})")
        if not taken:
            own[_key(named.name)] = named
            added.styles.append(named)
            if named is not style:
                added.problems.append(f"You have a {style.name!r}, so this one is {named.name!r}.")
    save_styles(added.styles)
    return added


def read_styles(file: str | Path) -> StyleList:
    """A1111's styles.csv, also as a spreadsheet saves it."""
    path = expanded(file)
    text = unicodedata.normalize("NFC", read_text(path, MAX_FILE_BYTES))
    lines = list(io.StringIO(text.replace("\N{NO-BREAK SPACE}", " ")))
    start, delimiter, titles = _header(lines, path)
    columns, problems = list(map(_column, titles)), []
    for title in (title for title in titles if _column(title) is None):
        problems.append(f"The column {title!r:.60} of {path} is left out.")
    styles: dict[str, Style] = {}
    for line, cells in _rows(lines, start, delimiter, path):
        values = {name: cell for name, cell in zip(columns, cells, strict=False) if name}
        name = " ".join(values.pop("name", "").split())
        is_header = list(map(_column, cells))[: len(columns)] == columns  # of joined files
        if is_header or name.startswith("#") or not any(values.values()):
            continue  # a row with a name alone is a heading
        try:
            if any(cells[max(n for n, title in enumerate(titles, 1) if title) :]):
                raise InputError(f"It has too many cells. Put text with {delimiter!r} in quotes.")
            check_style(style := Style(name, **values))
        except InputError as error:
            problems.append(f"Line {line} of {path}, {name!r:.60}, is left out. {error}")
            continue
        if styles.setdefault(_key(name), style) != style:
            problems.append(f"{path} has {name!r} twice. As in A1111, line {line} counts.")
            styles[_key(name)] = style
    if not styles:
        raise InputError(" ".join([f"{path} holds no style.", *problems[:3]]))
    return StyleList(list(styles.values()), problems)


def _header(lines: list[str], path: Path) -> tuple[int, str, list[str]]:
    """The number of its line, the delimiter, and the columns' titles."""
    for number, line in enumerate(lines[:_LINES_ABOVE_HEADER], 1):
        for delimiter in ",;\t|":
            titles = [title.strip(' \t\n"') for title in line.split(delimiter)]
            columns = list(filter(None, map(_column, titles)))
            if {"name", "prompt"} <= set(columns) and len(set(columns)) == len(columns):
                return number, delimiter, titles
    raise InputError(f"{path} is no list of styles. It should begin: name,prompt,negative_prompt")


def _rows(
    lines: list[str], start: int, delimiter: str, path: Path
) -> Iterator[tuple[int, list[str]]]:
    rows = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for cells in rows:
            yield line, [cell.strip() for cell in cells]
            line = start + rows.line_num + 1
    except csv.Error:
        raise InputError(
            f"The quotes in line {line} of {path} do not match. Close each, and write a quote "
            'inside a text as "".'
        ) from None


def _column(title: str) -> str | None:
    return _COLUMNS.get(re.sub(r"[\W_]", "", title).lower())


def _key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def _own_file() -> Path:
    return data_folder() / "styles.json"
