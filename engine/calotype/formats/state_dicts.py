"""Finds the tensors in what a torch file's pickle describes, and names them as PyTorch would."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from calotype.formats import limits
from calotype.formats.encodings import Encoding
from calotype.formats.header import unsupported
from calotype.formats.limits import Unusable, damaged, quoted, within
from calotype.formats.pickles import Call, Name, PersistentId, key_text
from calotype.formats.safetensors import DTYPES
from calotype.system.arrays import Shape

#: Where trainers put the weights, beside an optimiser's state. Averaged weights are preferred.
_WRAPPERS = (
    "state_dict", "model_state_dict", "params_ema", "params-ema", "params", "module", "model", "net"
)  # fmt: skip
_MODULE_TABLES = ("_parameters", "_buffers", "_modules")
_TYPES = {
    "FloatStorage": "F32", "HalfStorage": "F16", "BFloat16Storage": "BF16", "DoubleStorage": "F64",
    "LongStorage": "I64", "IntStorage": "I32", "ShortStorage": "I16", "CharStorage": "I8",
    "ByteStorage": "U8", "BoolStorage": "BOOL", "UntypedStorage": "U8",
    "float8_e4m3fn": "F8_E4M3", "float8_e5m2": "F8_E5M2", "uint16": "U16", "uint32": "U32",
    "uint64": "U64",
}  # fmt: skip


class Storage(NamedTuple):
    key: str
    encoding: Encoding
    elements: int


class TensorView(NamedTuple):
    """Offset and strides count in elements of `encoding`."""

    storage: Storage
    encoding: Encoding
    offset: int
    shape: Shape
    strides: Shape


def storage_of(reference: object) -> Storage:
    match reference:
        case PersistentId(("storage", kind, str(key), _, int(count), *rest)):
            # Before PyTorch 0.4, a storage could be part of another.
            if _are_counts([count]) and rest in ([], [None]):
                return Storage(key, _encoding(kind), count)
    raise damaged("it describes a tensor's storage in an unknown way")


def contents(root: Any) -> tuple[dict[str, TensorView], dict[str, str]]:
    """The tensors, with nested keys joined by dots, and the text and numbers at the top."""
    search = _Search()
    top = dict(search.entries(root))
    for candidate in (*(top[key] for key in _WRAPPERS if _is_table(top.get(key))), root):
        search.visit(candidate, "")
        if search.found:
            notes = {k: str(v) for k, v in top.items() if isinstance(v, str | float) or _is_int(v)}
            return search.found, notes
    raise Unusable("is a PyTorch file that holds no weights. Choose the file that holds them.")


class _Search:
    """A pickle can mention one table many times, or inside itself, so every step is counted."""

    def __init__(self) -> None:
        self.found: dict[str, TensorView] = {}
        self._steps = 0
        self._inside: list[int] = []

    def visit(self, node: Any, name: str) -> None:
        within(len(name), limits.NAME_LENGTH, "characters in a tensor's name")
        if _is_tensor(node):
            if name in self.found:
                raise damaged(f"it holds tensor {quoted(name)} twice")
            self.found[name or "tensor"] = _view(node, name)
            within(len(self.found), limits.TENSORS, "or more tensors")
        elif id(node) not in self._inside:
            self._inside.append(id(node))
            within(len(self._inside), limits.NESTING, "or more levels in its pickle")
            for key, child in self.entries(node):
                if isinstance(child, dict | list | tuple | Call):
                    self.visit(child, f"{name}.{key}" if name else key)
            self._inside.pop()

    def entries(self, node: Any) -> Iterable[tuple[str, Any]]:
        for key, child in _entries(node):
            self._steps += 1
            within(self._steps, limits.PICKLE_ENTRIES, "or more entries in its pickle")
            yield key_text(key), child


def _entries(node: Any) -> Iterable[tuple[Any, Any]]:
    match node:
        case dict():
            yield from node.items()
        case list() | tuple():
            yield from enumerate(node)
        case Call(state={"_parameters": _} as module):  # such as an embedding's ParameterDict
            for name in _MODULE_TABLES:
                yield from _items(module.get(name))
        case Call():
            yield from _items(node)


def _items(table: Any) -> Iterable[tuple[Any, Any]]:
    match table:
        case dict():
            yield from table.items()
        case Call(Name(_, "OrderedDict"), (list(pairs),)):  # as Python 2 wrote it
            for pair in pairs:
                if not isinstance(pair, list | tuple) or len(pair) != 2:
                    raise damaged("its pickle is cut off or malformed")
                yield pair[0], pair[1]
        case Call():
            yield from table.items.items()


def _is_table(node: Any) -> bool:
    return isinstance(node, dict | Call) and not _is_tensor(node)


def _is_tensor(node: Any) -> bool:
    match node:
        case Call(Name("torch._utils" | "torch._tensor", function)):
            return function.startswith("_rebuild_")
    return False


def _view(node: Call, name: str) -> TensorView:
    function, arguments = node.callee.name, node.arguments
    for _ in range(2):  # a tensor with attributes, inside a parameter
        match function, arguments:
            case "_rebuild_parameter" | "_rebuild_parameter_with_state", (Call(Name(_, f), a), *_):
                function, arguments = f, a
            case "_rebuild_from_type" | "_rebuild_from_type_v2", (Name(_, f), _, a, _):
                function, arguments = f, a
    match function, arguments:
        case ("_rebuild_tensor", (reference, offset, shape, strides)) | (
            "_rebuild_tensor_v2",
            (reference, offset, shape, strides, _, _),
        ):
            storage = storage_of(reference)
            encoding = storage.encoding
        case "_rebuild_tensor_v3", (reference, offset, shape, strides, _, _, dtype):
            storage, encoding = storage_of(reference), _encoding(dtype)
        case _:
            raise unsupported(f"a kind of PyTorch tensor ({quoted(function)})")
    shape = limits.checked_shape(name, shape)
    if type(strides) is not tuple or len(strides) != len(shape):
        raise damaged(f"tensor {quoted(name)} has impossible strides")
    if not _are_counts([offset, *strides]):
        raise damaged(f"tensor {quoted(name)} lies outside its storage")
    return TensorView(storage, encoding, offset, shape, strides)


def _encoding(kind: object) -> Encoding:
    name = kind.name if isinstance(kind, Name) else kind
    if not isinstance(name, str) or name not in _TYPES:
        raise unsupported(f"the number format {quoted(name)}")
    return DTYPES[_TYPES[name]]


def _is_int(value: object) -> bool:
    return type(value) is int and value.bit_length() < 56  # eight times it still fits 64 bits


def _are_counts(values: list[Any]) -> bool:
    return all(_is_int(value) and value >= 0 for value in values)
