"""Kernels as WGSL text, and their parameters as bytes. One description makes both."""

import functools
import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from calotype.compiler.steps import EPILOGUE_OPERANDS, DType, Epilogue, Value, View
from calotype.formats.encodings import F16
from calotype.graph.activations import Activation
from calotype.graph.tensor import OCTET

TEMPLATES = Path(__file__).with_name("kernels")
#: Room for the parameters of one dispatch.
PARAMETER_BYTES = 512
_NO_ACTIVATION = Activation(0.0, reach=0.0)
_STAGES = Epilogue._fields
_OPERAND = struct.Struct("<5If8x")
_NO_OPERAND = bytes(_OPERAND.size)


class Kernel(NamedTuple):
    """One compiled variant of a template. Sizes are never part of it."""

    template: str
    options: tuple[tuple[str, object], ...] = ()

    def __str__(self) -> str:
        shown = (_shown(name, value) for name, value in self.options if value)
        return " ".join([self.template, *filter(None, shown)])

    def with_options(self, **options: object) -> "Kernel":
        return Kernel(self.template, (*self.options, *options.items()))


def _shown(name: str, value: object) -> str:
    if type(value) is tuple:
        return "+".join(map(str, value))
    return name if value is True else str(value)


def kernel(template: str, **options: object) -> Kernel:
    return Kernel(template, tuple(options.items()))


class _Known(NamedTuple):
    """What a specialised kernel need not decide at run time. Operands go by their names."""

    halves: tuple[str, ...]
    given: tuple[str, ...]
    one_row: tuple[str, ...]  # of the epilogue's operands
    activations: tuple[tuple[str, Activation], ...]
    ragged: bool  # the output's rows end within an octet

    def __str__(self) -> str:
        return "+".join(name for name in _STAGES if name in self.given)


@dataclass
class Dispatch:
    kernel: Kernel
    groups: int
    output: View
    operands: Mapping[str, View | None]  # in the order of their bindings
    numbers: Mapping[str, int | float]  # "rows" is always among them
    activations: Mapping[str, Activation | None] = field(default_factory=dict)
    operations: float = 0.0
    codes: tuple[str, ...] = ()  # those of "out" and the operands that it addresses by the byte
    changes_last: bool = False  # of its operands

    @property
    def sizes(self) -> str:
        views = [self.output, *filter(None, map(self.operands.get, ("x", "w", "w0")))]
        return ", ".join(f"{view.rows}×{view.columns}" for view in views)

    def specialised(self) -> "Dispatch":
        """With a kernel of its own for these dtypes and epilogue stages.

        Deciding them at run time needs fewer kernels, but makes every load wait for the last.
        """
        views = {"out": self.output, **self.operands}
        halves = [name for name, view in views.items() if view and view.value.encoding is F16]
        given = [name for name, each in (*views.items(), *self.activations.items()) if each]
        one_row = [
            name for name in EPILOGUE_OPERANDS if (view := views.get(name)) and view.rows == 1
        ]
        functions = [(name, each) for name, each in self.activations.items() if each]
        lists = tuple(halves), tuple(given), tuple(one_row), tuple(functions)
        return self.with_options(known=_Known(*lists, self.output.columns % OCTET != 0))

    def with_options(self, **options: object) -> "Dispatch":
        fields: dict[str, Any] = vars(self) | {"kernel": self.kernel.with_options(**options)}
        return Dispatch(**fields)  # in a third of the time that `replace` takes

    @property
    def traffic(self) -> int:
        """Bytes that it cannot avoid moving."""
        total = 0
        for view in self.output, *self.operands.values():
            if view:
                total += view.value.encoding.nbytes(view.rows * view.columns)
        return total


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["for_weight"] = _for_weight
    return environment


def _for_weight(code: str, number: int) -> str:
    """WGSL has no generics, so code that reads `w` is repeated for w0, w1..., under new names."""
    declared = "|".join(re.findall(r"\b(?:fn|const) (\w+)", code))
    code = re.sub(rf"(?<![\w.])({declared})\b", rf"\1_{number}", code)
    return re.sub(r"(?:(?<![\w.])|(?<=\bp\.))w\b", f"w{number}", code)


def _elements(options: Mapping[str, Any]) -> dict[str, str]:
    """Of each weight's binding. Encodings narrower than f16 are read word by word."""
    wide = ("F32", "F16", "BF16")
    found = {"w": options["encoding"].name not in wide} if "encoding" in options else {}
    for number, encoding in enumerate(options.get("encodings", ())):
        found[f"w{number}"] = encoding.name not in (*wide, "Q4_K")
    return {name: "u32" for name, by_word in found.items() if by_word}


def source(dispatch: Dispatch) -> str:
    options = dict(dispatch.kernel.options)
    fields = [
        *((name, "Operand") for name in ("out", *dispatch.operands)),
        *((name, "Activation") for name in dispatch.activations),
        ("first_group", "u32"),
        ("overflow_slot", "u32"),
        *((name, "f32" if isinstance(n, float) else "u32") for name, n in dispatch.numbers.items()),
    ]
    elements = _elements(options)
    operands = [(name, elements.get(name, "vec4u")) for name in dispatch.operands]
    options["changes_last"] = dispatch.changes_last
    template = _templates().get_template(f"{dispatch.kernel.template}.wgsl")
    known = options.get("known")

    def is_half(name: str) -> str:
        if isinstance(known, _Known):
            return str(name in known.halves).lower()
        return f"(p.{name}.half != 0u)"

    def has(name: str) -> str:
        if isinstance(known, _Known):
            return str(name in known.given).lower()
        return f"(p.{name}.reach != 0.0)" if "activation" in name else f"(p.{name}.columns != 0u)"

    return template.render(options, fields=fields, operands=operands, is_half=is_half, has=has)


def parameters(
    dispatch: Dispatch, first_group: int, overflow_slot: int, headrooms: Mapping[Value, int]
) -> bytes:
    parts, all_rows = [], int(dispatch.numbers["rows"])
    for name, view in ("out", dispatch.output), *dispatch.operands.items():
        if view is None:
            parts.append(_NO_OPERAND)
            continue
        value, row, rows, column, columns = view
        pitch = value.encoding.block_bytes if name in dispatch.codes else value.pitch
        offset, repeats, half = row * pitch + column, all_rows // rows, value.encoding.name == "F16"
        if rows == 1 and name in EPILOGUE_OPERANDS:
            pitch, repeats = 0, 1  # spares the kernel a division
        factor = _scale(value, headrooms)
        factor = 1 / factor if name == "out" else factor
        parts.append(_OPERAND.pack(offset, pitch, columns, repeats, half, factor))
    parts += map(_activation, dispatch.activations.values())
    layout = "".join("f" if isinstance(n, float) else "I" for n in dispatch.numbers.values())
    parts.append(
        struct.pack(f"<2I{layout}", first_group, overflow_slot, *dispatch.numbers.values())
    )
    return b"".join(parts).ljust(PARAMETER_BYTES, b"\0")


def _scale(value: Value, headrooms: Mapping[Value, int]) -> float:
    if value.stored:
        return value.stored.factor()
    return 2.0 ** headrooms.get(value, value.headroom) if value.dtype is DType.F16 else 1.0


@functools.cache
def _activation(function: Activation | None) -> bytes:
    return struct.pack("<8f", *(function or _NO_ACTIVATION))
