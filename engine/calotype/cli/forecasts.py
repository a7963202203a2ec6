"""A dry run, and the forecast's part of a result."""

import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from calotype import Engine, Request
from calotype.cli.notices import Notices
from calotype.cli.terminal import show_fields, show_json
from calotype.cli.wording import in_command_terms
from calotype.errors import InputError
from calotype.events import Forecast, StageForecast
from calotype.runtime.job import describe_size


def dry_run(
    engine: Engine, requests: Sequence[Request], notices: Notices, *, as_json: bool
) -> None:
    """Of several requests, it shows the one that is hardest to fit."""
    started = time.perf_counter()
    distinct = dict.fromkeys(replace(each, seed=requests[0].seed) for each in requests)
    plans = [(engine.forecast(each), engine.describe(each), each) for each in distinct]
    forecast, model, request = max(plans, key=lambda plan: _difficulty(plan[0]))
    remarks = list(dict.fromkeys(notice for _, each, _ in plans for notice in each.notices))
    device, pictures = engine.device(request).name, sum(each.count for each in requests)
    if as_json:
        told = [*notices.told, *map(in_command_terms, remarks)]
        show_json(
            {"files": [], "seed": request.seed, "size": model.size, "pictures": pictures}
            | forecast_fields(forecast)
            | {"peak_bytes": 0, "seconds": {"plan": time.perf_counter() - started}}
            | {"device": device, "notices": told}
        )
    else:
        peak, budget = describe_size(forecast.peak_bytes), describe_size(forecast.budget)
        denoises = any("denoise" in stage.name for stage in forecast.stages) or not request.upscale
        show_fields(
            {
                "Model": f"{model.name} ({model.family})" if denoises else None,
                "Size": "{}x{}".format(*model.size),
                "Pictures": pictures if pictures > 1 else None,
                "Tokens": model.tokens if denoises else None,
                "Device": device,
                **{stage.name: _stage_line(stage) for stage in forecast.stages},
                "Picture RAM": describe_size(forecast.picture_bytes),
                "Verdict": f"{forecast.verdict.replace('-', ' ')}: at most {peak} of {budget}",
            }
        )
    if forecast.verdict == "cannot-run":
        raise InputError(forecast.advice)
    for notice in filter(None, (*remarks, forecast.advice)):
        notices.tell(notice)


def forecast_fields(forecast: Forecast) -> dict[str, Any]:
    return {
        "verdict": forecast.verdict,
        "advice": in_command_terms(forecast.advice),
        "budget_bytes": forecast.budget,
        "forecast_bytes": forecast.peak_bytes,
        "picture_bytes": forecast.picture_bytes,
        "stages": [asdict(stage) | {"peak": stage.peak} for stage in forecast.stages],
    }


def _difficulty(forecast: Forecast) -> tuple[bool, int]:
    return forecast.verdict == "cannot-run", forecast.peak_bytes


def _stage_line(stage: StageForecast) -> str:
    if stage.on_cpu:
        return "on the CPU"
    parts = {name: getattr(stage, name) for name in ("weights", "working", "staging", "streamed")}
    details = [f"{describe_size(size)} {name}" for name, size in parts.items() if size]
    return f"{describe_size(stage.peak)} ({', '.join(details + ['tiled'] * stage.tiled)})"
