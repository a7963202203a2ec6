"""Remove and Replace: repaints of a selection from which the old thing is first taken away."""

import math
from dataclasses import replace
from enum import Enum

from calotype import Request
from calotype.images.blend import Box, fill
from calotype.request import rules
from calotype_app.canvas import edits
from calotype_app.canvas.document import Layer, State
from calotype_app.canvas.generating import Job
from calotype_app.canvas.raster import grown

_LEAST_MARGIN, _MARGIN_SHARE = 6, 0.06  # or the outline and its shadow would bring the thing back
_SCENERY = "background scenery"
_INSTRUCTION = (
    "Fill in the blurred patch so that the surroundings continue naturally, with nothing in front "
    "of them. Change nothing else."
)


class Intent(Enum):
    REMOVE = "Remove"
    REPLACE = "Replace"

    def strength_for(self, job: Job) -> float | None:
        """The user's own, or else one that keeps a trace of the colours in the gap."""
        if job.starts_from_noise or job.strength is not None:
            return job.strength
        return 0.8 if self is Intent.REMOVE else 0.95

    def state_for(self, state: State, *, is_instructed: bool) -> State:
        """As the model is to see it. One that is told what to change must see the thing."""
        if (marked := edits.clipped(state.selection, state.frame).bounds) is None:
            return state
        margin = max(_LEAST_MARGIN, round(_MARGIN_SHARE * math.sqrt(math.prod(marked.size))))
        if not _is_background(marked, state.frame):  # whose margin would eat what stands before it
            state = replace(state, selection=edits.widened(state.selection, margin, state.frame))
        if self is Intent.REMOVE:
            state = replace(state, regions=())
        elif is_instructed:
            return state
        box = grown(marked, 3 * margin).within(state.frame) or state.frame
        photo = state.flattened(box)
        known = state.selection.read(box)[..., 0] == 0
        if photo.has_alpha:
            known &= photo.values[..., -1] > 0
        fill(photo, known)
        patch = state.space.raster_of(photo, box.left, box.top)
        gap = edits.without(patch, edits.inverted(state.selection, box), state.space)
        return state.with_layer(Layer("Gap", gap))

    def draft_for(self, draft: Request, *, is_instructed: bool) -> Request:
        """What describes the picture as it is would paint the removed thing again."""
        if self is Intent.REPLACE:
            return draft
        bare = rules.defaults(["controls", "references", "regions", "write_prompt"])
        return rules.edited(draft, bare | {"prompt": _INSTRUCTION if is_instructed else _SCENERY})


def _is_background(marked: Box, frame: Box) -> bool:
    """As a sky is: it reaches three sides of the picture."""
    gaps = (abs(own - edge) for own, edge in zip(marked, frame, strict=True))
    return sum(gap <= max(frame.size) / 100 for gap in gaps) >= 3
