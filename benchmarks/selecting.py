"""The time to encode a picture, to answer a click and to find the subject, through an engine.

python -m benchmarks.selecting SAM BIREFNET [--device D] [--kernels K]

Each is a whole call, from pixels in RAM to logits in RAM: the first, then the median of the rest.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from calotype import Engine, Request
from calotype.request.marks import Marks


def report(name: str, work: Callable[[int], object], repeats: int) -> None:
    times = []
    for number in range(1 + repeats):
        started = time.perf_counter()
        work(number)
        times.append(1000 * (time.perf_counter() - started))
    print(f"{name:32}{times[0]:8.1f} ms, then {statistics.median(times[1:]):7.1f} ms", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sam", type=Path)
    parser.add_argument("birefnet", type=Path)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--kernels", default="auto")
    parser.add_argument("--repeats", type=int, default=9)
    args = parser.parse_args()
    machine = Request(device=args.device, kernels=args.kernels)
    random = np.random.default_rng(0)
    squares = random.integers(0, 256, (2, 1024, 1024, 3), np.uint8)
    photos = random.integers(0, 256, (2, 1200, 1800, 3), np.uint8)
    with Engine() as engine:
        selector = engine.selector()
        print(selector.device(machine).name)
        for name, pictures in (("1024²", squares), ("1800×1200", photos)):

            def encode(number: int, pictures: np.ndarray = pictures) -> None:
                selector.encode(machine, args.sam, pictures[number % 2])

            report(f"encoding {name}", encode, args.repeats)
        picture = selector.encode(machine, args.sam, squares[0])

        def click(number: int) -> None:
            selector.objects(machine, picture, Marks(at=((100 + 9 * number, 500),)))

        report("a click", click, 5 * args.repeats)
        print(f"peak {selector.peak_bytes >> 20} MiB")
        report(
            "the subject",
            lambda number: selector.subject(machine, args.birefnet, squares[number % 2]),
            args.repeats,
        )
        print(f"peak {selector.peak_bytes >> 20} MiB")


if __name__ == "__main__":
    main()
