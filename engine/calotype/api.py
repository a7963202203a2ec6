"""The simple cases, each in one call."""

import atexit
import threading
import warnings
from collections.abc import Collection
from functools import cache
from typing import Any, get_args

from PIL import Image

from calotype import library
from calotype.engine import Engine
from calotype.errors import InputError, Notice, OptionName
from calotype.events import ImageEvent, NoticeEvent, PromptEvent
from calotype.jobs.select import SelectJob
from calotype.jobs.writing import WRITING_OPTIONS
from calotype.request import OPTIONS, Request, rules
from calotype.request.marks import Marks
from calotype.request.synonyms import meant

_TOO_DEEP = "A PIL image has 8 bits, and this picture more."
_NARROWED = f"{_TOO_DEEP} An Engine's ImageEvent keeps them."
_one_at_a_time = threading.Lock()  # an engine's new job would stop the one before


def generate(prompt: str, **options: Any) -> Image.Image:
    """One picture. The options are Request's fields. The model stays loaded for the next call."""
    _refuse_unknown("generate", options, OPTIONS)
    return _picture(Request(prompt=prompt, **options))


def upscale(image: Any, **options: Any) -> Image.Image:
    """`image` is a file, a PIL image or an array. The options are Request's fields."""
    _refuse_unknown("upscale", options, OPTIONS)
    return _picture(Request(image=image, upscale=True, **options))


def select(
    image: Any,
    *,
    at: Any = (),
    not_at: Any = (),
    box: Any = None,
    cut_out: bool = False,
    part: Any = None,
    **options: Any,
) -> Image.Image:
    """The mask of the object at those points or in that box, or with neither of the subject.

    With `cut_out`, the picture with that mask as its alpha. The options choose the device.
    """
    _refuse_unknown("select", options, rules.OF_DEVICE)
    request = Request(image=image, parts=() if part is None else (part,), **options)
    if request.image is None:
        raise InputError("Give the picture to select in.")
    job = SelectJob(_engine().selector(), request, Marks(at, not_at, box))
    photo = job.run(cut=cut_out)
    for notice in job.notices + [_TOO_DEEP] * (photo.values.itemsize > 1):
        warnings.warn(notice, Notice, stacklevel=2)
    return photo.image() if cut_out else Image.fromarray(photo.values[..., 0])


def write_prompt(idea: str = "", *, image: Any = None, part: Any = None, **options: Any) -> str:
    """A full prompt for the idea, or a description of `image`. If the language model refuses, the
    idea comes back with a Notice. The options are `model`, `seed` and those of the device."""
    _refuse_unknown("write_prompt", options, WRITING_OPTIONS)
    parts = Request(parts=options.pop("parts", ())).parts + (() if part is None else (part,))
    request = Request(prompt=idea, write_prompt=True, parts=parts, **options)
    with _one_at_a_time:
        for event in _engine().write_prompt(request, Request(image=image).image):
            if isinstance(event, NoticeEvent):
                warnings.warn(event.text, Notice, stacklevel=2)
            elif isinstance(event, PromptEvent):
                text = event.text
    return text


def list_models(kind: library.Wanted = "model") -> tuple[library.Entry, ...]:
    """The library's files of a kind: model, part, lora, embedding, upscaler or control."""
    if kind not in (kinds := get_args(library.Wanted)):
        raise InputError(f"The kind must be one of {', '.join(kinds)}, not {kind!r:.80}.")
    return library.scan().of(kind)


def _refuse_unknown(function: str, options: Collection[str], known: Collection[str]) -> None:
    for name in (name for name in options if name not in known):
        advice = f". Did you mean {ours!r}?" if (ours := meant(name, known)) else ""
        raise TypeError(f"{function}() got an unexpected keyword argument {name!r}{advice}")


def _picture(request: Request) -> Image.Image:
    if request.count > 1:
        raise InputError("This makes one picture. For ", OptionName("count"), ", use an Engine.")
    with _one_at_a_time:
        for event in _engine().generate(request):
            if isinstance(event, NoticeEvent):
                warnings.warn(event.text, Notice, stacklevel=3)
            elif isinstance(event, ImageEvent):
                picture = event.image
                if event.photo.values.itemsize > 1:
                    warnings.warn(_NARROWED, Notice, stacklevel=3)
    return picture


@cache
def _engine() -> Engine:
    engine = Engine()
    atexit.register(engine.close)
    return engine
