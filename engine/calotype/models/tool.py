"""A network that works beside a model: an upscaler, a control, or what prepares their pictures."""

from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, wraps
from pathlib import Path
from typing import Any, Literal, TypeVar

from calotype.errors import InputError
from calotype.formats import TensorFile
from calotype.formats.tensors import Parameter
from calotype.graph.tensor import ShapeError
from calotype.graph.weights import MissingWeight
from calotype.models.sections import Unsupported
from calotype.system.files import Stamp, stamp_of

ToolKind = Literal[
    "upscaler", "controlnet", "ip-adapter", "image-encoder", "depth", "detector",
    "selector", "background-remover",
]  # fmt: skip

TOOL_TITLES: Mapping[ToolKind, str] = {
    "upscaler": "an upscaler",
    "controlnet": "a ControlNet",
    "ip-adapter": "an IP-Adapter",
    "image-encoder": "an image encoder",
    "depth": "a depth model",
    "detector": "a face detector",
    "selector": "an object selector",
    "background-remover": "a background remover",
}

_Opened = TypeVar("_Opened")
_KEPT_FILES = 8


@dataclass(frozen=True, eq=False)
class Tool:
    """Its tensors are under the names that its network uses."""

    kind: ToolKind
    path: Path
    tensors: Mapping[str, Parameter] = field(repr=False)
    variant: str = ""  # "RRDB 4×", "Union", "plus"
    family: str | None = None  # that a control steers; None for a UNet of an unpublished size
    config: Mapping[str, Any] = field(default_factory=dict)  # as in transformers' config.json

    @property
    def title(self) -> str:
        return TOOL_TITLES[self.kind]

    @contextmanager
    def reporting_file_errors(self) -> Iterator[None]:
        """Turns a network's complaint about these tensors into a message for the user."""
        try:
            yield
        except MissingWeight as error:
            raise self.damaged(f"it lacks the tensor {error}") from error
        except ShapeError as error:
            raise self.damaged(f"its tensors do not fit together ({error})") from error

    def damaged(self, fault: str) -> InputError:
        return InputError(
            f"{self.path} is {self.title}, but a damaged one: {fault}. Download it again.",
            file=self.path,
        )

    def refuse_unread(self, read: Set[str]) -> None:
        """A variant with more layers would run without them, and give nonsense."""
        for name in sorted(self.tensors.keys() - read):
            extra = f"{self.title} with an extra layer ({name[:100]})"
            raise Unsupported(self.path, extra, "Choose another.")


def kept_while_unchanged(
    open_file: Callable[[Path | TensorFile], _Opened],
) -> Callable[[Path | TensorFile], _Opened]:
    """Opening a file again gives the same object, and so the same graphs and plans."""

    @lru_cache(_KEPT_FILES)
    def kept(path: Path, _stamps: tuple[Stamp | None, ...]) -> _Opened:
        return open_file(path)

    @wraps(open_file)
    def opened(source: Path | TensorFile) -> _Opened:
        if not isinstance(source, Path):
            return open_file(source)
        files = sorted(source.glob("*")) if source.is_dir() else [source]
        return kept(source, tuple(map(stamp_of, files)))

    return opened
