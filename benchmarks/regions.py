"""What three regions cost: the median denoising step, over that of the plain job.

python -m benchmarks.regions FOLDER [FAMILY...]
"""

import argparse
import statistics
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.files import heading, job, row, write_models
from calotype import Engine, Region, Request, StepEvent

PROMPTS = ("a starry night", "an old oak in fog", "a harbour at noon")


def stripes(share: float) -> list[NDArray[np.bool_]]:
    """Side by side, over that share of the picture's width."""
    owners = np.tile(np.arange(240) * len(PROMPTS) // round(240 * share), (240, 1))
    return [owners == number for number in range(len(PROMPTS))]


def step_seconds(engine: Engine, fields: dict[str, Any]) -> float:
    events = engine.generate(Request(**fields))
    return statistics.median([each.seconds for each in events if isinstance(each, StepEvent)][1:])


def measure(engine: Engine, name: str, fields: dict[str, Any]) -> None:
    plain = step_seconds(engine, fields)
    cases = (list(map(Region, stripes(share), PROMPTS)) for share in (1, 0.75))
    costs = (step_seconds(engine, fields | {"regions": regions}) for regions in cases)
    row(name, f"{1000 * plain:.0f} ms", *(f"{1000 * x:.0f} ms, {x / plain:.2f}×" for x in costs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("families", nargs="*", default=["flux2-klein", "sdxl"])
    args = parser.parse_args()
    write_models(args.folder, args.families)
    with Engine() as engine:
        print(engine.device(Request()).name)
        heading("Family", "Plain step", "Regions cover all", "Regions leave a rest")
        for family in args.families:
            measure(engine, family, job(args.folder, family) | {"steps": 6})


if __name__ == "__main__":
    main()
