"""Activation functions as data, so that one kernel serves them all."""

from typing import NamedTuple


class Activation(NamedTuple):
    """(slope·x + height) · (sigmoid(a·t + b·t³ + c·t⁵ + d·t⁷) + floor), for t = x within ±reach."""

    a: float
    b: float = 0.0
    c: float = 0.0
    d: float = 0.0
    reach: float = 60.0
    slope: float = 1.0
    height: float = 0.0
    floor: float = 0.0


SILU = Activation(1.0)
QUICK_GELU = Activation(1.702, reach=40.0)
GELU_TANH = Activation(1.5957691216, 0.0713548163, reach=9.0)
#: A least-squares fit to the definition by the error function, within 1e-4 of it.
GELU = Activation(1.5944736, 0.074740614, -0.00093451067, 1.8882304e-05, reach=8.0)
RELU = Activation(6e8, reach=1e-7)
TANH = Activation(2.0, reach=30.0, slope=0.0, height=2.0, floor=-0.5)
SIGMOID = Activation(1.0, slope=0.0, height=1.0)
#: x·tanh(softplus(x)), which no odd polynomial gives. Kernels know it by its lack of one.
MISH = Activation(0.0, reach=30.0)


def leaky_relu(leak: float) -> Activation:
    return RELU._replace(slope=1 - leak, floor=leak / (1 - leak))
