"""Pictures that become layers: from a file, or copied from a document in its own values."""

from dataclasses import dataclass, replace

from PySide6.QtGui import QImage

from calotype.images import Photo
from calotype.images.blend import Box
from calotype.images.pixels import scaled
from calotype_app.canvas import edits
from calotype_app.canvas.document import Layer, State
from calotype_app.canvas.raster import Raster
from calotype_app.core.pictures import to_qimage

PASTED_SHARE = 0.8  # of the canvas, at most


@dataclass(frozen=True, eq=False)
class Clipping:
    """The clipboard has only its `image`, in 8-bit sRGB."""

    photo: Photo
    box: Box
    frame: Box
    image: QImage

    @classmethod
    def of(cls, state: State) -> "Clipping":
        """What shows in the selection, on transparency, or else all that shows."""
        box = edits.clipped(state.selection, state.frame).bounds or state.frame
        photo = (
            state.space.read(edits.selected(state), box) if state.selection else state.flattened()
        )
        return cls(photo, box, state.frame, to_qimage(photo.srgb()))

    def pasted(self, state: State) -> State:
        """Where it was, on a canvas like its own."""
        if state.frame == self.frame:
            raster = state.space.raster_of(self.photo, self.box.left, self.box.top)
        else:
            raster = centred(self.photo, state)
        return replace(state.with_layer(Layer("Pasted", raster)), selection=Raster())


def centred(photo: Photo, state: State) -> Raster:
    """Reduced if it would not fit, unless it has the canvas's own size."""
    frame, unscaled = state.frame, None
    scale = min(frame.size[0] / photo.size[0], frame.size[1] / photo.size[1])
    if scale < 1:
        unscaled = state.space.raster_of(photo)
        photo = photo.resized(scaled(photo.size, scale * PASTED_SHARE))
    left, top = (
        (a + b - side) // 2 for a, b, side in zip(frame[:2], frame[2:], photo.size, strict=True)
    )
    return replace(state.space.raster_of(photo, left, top), unscaled=unscaled)
