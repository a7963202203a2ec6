"""Reads a pickle as data. What it would import, call or build is written down, and never done."""

import pickletools
from dataclasses import dataclass, field
from typing import Any, BinaryIO, NamedTuple

from calotype.formats import limits
from calotype.formats.limits import damaged, within


class Name(NamedTuple):
    """Of a class or a function."""

    module: str
    name: str


@dataclass(eq=False)
class Call:
    """An object as its pickle would make it: `callee(*arguments)`, given items and a state."""

    callee: Any
    arguments: Any
    items: dict[str, Any] = field(default_factory=dict)
    state: Any = None


@dataclass(eq=False)
class PersistentId:
    """A persistent id, which stands for something outside the pickle."""

    value: Any


_LITERALS = {
    "INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT", "NONE",
    "STRING", "BINSTRING", "SHORT_BINSTRING", "UNICODE", "BINUNICODE", "SHORT_BINUNICODE",
    "BINUNICODE8", "BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8",
}  # fmt: skip


def key_text(key: object) -> str:
    """Keys become text, since hashing a stranger's nested tuple can overflow the stack."""
    if isinstance(key, str):
        return key
    return str(key) if type(key) is int and key.bit_length() <= 64 else "?"


class PickleReader:
    """Reads one pickle after another. Together they must keep within the limit of opcodes."""

    def __init__(self, file: BinaryIO) -> None:
        self.references: list[PersistentId] = []
        self._file = file
        self._opcodes = 0
        self._stack: list[Any] = []
        self._below_marks: list[list[Any]] = []
        self._memo: dict[str, Any] = {}

    def read(self) -> Any:
        self._stack, self._below_marks, self._memo = [], [], {}
        try:
            for opcode, argument, _ in pickletools.genops(self._file):
                self._opcodes += 1
                within(self._opcodes, limits.PICKLE_OPCODES, "or more opcodes in its pickle")
                if opcode.name in _LITERALS:
                    self._stack.append(argument)
                else:
                    self._perform(opcode.name, argument)
            return self._stack.pop()
        except (ValueError, LookupError, OverflowError):
            raise damaged("its pickle is cut off or malformed") from None

    def _perform(self, opcode: str, argument: Any) -> None:
        stack = self._stack
        match opcode:
            case "BINPUT" | "LONG_BINPUT" | "PUT":
                self._memo[key_text(argument)] = stack[-1]
            case "MEMOIZE":
                self._memo[key_text(len(self._memo))] = stack[-1]
            case "MARK":
                self._below_marks.append(stack)
                self._stack = []
                within(len(self._below_marks), limits.PICKLE_MARKS, "or more levels in its pickle")
            case "SETITEM" | "SETITEMS":
                flat = self._pop(2) if opcode == "SETITEM" else self._pop_to_mark()
                target = self._stack[-1]
                _set_items(target.items if isinstance(target, Call) else target, flat)
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = self._pop(1) if opcode == "APPEND" else self._pop_to_mark()
                if isinstance(self._stack[-1], list):
                    self._stack[-1] += items
            case "BUILD":
                state = stack.pop()
                if isinstance(stack[-1], Call):
                    stack[-1].state = state
            case "POP" if stack:
                stack.pop()
            case "POP" | "POP_MARK":
                self._pop_to_mark()
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                value = self._value(opcode, argument)
                self._stack.append(value)

    def _value(self, opcode: str, argument: Any) -> Any:
        match opcode:
            case "BINGET" | "LONG_BINGET" | "GET":
                return self._memo[key_text(argument)]
            case "TUPLE" | "FROZENSET":
                return tuple(self._pop_to_mark())
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self._pop(int(opcode[-1])))
            case "EMPTY_TUPLE":
                return ()
            case "REDUCE" | "NEWOBJ":
                return Call(*self._pop(2))
            case "NEWOBJ_EX":
                return Call(*self._pop(3)[:2])
            case "BINPERSID":
                self.references.append(PersistentId(self._stack.pop()))
                return self.references[-1]
            case "NEWTRUE" | "NEWFALSE":
                return opcode == "NEWTRUE"
            case "EMPTY_DICT":
                return {}
            case "DICT":
                return _set_items({}, self._pop_to_mark())
            case "EMPTY_LIST" | "EMPTY_SET":
                return []
            case "LIST":
                return self._pop_to_mark()
            case "GLOBAL":
                return Name(*argument.partition(" ")[::2])
            case "STACK_GLOBAL":
                return Name(*map(key_text, self._pop(2)))
            case "DUP":
                return self._stack[-1]
        raise damaged(f"its pickle uses the opcode {opcode}, which PyTorch does not write")

    def _pop(self, count: int) -> list[Any]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _pop_to_mark(self) -> list[Any]:
        items, self._stack = self._stack, self._below_marks.pop()
        return items


def _set_items(table: Any, keys_and_values: list[Any]) -> Any:
    if not isinstance(table, dict):
        raise ValueError("items are set on something that is no table")
    table.update(zip(map(key_text, keys_and_values[::2]), keys_and_values[1::2], strict=True))
    return table
