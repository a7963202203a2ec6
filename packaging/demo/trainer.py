"""The training loop: Muon and AdamW, with each whole step replayed as one CUDA graph."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")
MOMENTUM, WEIGHT_DECAY = 0.95, 0.08


@dataclass(frozen=True)
class Budget:
    steps: int
    batch: int
    pictures: int = 32768
    sheet_rows: int = 4
    deadline: float = math.inf


def mixed_precision() -> torch.autocast:
    return torch.autocast(DEVICE.type, torch.bfloat16, enabled=ON_GPU, cache_enabled=False)


def orthogonalised(matrices: Tensor) -> Tensor:
    """Muon's Newton-Schulz iteration, which brings every singular value near to one."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    x = x.bfloat16() if ON_GPU else x
    for _ in range(5):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        x = torch.baddbmm(x, polynomial, x, beta=3.4445)
    return x.float()


class Trainer:
    """`loss` draws its own batch on the device, from tensors that may be refilled in place."""

    def __init__(self, parameters: Iterable[Tensor], loss: Callable[[], Tensor]) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.loss = loss
        self.rate = torch.zeros((), device=DEVICE)
        self.recent_loss = torch.zeros((), device=DEVICE)
        by_shape, others = defaultdict(list), []
        for parameter in self.parameters:
            # Muon is for hidden layers: not biases, norms, the vocabulary or the thin ends.
            hidden = parameter.ndim > 1 and 8 <= min(parameter.shape[:2]) <= len(parameter) < 4096
            (by_shape[parameter.shape] if hidden else others).append(parameter)
        self.stacks = [
            (stack, torch.zeros_like(torch.stack(stack).flatten(2))) for stack in by_shape.values()
        ]
        self.adam = torch.optim.AdamW(
            [{"params": others}],
            self.rate,
            (0.9, 0.98),
            weight_decay=0,
            fused=True,
            capturable=ON_GPU,
        )
        self.step = self._captured() if ON_GPU else self._step

    def _step(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None
        with mixed_precision():
            loss = self.loss()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.parameters, 1.0)
        self.adam.step()
        with torch.no_grad():
            self.recent_loss.lerp_(loss, 0.05)
            for stack, momentum in self.stacks:
                gradient = torch.stack([parameter.grad for parameter in stack]).flatten(2)
                momentum.lerp_(gradient, 1 - MOMENTUM)
                direction = orthogonalised(gradient.lerp(momentum, MOMENTUM))
                direction *= 0.2 * max(direction.shape[1:]) ** 0.5  # the size of an Adam step
                weights = torch.stack(stack)
                weights -= self.rate * (direction.reshape(weights.shape) + WEIGHT_DECAY * weights)
                torch._foreach_copy_(stack, weights.unbind())

    def _captured(self) -> Callable[[], None]:
        """Warms up at a rate of zero, which leaves the weights as they are."""
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):
                self._step()
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            self._step()
        return graph.replay

    def fit(self, rate: float, budget: Budget) -> int:
        """Anneals to zero by the last step or the deadline, whichever is first. Counts steps."""
        start = reported = time.time()
        seconds = max(budget.deadline - start, 1)
        step = 0
        while (progress := max(step / budget.steps, (time.time() - start) / seconds)) < 1:
            self.rate.fill_(rate * min((step + 1) / 100, 1, (1 - progress) / 0.7))
            self.step()
            step += 1
            if step % 10 == 0:
                loss = self.recent_loss.item()  # also keeps the host's clock near the GPU's
                if time.time() > reported + 10:
                    reported = time.time()
                    print(f"step {step} at {reported - start:.0f} s: loss {loss:.4f}", flush=True)
        return step
