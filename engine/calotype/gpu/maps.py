"""The dispatch of an epilogue alone, and what other kernels share with it."""

from calotype.compiler.steps import (
    Epilogue,
    Map,
    View,
)
from calotype.gpu.shaders import Dispatch, kernel
from calotype.graph.activations import Activation
from calotype.graph.tensor import OCTET

THREADS, ROWS_A_THREAD = 256, 4


def map_dispatch(step: Map) -> Dispatch:
    out = step.output.whole()
    numbers = {"rows": out.rows, "parts": step.x.rows // out.rows}
    operands = {"x": step.x, **operands_of(step.epilogue)}
    groups = groups_for(out, ROWS_A_THREAD)
    return Dispatch(kernel("map"), groups, out, operands, numbers, activations_of(step.epilogue))


def groups_for(view: View, rows_a_thread: int = 1) -> int:
    return -(-(-(-view.rows // rows_a_thread) * -(-view.columns // OCTET)) // THREADS)


def operands_of(epilogue: Epilogue) -> dict[str, View | None]:
    return {"bias": epilogue.bias, "gate": epilogue.gate, "residual": epilogue.residual}


def activations_of(epilogue: Epilogue) -> dict[str, Activation | None]:
    return {
        "first_activation": epilogue.first_activation,
        "last_activation": epilogue.last_activation,
    }
