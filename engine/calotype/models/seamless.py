"""Textures that repeat: every convolution sees the picture's opposite edge beyond each edge."""

from collections.abc import Mapping
from dataclasses import replace
from typing import overload
from weakref import WeakKeyDictionary

from calotype.graph.tensor import Graph, Op, Tensor
from calotype.models.base import CodecStage, DenoiseStage, Run
from calotype.models.families.unets import UNET_FAMILIES
from calotype.system.arrays import Floats

#: Transformers learn where the edges are from their positions, so padding does nothing for them.
SEAMLESS_FAMILIES = UNET_FAMILIES

_wrapped_graphs: WeakKeyDictionary[Graph, Graph] = WeakKeyDictionary()


@overload
def seamless(stage: CodecStage) -> CodecStage: ...
@overload
def seamless(stage: DenoiseStage) -> DenoiseStage: ...
def seamless(stage: CodecStage | DenoiseStage) -> CodecStage | DenoiseStage:
    """The same stage with circular padding. Asking twice gives the same graphs."""
    if isinstance(stage, CodecStage):
        graph, apply = _wrapped(stage.graph), stage.apply
        return replace(stage, graph=graph, apply=lambda run, x: apply(_wrapping(run), x))
    graphs, bind = tuple(map(_wrapped, stage.graphs)), stage.bind
    return replace(stage, graphs=graphs, bind=lambda run, *given: bind(_wrapping(run), *given))


def _wrapping(run: Run) -> Run:
    def run_wrapped(graph: Graph, inputs: Mapping[str, Floats]) -> dict[str, Floats]:
        return run(_wrapped(graph), inputs)

    return run_wrapped


def _wrapped(graph: Graph) -> Graph:
    if graph not in _wrapped_graphs:
        new: dict[Tensor, Tensor] = {}
        for tensor in graph.tensors():
            new[tensor] = replace(tensor, inputs=tuple(new[each] for each in tensor.inputs))
            if tensor.op is Op.CONV:
                new[tensor].attributes = {**tensor.attributes, "wrap": True}
        outputs = {name: new[tensor] for name, tensor in graph.outputs.items()}
        _wrapped_graphs[graph] = replace(graph, outputs=outputs)
    return _wrapped_graphs[graph]
