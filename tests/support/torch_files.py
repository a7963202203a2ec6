"""Files as `torch.save` writes them, made without PyTorch."""

import io
import pickle
import zipfile
from dataclasses import dataclass

import numpy as np

_STORAGES = {"float32": "Float", "float16": "Half", "int64": "Long", "complex64": "ComplexFloat"}


@dataclass
class Called:
    """`module.name(*arguments)`, with a state if it has one."""

    name: str
    arguments: tuple = ()
    state: object = None


@dataclass
class View:
    """A tensor over an array that others may share."""

    storage: np.ndarray
    offset: int
    shape: tuple
    strides: tuple


class Pickler:
    def __init__(self, legacy):
        self.storages, self._legacy = {}, legacy

    def dumps(self, value):
        return pickle.PROTO + b"\2" + self._value(value) + pickle.STOP

    def _value(self, value):
        match value:
            case np.ndarray():
                flat = np.ascontiguousarray(value).reshape(value.shape)
                strides = tuple(stride // flat.itemsize for stride in flat.strides)
                return self._value(View(flat, 0, value.shape, strides))
            case View(storage, offset, shape, strides):
                rest = self._all([offset, shape, strides, False, Called("collections.OrderedDict")])
                arguments = pickle.MARK + self._storage(storage) + rest + pickle.TUPLE
                return _name("torch._utils._rebuild_tensor_v2") + arguments + pickle.REDUCE
            case Called(name, arguments, state):
                built = b"" if state is None else self._value(state) + pickle.BUILD
                return _name(name) + self._value(arguments) + pickle.REDUCE + built
            case dict():
                items = self._all(each for item in value.items() for each in item)
                return pickle.EMPTY_DICT + pickle.MARK + items + pickle.SETITEMS
            case list():
                return pickle.EMPTY_LIST + pickle.MARK + self._all(value) + pickle.APPENDS
            case tuple():
                return pickle.MARK + self._all(value) + pickle.TUPLE
        return pickle.dumps(value, protocol=2)[2:-1]

    def _all(self, values):
        return b"".join(map(self._value, values))

    def _storage(self, array):
        key, _ = self.storages.setdefault(id(array), (str(len(self.storages)), array))
        kind = _name(f"torch.{_STORAGES[array.dtype.name]}Storage")
        rest = self._all([key, "cuda:0", array.size, *[None] * self._legacy])
        return pickle.MARK + self._value("storage") + kind + rest + pickle.TUPLE + pickle.BINPERSID


def _name(dotted):
    module, _, name = dotted.rpartition(".")
    return pickle.GLOBAL + f"{module}\n{name}\n".encode()


def archive(members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as file:
        for name, data in members.items():
            file.writestr(zipfile.ZipInfo(name), data, compression)
    return buffer.getvalue()


def zipped(root, compression=zipfile.ZIP_STORED):
    pickler = Pickler(legacy=False)
    members = {"any/data.pkl": pickler.dumps(root), "any/byteorder": b"little"}
    members |= {f"any/data/{key}": array.tobytes() for key, array in pickler.storages.values()}
    return archive(members, compression)


def deflated(root):
    return zipped(root, zipfile.ZIP_DEFLATED)


def legacy(root):
    pickler = Pickler(legacy=True)
    parts = [*map(pickler.dumps, (0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}, root))]
    storages = list(pickler.storages.values())[::-1]
    parts.append(pickler.dumps([key for key, _ in storages]))
    parts += [array.size.to_bytes(8, "little") + array.tobytes() for _, array in storages]
    return b"".join(parts)
