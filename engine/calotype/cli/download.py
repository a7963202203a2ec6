"""Download a model with all its parts. Run it again to resume."""

import sys
from argparse import ArgumentParser, Namespace
from contextlib import closing
from typing import Never

from tqdm import tqdm

from calotype import library
from calotype.cli.terminal import show, tell
from calotype.library.catalogue import offer_named
from calotype.library.downloads import Progress, download
from calotype.system.units import file_size


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "names",
        nargs="+",
        metavar="NAME",
        help="a name that `calotype models` lists, or a file on the hub as OWNER/REPO/FILE",
    )


def run(args: Namespace) -> int:
    for offer in [offer_named(name) for name in args.names]:
        terms = f" ({file_size(offer.size)}; licence: {offer.licence})" if offer.licence else ""
        tell(f"{offer.title}{terms}")
        for restriction in offer.restrictions:
            tell(restriction)
        with closing(_Bar()) as bar:
            paths = download(offer, bar.follow, tell=tell)
        for path in paths:
            show(str(path))
        for file in offer.lacking(library.known()):
            tell(f"{file.title} could not be had. The model works without it.")
        if offer.family:
            tell(f'Try: calotype generate "a red fox" --model {library.display_name(paths[0])}')
    return 0


class _Bar:
    """Appears with the first progress, so that resumed bytes do not count towards the speed."""

    _bar: "tqdm[Never] | None" = None
    _waiting, _done = "", 0

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def follow(self, progress: Progress) -> None:
        if progress.waiting not in ("", self._waiting):
            with tqdm.external_write_mode(sys.stderr):
                tell(progress.waiting)
        if progress.waiting or progress.done != self._done:
            self._waiting, self._done = progress.waiting, progress.done
        if not progress.total:
            return
        if self._bar is None:
            self._bar = tqdm(
                total=progress.total, initial=progress.done, unit="B", unit_scale=True, disable=None
            )
        self._bar.set_description(progress.title, refresh=False)
        self._bar.update(progress.done - self._bar.n)
