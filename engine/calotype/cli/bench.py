"""Measure a denoising step and a decode of each family at full size, on random weights."""

from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict

from calotype.benchmark.measure import Timing, measure
from calotype.benchmark.subjects import SUBJECTS
from calotype.cli.options import add_request_options, given_options
from calotype.cli.terminal import show, show_json, tell
from calotype.errors import InputError
from calotype.events import KernelTime
from calotype.request import Request, parse
from calotype.runtime import Runtime

_ENCODINGS = ("Q4_0", "Q4_K", "Q5_K", "Q6_K", "Q8_0", "F8_E4M3", "BF16", "F16")
_USUAL = [name for name, subject in SUBJECTS.items() if subject.by_default]
_HEADING = "| Work | ms | TFLOP/s | Weights, MB | Streamed, MB | Working, MB |\n" + "|---" * 6 + "|"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "families",
        nargs="*",
        metavar="FAMILY",
        help=f"{', '.join(SUBJECTS)}; default: all but flux2-dev",
    )
    add("--quant", choices=_ENCODINGS, default="Q4_0", help="of the transformers; default: Q4_0")
    add("--side", type=parse.whole, metavar="PIXELS", help="default: the family's own")
    add("--repeats", type=parse.whole, default=5, metavar="N", help="timed runs; default: 5")
    add("--profile", action="store_true", help="also the time, TFLOP/s and GB/s of each kernel")
    add("--json", action="store_true", help="print one object instead of tables")
    add_request_options(parser, ("precision", "device", "kernels", "memory", "vae_tiling"))


def run(args: Namespace) -> int:
    if unknown := [name for name in args.families if name not in SUBJECTS]:
        raise InputError(f"{unknown[0]!r} is not a family. Choose from {', '.join(SUBJECTS)}.")
    if args.repeats < 1:
        raise InputError("--repeats must be at least 1.")
    if args.side is not None and not (0 < args.side <= 8192 and args.side % 16 == 0):
        raise InputError("--side must be a multiple of 16, up to 8192.")
    asked = Request(**given_options(args))
    with closing(Runtime(asked.device, asked.kernels, asked.memory)) as runtime:
        for notice in runtime.notices:
            tell(notice)
        timings = _timings(runtime, args, asked)
        if args.json:
            work = {title: asdict(timing) for title, timing in timings}
            show_json({"device": asdict(runtime.info), "path": runtime.path, "work": work})
        else:
            _show_tables(runtime, timings)
    return 0


def _timings(runtime: Runtime, args: Namespace, asked: Request) -> Iterator[tuple[str, Timing]]:
    for name in args.families or _USUAL:
        subject = SUBJECTS[name]
        side = args.side or subject.side
        options = {"repeats": args.repeats, "tiling": asked.vae_tiling, "profile": args.profile}
        options["precision"] = asked.precision
        timings = measure(runtime, subject.model(args.quant), side, cfg=subject.cfg, **options)
        manner = "with CFG" if subject.cfg else args.quant
        manner += ", 8-bit matmuls" if timings["step"].eight_bit else ""
        yield f"{subject.title} {side}² step, {manner}", timings["step"]
        yield f"{subject.title} {side}² decode", timings["decode"]


def _show_tables(runtime: Runtime, timings: Iterator[tuple[str, Timing]]) -> None:
    info, profiles = runtime.info, {}
    show(f"{info.name}; {info.backend}, {info.driver}; {runtime.path} path\n\n{_HEADING}")
    for work, timing in timings:
        sizes = timing.memory.weights, timing.memory.streamed, timing.memory.working
        rate = timing.operations / timing.seconds / 1e12
        megabytes = " | ".join(f"{size / 1e6:.0f}" for size in sizes)
        show(f"| {work} | {timing.seconds * 1e3:.1f} | {rate:.4g} | {megabytes} |")
        profiles[work] = timing.kernels
    for work, kernels in profiles.items():
        if kernels:
            show(f"\n| {work} | Launches | ms | TFLOP/s | GB/s |\n" + "|---" * 5 + "|")
            show("\n".join(_profile_rows(kernels)))


def _profile_rows(kernels: list[KernelTime]) -> Iterator[str]:
    groups = defaultdict(list)
    for each in kernels:
        groups[each.kernel].append(each)
    totals = {name: max(sum(each.seconds for each in some), 1e-9) for name, some in groups.items()}
    for name in sorted(totals, key=totals.__getitem__, reverse=True):
        seconds, some = totals[name], groups[name]
        rate = sum(each.operations for each in some) / seconds / 1e12
        bandwidth = sum(each.traffic for each in some) / seconds / 1e9
        yield f"| {name} | {len(some)} | {seconds * 1e3:.2f} | {rate:.1f} | {bandwidth:.0f} |"
