"""One file for each kind of job. Each reads from top to bottom, in the order that it runs."""

from calotype.jobs.operations.setup import set_up
from calotype.jobs.workflow import Workflow
from calotype.jobs.workflows.extending import extending
from calotype.jobs.workflows.generating import generating
from calotype.jobs.workflows.inpainting import inpainting
from calotype.jobs.workflows.retouching import retouching
from calotype.jobs.workflows.upscaling import upscaling
from calotype.library.opened import ModelCache
from calotype.request import Request


def workflow_for(request: Request, models: ModelCache) -> Workflow:
    if request.upscale:
        return upscaling(request, models)
    if request.extend is not None:
        return extending(set_up(request, models))
    if request.mask is not None:
        return inpainting(set_up(request, models))
    if request.fix_faces and request.strength == 0 and request.hires is None:
        return retouching(set_up(request, models))
    return generating(set_up(request, models))
