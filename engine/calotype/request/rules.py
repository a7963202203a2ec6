"""How one request becomes another, for every client. The options declare the rules."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from calotype.errors import Message, OptionName
from calotype.request.options import Given, Scope
from calotype.request.request import OPTIONS, Request, conflicts
from calotype.request.sampler_names import sampling_named

#: Those that mean nothing to a picture that is only enlarged.
MODEL_OPTIONS = (*(n for n, o in OPTIONS.items() if o.group in ("model", "picture")), "controls")
#: Those that choose a device and its limits, and so a `Runtime`.
OF_DEVICE = ("device", "kernels", "memory", "max_buffer")
#: Those that act only at a CFG above 1.
OF_CFG = ("negative", "cfg_norm", "cfg_rescale")
#: Those that act only through a denoising step.
_OF_STEPS = ("loras", "controls", "references", "regions")


def in_scope(*scopes: Scope) -> list[str]:
    return [name for name, option in OPTIONS.items() if option.scope in scopes]


def reset_by(name: str) -> list[str]:
    return [other for other, option in OPTIONS.items() if name in option.reset_by]


def defaults(names: Iterable[str]) -> dict[str, Any]:
    return {name: OPTIONS[name].default for name in names}


def values_of(request: Request, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(request, name) for name in names}


def changed(request: Request, names: Iterable[str]) -> list[str]:
    """Those that are not at their defaults."""
    return [name for name in names if getattr(request, name) != OPTIONS[name].default]


def edited(
    request: Request,
    changes: Mapping[str, Any],
    *,
    later: Collection[str] = (),
    tell: Callable[[Message], object] = lambda notice: None,
) -> Request:
    """What came with an old value goes with it, and what contradicts a new one gives way.

    `later` are options that will get their values afterwards. `tell` hears of what gave way.
    """
    touched = {*changes, *later}
    named = sampling_named(s) if isinstance(s := changes.get("sampler"), str) else None
    if named and named.schedule:  # as in "DPM++ 2M Karras"
        changes, touched = {"schedule": None, **changes}, touched | {"schedule"}
    is_left_unset = (n for n in changes if changes[n] is None and getattr(request, n) is None)
    outdated = (other for name in touched.difference(is_left_unset) for other in reset_by(name))
    values = vars(request) | defaults(outdated) | dict(changes)
    while conflict := next(conflicts(values), None):
        options, refusal = conflict
        if not (older := [name for name in options if name not in changes]):
            break  # and `Request` refuses it
        values |= defaults(older)
        tell(Message(OptionName(older[0]), " is left out. ", refusal))
    return Request(**values)


def follow_up(made_with: Request, picture: Given, **changes: Any) -> Request:
    """A job that starts from a picture: as it was made, without what belonged to that one job.

    Its record says which precision was used, which is not what anyone prefers.
    """
    own = (*in_scope("job"), "size", "seamless", "precision")
    return edited(without_idle(edited(made_with, defaults(own))), {"image": picture, **changes})


def first_pass(request: Request) -> Request:
    """Without what follows the first pass, or confines it to a part of the picture."""
    later = (name for name, option in OPTIONS.items() if option.group in ("finish", "upscale"))
    return edited(request, defaults([*later, "mask", "extend"]))


def on_this_machine(request: Request, local: Request) -> Request:
    """With the device, the memory cap and the like of `local`."""
    return replace(request, **values_of(local, in_scope("machine")))


def without_idle(request: Request) -> Request:
    """Without the options that tune one which is off."""
    idle = (name for name, o in OPTIONS.items() if o.tunes and not getattr(request, o.tunes))
    return replace(request, **defaults(idle))


def ignored(request: Request, given: Collection[str] = ()) -> dict[str, Message]:
    """The notice of each option that has no effect, whatever the model.

    A value that a picture or a model could have filled in counts only if the user has `given` it.
    """

    def reasons(name: str) -> Iterator[tuple[str | OptionName, ...]]:
        option = OPTIONS[name]
        is_set = option.is_set(getattr(request, name))
        if option.tunes and (is_set or name in given) and not getattr(request, option.tunes):
            yield "without ", OptionName(option.tunes)
        if name == "schedule" and name in given and request.sigmas:
            yield "beside ", OptionName("sigmas")
        if name == "negative" and is_set and request.zero_negative:
            yield "beside ", OptionName("zero_negative")
        if name in MODEL_OPTIONS and name in given and not request.uses_model:
            yield ("on a picture that is only enlarged",)
        if has_no_steps and (name in _OF_STEPS and is_set):
            yield "at a ", OptionName("strength"), " of 0, which runs no step"

    has_no_steps = request.strength == 0 and not (request.hires or request.fix_faces)
    found = ((name, reason) for name in OPTIONS for reason in reasons(name))
    return {name: Message(OptionName(name), " has no effect ", *why, ".") for name, why in found}
