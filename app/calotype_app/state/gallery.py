"""The output folder as a searchable list. There is no database that could drift from it."""

from collections import OrderedDict
from collections.abc import Iterable
from itertools import filterfalse, islice
from operator import itemgetter
from pathlib import Path

from PySide6.QtCore import QFileSystemWatcher, QTimer
from PySide6.QtGui import QImage

from calotype_app.state.output import Output
from calotype_app.state.services import Services
from calotype_app.state.watched import Watched
from calotype_app.worker import pictures

THUMBNAIL_SIDE = 256
KEPT_THUMBNAILS = 400  # 100 MB
PROMPTS_AT_A_TIME = 500
SETTLE_MS = 300

#: A file's name and modification time.
Version = tuple[str, int]


class Gallery:
    def __init__(self, services: Services, output: Output) -> None:
        self.folder = folder = output.folder
        self._output = output
        self.query = Watched("")
        self.names = Watched[tuple[str, ...]](())  # that match the query, newest first
        self.total = Watched(0)
        self.thumbnails_made = Watched(0)
        self._index, self._thumbnailer = map(services.new_worker, ("index", "thumbnails"))
        self._files: dict[str, int] = {}
        self._words: dict[Version, str] = {}
        self._thumbnails: OrderedDict[Version, QImage] = OrderedDict()
        self._wanted: OrderedDict[Version, None] = OrderedDict()

        self._settle = QTimer(singleShot=True, interval=SETTLE_MS)
        self._settle.timeout.connect(self.refresh)
        self._watcher = QFileSystemWatcher()
        self._watcher.directoryChanged.connect(lambda: self._settle.start())
        self.query.changed.connect(lambda: self._filter())
        folder.changed.connect(self._open)

    def path(self, name: str) -> Path:
        return self.folder.value / name

    def neighbour(self, picture: Path) -> Path | None:
        """The picture to turn to when this one goes."""
        names = self.names.value
        if picture.parent != self.folder.value or picture.name not in names:
            return None
        place = names.index(picture.name)
        others = names[place + 1 : place + 2] or names[:place][-1:]
        return self.path(others[0]) if others else None

    def refresh(self) -> None:
        folder = self.folder.value
        self._index.submit(
            lambda: pictures.list_pictures(folder),
            self._listed,
            self._output.complain,
            key="list",
        )

    def thumbnail(self, name: str) -> QImage | None:
        """None until it has been made; a null image if the file cannot be read."""
        version = (name, self._files.get(name, 0))
        if version in self._thumbnails:
            self._thumbnails.move_to_end(version)
            return self._thumbnails[version]
        self._wanted[version] = None
        self._make_thumbnail()
        return None

    def forget_wanted(self) -> None:
        """Thumbnails that have scrolled away are not worth making."""
        self._wanted.clear()

    def _open(self) -> None:
        if watched := self._watcher.directories():
            self._watcher.removePaths(watched)
        self._words.clear()
        self._thumbnails.clear()
        self._listed({})
        self.refresh()

    def _listed(self, files: dict[str, int]) -> None:
        if not self._watcher.directories():  # which fails until the folder exists
            self._watcher.addPath(str(self.folder.value))
        self._files = files
        self.total.set(len(files))
        self._filter()
        self._read_prompts()

    def _filter(self) -> None:
        files: Iterable[Version] = self._files.items()
        for term in self.query.value.casefold().split():
            files = [file for file in files if term in self._words.get(file, "")]
        self.names.set(tuple(map(itemgetter(0), files)))

    def _read_prompts(self) -> None:
        unread = filterfalse(self._words.__contains__, self._files.items())
        folder, batch = self.folder.value, list(islice(unread, PROMPTS_AT_A_TIME))
        if batch:
            self._index.submit(
                lambda: {file: _searchable(folder / file[0]) for file in batch},
                self._prompts_read,
                key="prompts",
            )

    def _prompts_read(self, words: dict[Version, str]) -> None:
        self._words.update(words)
        if self.query.value:
            self._filter()
        self._read_prompts()

    def _make_thumbnail(self) -> None:
        if self._wanted and not self._thumbnailer.busy:
            version = next(iter(self._wanted))
            path = self.path(version[0])
            self._thumbnailer.submit(
                lambda: pictures.thumbnail(path, THUMBNAIL_SIDE),
                lambda image: self._thumbnail_made(version, image),
                lambda _: self._thumbnail_made(version, QImage()),
            )

    def _thumbnail_made(self, version: Version, image: QImage) -> None:
        self._wanted.pop(version, None)
        self._thumbnails[version] = image
        if len(self._thumbnails) > KEPT_THUMBNAILS:
            self._thumbnails.popitem(last=False)
        self._make_thumbnail()
        self.thumbnails_made.set(self.thumbnails_made.value + 1)


def _searchable(path: Path) -> str:
    settings = pictures.settings_of(path)
    model = settings.model.name if settings and settings.model else ""
    return f"{path.stem}\n{settings.prompt if settings else ''}\n{model}".casefold()
