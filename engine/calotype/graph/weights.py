"""How a network asks for its weights by name."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from calotype.formats.kernel_order import stacked
from calotype.formats.tensors import Parameter, StoredTensor
from calotype.graph import ops
from calotype.graph.tensor import Tensor, concat, weight
from calotype.system.arrays import Shape

#: Given a weight's full name and its stored tensor, returns what the network uses in its place.
Patch = Callable[[str, Tensor], Tensor]


class MissingWeight(LookupError):
    """A network asked for a tensor that the file lacks."""


@dataclass(frozen=True)
class Weights:
    """A network's tensors below one prefix: `weights / "blocks" / 3` is `blocks.3.*`."""

    parameters: Mapping[str, Parameter]
    patch: Patch | None = None
    prefix: str = ""
    used: set[str] = field(default_factory=set)

    def __truediv__(self, name: str | int) -> Weights:
        return Weights(self.parameters, self.patch, f"{self.prefix}{name}.", self.used)

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self.parameters

    def __getitem__(self, name: str) -> Tensor:
        """A vector or a matrix. Leading 1s are dropped where only a vector remains."""
        stored = self.stored(name)
        if isinstance(stored, StoredTensor) and stored.size == math.prod(stored.shape[-1:]):
            stored = stored.reshaped((stored.size,))
        return self._patched(name, weight(stored))

    def stack(self, names: Sequence[str]) -> Tensor:
        """Matrices one below another. Where they can, they are loaded so, patched or not."""
        stored = stacked([self.stored(name) for name in names])
        if stored is None:
            return concat([self[name] for name in names], axis=0)
        whole = weight(stored)
        parts = whole.split(len(names), axis=0)
        patched = list(map(self._patched, names, parts))
        return whole if patched == parts else concat(patched, axis=0)

    def _patched(self, name: str, tensor: Tensor) -> Tensor:
        return self.patch(self.prefix + name, tensor) if self.patch else tensor

    def get(self, name: str) -> Tensor | None:
        return self[name] if self.prefix + name in self.parameters else None

    def stored(self, name: str) -> Parameter:
        """The tensor as the file has it, for work on the host such as an embedding look-up."""
        if name not in self:
            raise MissingWeight(self.prefix + name)
        self.used.add(self.prefix + name)
        return self.parameters[self.prefix + name]

    def shape(self, name: str) -> Shape:
        return self.stored(name).shape

    def numbered(self, name: str) -> list[Weights]:
        """The scopes `name.0`, `name.1`, ... that hold anything."""
        prefix = f"{self.prefix}{name}."
        found = {k[len(prefix) :].split(".")[0] for k in self.parameters if k.startswith(prefix)}
        return [self / name / number for number in sorted(int(n) for n in found if n.isdecimal())]

    def linear(self, name: str, x: Tensor) -> Tensor:
        """A linear layer or a 1×1 convolution, with its bias if it has one."""
        return ops.linear(x, self[f"{name}.weight"], self.get(f"{name}.bias"))

    def linears(self, name: str, x: Tensor, sizes: int | list[int]) -> list[Tensor]:
        """A layer's output in parts, each computed apart so that what follows fuses into it."""
        parts = self[f"{name}.weight"].split(sizes, axis=0)
        bias = self.get(f"{name}.bias")
        biases = [None] * len(parts) if bias is None else bias.split(sizes)
        return [ops.linear(x, *layer) for layer in zip(parts, biases, strict=True)]

    def conv(
        self,
        name: str,
        x: Tensor,
        *,
        stride: int = 1,
        padding: tuple[int, int] = (1, 1),
        upsample_to: tuple[int, int] | None = None,
    ) -> Tensor:
        kernel, bias = self[f"{name}.weight"], self.get(f"{name}.bias")
        return ops.conv(x, kernel, bias, stride=stride, padding=padding, upsample_to=upsample_to)

    def layer_norm(self, name: str, x: Tensor, eps: float) -> Tensor:
        return ops.layer_norm(x, eps, self[f"{name}.weight"], self.get(f"{name}.bias"))

    def rms_norm(self, name: str, x: Tensor, eps: float) -> Tensor:
        return ops.rms_norm(x, eps, self[f"{name}.weight"])

    def group_norm(self, name: str, x: Tensor, groups: int, eps: float) -> Tensor:
        return ops.group_norm(x, groups, eps, self[f"{name}.weight"], self[f"{name}.bias"])
