"""The one way in which a picture gets onto a disk: whole or not at all, and over no input."""

import itertools
import os
import re
import stat
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from calotype.errors import InputError
from calotype.images.encoders import QUALITY, Pieces, encoded, losses
from calotype.images.photo import Photo
from calotype.system.files import write_new, write_whole

_LABEL_CHARACTERS = 56  # at up to four bytes each, within the 255 that a name may have
_NUMBERED = re.compile(r"([0-9]{5,7})(?:-|\.png$)")


@dataclass(frozen=True)
class Named:
    """The very file that the user named. No other target replaces anything."""

    path: Path

    def check(self, inputs: Iterable[Path]) -> None:
        """InputError if it may not be replaced."""
        for each in inputs:
            with suppress(OSError):  # one of the two is not there
                if self.path.samefile(each):
                    raise InputError(
                        f"{self.path} is the original, which is kept. Choose another name."
                    )
        with suppress(OSError):
            if not self.path.stat().st_mode & stat.S_IWUSR or not os.access(self.path, os.W_OK):
                raise InputError(f"{self.path} is read-only. Choose another name.")


@dataclass(frozen=True)
class Free:
    """`name.png`, or else the first of `name-2.png`, `name-3.png` and so on that is free."""

    path: Path

    def names(self, taken: set[str]) -> Iterator[str]:
        return itertools.chain([self.path.name], _counted(self.path, 2))


@dataclass(frozen=True)
class Series:
    """The first of `name-1.png`, `name-2.png` and so on that is free."""

    path: Path

    def names(self, taken: set[str]) -> Iterator[str]:
        return _counted(self.path, 1)


@dataclass(frozen=True)
class Numbered:
    """`00012-label.png`, numbered after the folder's last."""

    folder: Path
    label: str

    @property
    def path(self) -> Path:
        return self.folder / "00001.png"

    @staticmethod
    def label_after(source: Path, last_word: str) -> str:
        """The source's name, without a number of ours, and cut so that the last word is kept."""
        words = _slug(re.sub(r"^0\d{4}-", "", source.stem)).removesuffix(f"-{last_word}")
        return f"{words[: _LABEL_CHARACTERS - len(f'--{last_word}')]} {last_word}"

    def names(self, taken: set[str]) -> Iterator[str]:
        words = _slug(self.label[: _LABEL_CHARACTERS * 8])
        ending = f"-{words}"[:_LABEL_CHARACTERS].rstrip("-") + ".png"
        last = max((int(match[1]) for match in map(_NUMBERED.match, taken) if match), default=0)
        return (f"{number:05}{ending}" for number in itertools.count(last + 1))


def _slug(text: str) -> str:
    """Its words with their accents and vowel signs, which `\\w` does not match."""
    lower = text.lower()
    marks = "".join(each for each in set(lower) if unicodedata.category(each)[0] == "M")
    return "-".join(re.findall(rf"\w[\w{marks}]*", lower))


Target = Named | Free | Series | Numbered


@dataclass(frozen=True)
class Written:
    path: Path
    notices: list[str]  # of what its format could not hold


def save_picture(
    photo: Photo,
    target: Target,
    fields: Mapping[str, str],
    *,
    inputs: Iterable[Path] = (),
    quality: int = QUALITY,
) -> Written:
    """In the format of the target's suffix. `inputs` are the files that it was made from."""
    suffix = target.path.suffix
    path = place(encoded(photo, suffix, fields, quality=quality), target, inputs)
    return Written(path, losses(photo, suffix, fields))


def place(data: bytes | Pieces, target: Target, inputs: Iterable[Path] = ()) -> Path:
    """Writes a picture that is encoded already. A name is picked as the file appears."""
    pieces: Pieces = [data] if isinstance(data, bytes) else data
    folder = target.path.parent
    try:
        if isinstance(target, Named):
            target.check(inputs)
            write_whole(target.path, *pieces)
            return target.path
        folder.mkdir(parents=True, exist_ok=True)
        taken = set(os.listdir(folder))  # noqa: PTH208 - a Path for each is slow
        names = (name for name in target.names(taken) if name not in taken)
        return write_new(folder, names, *pieces)
    except OSError as error:
        where = folder if isinstance(target, Numbered) else target.path
        raise InputError(
            f"Cannot write to {where}: {error.strerror}. "
            "Choose a folder that you can write to and that has room.",
            file=where,
        ) from None


def _counted(path: Path, first: int) -> Iterator[str]:
    return (f"{path.stem}-{number}{path.suffix}" for number in itertools.count(first))
