"""Painting a mask over the start image, and extending its canvas."""

from dataclasses import dataclass
from pathlib import Path

from PySide6.QtGui import QImage

from calotype_app.state.draft import Draft
from calotype_app.state.inputs import Inputs
from calotype_app.state.mask import Mask
from calotype_app.state.watched import Watched
from calotype_app.worker import input_files


@dataclass(frozen=True, eq=False)
class Painting:
    file: object  # the start image, as the draft names it
    image: QImage
    size: tuple[int, int]  # the true one, which `image` may be reduced from
    mask: Mask
    extending: bool


class Masking:
    """While there is a `painting`, the window shows it in place of the finished pictures."""

    def __init__(self, draft: Draft, inputs: Inputs) -> None:
        self.painting = Watched[Painting | None](None)
        self.draft, self._inputs = draft, inputs
        self._unused: Path | None = None  # no job names this mask, so the next stroke may delete it
        self._shown: object = None  # the mask of the painting, as the draft names it
        draft.request.changed.connect(self._leave_if_outdated)

    def paint_mask(self) -> None:
        self._open(extending=False)

    def extend(self) -> None:
        self._open(extending=True)

    def keep_mask(self) -> None:
        if painting := self.painting.value:
            grey = painting.mask.grey()
            outdated, self._unused = self._unused, None
            named = self.draft.request.value.mask
            if outdated and str(outdated) == named and named not in self.draft.earlier_masks:
                self._inputs.discard(outdated)
            if grey is not None:
                self._unused = self._inputs.keep(grey, "mask")
            self._shown = self._unused and str(self._unused)
            self.draft.set_mask(self._unused)

    def remove_mask(self) -> None:
        self.leave()
        self.draft.set_mask(None)

    def leave(self) -> None:
        self.painting.set(None)

    def hand_over(self) -> None:
        """A job is about to name the mask, so its file must stay."""
        self._unused = None
        self.leave()

    def _open(self, *, extending: bool) -> None:
        request = self.draft.request.value
        image, mask = Path(str(request.image)), Path(str(request.mask)) if request.mask else None

        def read() -> Painting:
            picture, size = input_files.reduced(image, input_files.MAX_SHOWN_SIDE)
            painted = Mask(picture.size(), input_files.open_mask(mask, image))
            return Painting(request.image, picture, size, painted, extending)

        def begin(painting: Painting) -> None:
            self._shown = request.mask
            self.painting.set(painting)
            self._leave_if_outdated()

        self._inputs.read(read, begin)

    def _leave_if_outdated(self) -> None:
        painting, request = self.painting.value, self.draft.request.value
        if painting is None:
            return
        is_other_mask = not painting.extending and request.mask != self._shown
        if painting.file != request.image or is_other_mask:
            self.leave()
