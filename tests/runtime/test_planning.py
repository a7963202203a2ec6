"""Full-size jobs planned from headers alone, for GPUs that need not be here."""

import functools
import itertools
import time
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.shapes import random_lora
from calotype.adapters.lora import LoraStack, open_lora
from calotype.benchmark.subjects import SUBJECTS
from calotype.compiler import variants
from calotype.compiler.layout import Target
from calotype.compiler.placement import padded, share
from calotype.compiler.planner import Planner
from calotype.compiler.schedule import LiveRange
from calotype.compiler.steps import Matmul, Step, Value
from calotype.errors import Cancelled
from calotype.formats import TensorFile
from calotype.formats.encodings import ENCODINGS
from calotype.formats.tensors import computed
from calotype.gpu.dispatches import scratch_for
from calotype.gpu.launches import LaunchPlanner, with_prefetch
from calotype.graph import ops
from calotype.graph.tensor import Graph, placeholder, weight
from calotype.runtime import Stage, job
from calotype.system.collector import collector_paused
from calotype.system.tasks import cancellable
from tests.support.gpus import pretend_tuning

MIB, GIB = 1 << 20, 1 << 30


FAST = pretend_tuning(100e12, 1e12)


def new_planner(max_buffer=GIB, **abilities):
    def scratch(step):
        return scratch_for(step, FAST, max_buffer // 2)

    return Planner(Target(True, max_buffer, True, scratch, **abilities))


planner = functools.cache(new_planner)


@functools.cache
def model(family, encoding="Q4_0"):
    return SUBJECTS[family].model(encoding)


def plan(family, side=1024, budget=64 * GIB, max_buffer=GIB, tiling="auto", encoding="Q4_0"):
    chosen = model(family, encoding)
    text = chosen.text(("a cat", "")[: 1 + SUBJECTS[family].cfg])
    latent = chosen.latent_shape(side, side)
    stages = [
        Stage("text", text.graphs),
        Stage("denoise", chosen.denoiser(text, latent).graphs),
        Stage("decode", [chosen.decoder(latent).graph], tiling=tiling),
    ]
    plans = [planner(max_buffer).plan(stage.graphs, budget, stage.tiling) for stage in stages]
    limits = {"budget": budget, "max_buffer": max_buffer, "ram": 64 * GIB}
    return plans, job.forecast(stages, plans, resident=(), **limits)


@pytest.mark.parametrize("encoding", ["Q4_0", "Q4_K", "F8_E4M3"])
def test_weights_take_no_more_on_the_device_than_in_the_file(encoding):
    stored = model("flux2-klein", encoding).parts["denoiser"].tensors.values()
    (_, denoise, _), _ = plan("flux2-klein", encoding=encoding)
    assert 0.999 < denoise.weights / sum(tensor.nbytes for tensor in stored) < 1.01


@pytest.mark.parametrize(("family", "budget"), [("flux1", 2 * GIB), ("sdxl", 1536 * MIB)])
def test_large_models_run_in_little_memory(family, budget):
    (_, denoise, _), forecast = plan(family, budget=budget)
    assert forecast.verdict == "streams"
    assert forecast.peak_bytes <= budget
    assert budget - denoise.total < 32 * MIB  # as much as possible stays resident


@pytest.mark.parametrize("family", ["sdxl", "flux1"])
def test_no_buffer_passes_the_limit(family):
    plans, forecast = plan(family, max_buffer=128 * MIB)
    assert forecast.verdict == "fits"
    assert max(each.largest_buffer for each in plans) <= 128 * MIB


def test_tiling_switches_itself_on_and_can_be_forbidden():
    (*_, decode), forecast = plan("sd1", side=1536, budget=2 * GIB)
    assert decode.tiled and forecast.verdict != "cannot-run"
    _, forecast = plan("sd1", side=1536, budget=2 * GIB, tiling="off")
    assert forecast.verdict == "cannot-run" and "Turn VAE tiling on" in forecast.advice


def test_a_tiled_2048_decode_fits_in_512_mib():
    (*_, decode), _ = plan("sd1", side=2048, tiling="on")
    assert decode.working <= 512 * MIB


@pytest.mark.parametrize(
    ("family", "side", "most"), [("sd1", 512, 105e6), ("sdxl", 1024, 271e6), ("flux1", 64, 150e6)]
)
def test_working_memory_of_a_step(family, side, most):
    (_, denoise, _), _ = plan(family, side=side)
    assert denoise.working <= most


def test_no_launch_nears_the_watchdog_on_a_slow_gpu():
    (_, denoise, decode), _ = plan("flux1")
    slow = pretend_tuning(0.3e12, 20e9)
    for schedule in (denoise.layouts[0].schedule, decode.layouts[0].schedule):
        shares = (
            launch.dispatch.operations * launch.groups / launch.dispatch.groups
            for some in LaunchPlanner(slow).of(schedule).values()
            for launch in some
        )
        assert max(shares) / slow.rate < 0.1


@pytest.mark.parametrize("family", ["sd1", "flux2-klein"])
def test_a_new_size_needs_no_new_kernel_but_for_another_tile(family):
    def kernels(side):
        schedules = (each.schedule for stage in plan(family, side)[0] for each in stage.layouts)
        steps = (some for each in schedules for some in LaunchPlanner(FAST).of(each).values())
        return {launch.dispatch.kernel for some in steps for launch in some}

    assert kernels(768) | kernels(1216) <= kernels(1024)


def denoiser(chosen, side):
    return chosen.denoiser(chosen.text(("a cat",)), chosen.latent_shape(side, side)).graphs


def test_one_layout_serves_every_choice_of_resident_weights(monkeypatch):
    made, lay_out = [], variants.lay_out
    monkeypatch.setattr(variants, "lay_out", lambda *both: made.append(0) or lay_out(*both))
    graphs, fresh = denoiser(model("flux1", "F8_E4M3"), 2048), new_planner()
    streamed = [fresh.plan(graphs, budget * GIB).streamed for budget in (3, 4, 8)]
    assert streamed[0] > streamed[1] > streamed[2] > 0
    assert len(made) == 1


def test_more_loras_add_no_steps():
    base = model("flux2-klein")
    lora = open_lora(TensorFile(Path("lora.safetensors"), random_lora(base, rank=8)))

    def steps(count):
        patched = LoraStack().apply(base, [(lora, 1, None)] * count).model
        (layout,) = planner(GIB).plan(denoiser(patched, 256), 64 * GIB).layouts
        return len(layout.schedule.instructions)

    assert steps(16) == steps(2)


def sdxl_with_cfg():
    sdxl = model("sdxl")
    return sdxl.denoiser(sdxl.text(("a cat", "")), sdxl.latent_shape(1024, 1024)).graphs


def steps_of(stage):
    (layout,) = stage.layouts
    return [each for each in layout.schedule.instructions if isinstance(each, Step)]


def test_a_unet_copies_no_weight_but_its_first_and_a_folded_one():
    (_, denoise, _), _ = plan("sdxl")
    copies = [step for step in steps_of(denoise) if step.output.from_weights]
    assert [step.output.rows for step in copies] == [320, 640]


def test_a_lora_leaves_a_unets_joined_weights_where_they_are():
    base = model("sd1")
    lora = open_lora(TensorFile(Path("lora.safetensors"), random_lora(base, rank=8)))
    plain, patched = (
        planner(GIB).plan(denoiser(each, 256), 64 * GIB)
        for each in (base, LoraStack().apply(base, [(lora, 1, None)]).model)
    )
    from_the_file = {shard for shard in plain.shards if shard.tensors[0][1].file}
    assert from_the_file and from_the_file < set(patched.shards)


def test_gated_layers_are_one_product_for_each_batch_item_at_most():
    stage = new_planner(gates_matmuls=lambda eight_bit: True).plan(sdxl_with_cfg(), 64 * GIB)
    products = (step for step in steps_of(stage) if isinstance(step, Matmul))
    assert Counter(step.output.rows for step in products if step.gated) == {2048: 60, 4096: 20}


def test_a_stopped_plan_is_dropped_at_once_and_leaves_nothing_half_made():
    def attempt(planner, stopped):
        with cancellable(stopped), collector_paused():
            result = planner.plan(denoiser(model("flux2-klein"), 2048), 512 * MIB)
        return result.total, result.streamed, result.tiled

    checks = []
    expected = attempt(new_planner(), lambda: checks.append(time.thread_time()))
    assert max(later - earlier for earlier, later in itertools.pairwise(checks)) < 0.2

    interrupted, stops = new_planner(), 0
    for allowed in (2**power for power in itertools.count(6)):
        asked = itertools.count()
        try:
            result = attempt(interrupted, lambda: next(asked) == allowed)  # noqa: B023
            break
        except Cancelled:
            stops += 1
    assert stops > 4 and result == expected


def test_products_carry_nearly_all_that_flux_streams_in_a_gibibyte():
    stage = new_planner(prefetches_weights=True).plan(denoiser(model("flux1"), 1024), GIB)
    (layout,) = stage.layouts
    launches = with_prefetch(LaunchPlanner(FAST).of(layout.schedule), layout)
    fetched = 0
    for step, where in layout.walk():
        for prefetch in (launch.prefetch for launch in launches.get(step, ()) if launch.prefetch):
            read = {where[view.value].buffer for view in step.operands if view.value in where}
            assert layout.page_of(prefetch.chunk) not in read
            fetched += prefetch.stop - prefetch.start
    assert stage.total <= GIB and 0.98 < fetched / stage.streamed < 1.01


@pytest.mark.parametrize("mebibytes", range(1488, 1584, 16))
def test_only_sdxls_deepest_layers_keep_their_weights(mebibytes):
    """The others have work enough to hide theirs behind."""
    stage = new_planner(prefetches_weights=True).plan(sdxl_with_cfg(), mebibytes * MIB)
    resident = {identity for shard in stage.shards for identity in shard.contents}
    wide = (s for s in steps_of(stage) if isinstance(s, Matmul) and s.output.rows > 2048)
    weights = [step.weight.value.stored for step in wide if step.weight.value.stored]
    assert sum(each.nbytes for each in weights if each.identity in resident) < 32 * MIB


def test_a_streamed_step_begins_with_a_small_chunk():
    stage = new_planner(prefetches_weights=True).plan(denoiser(model("sdxl"), 1024), 1536 * MIB)
    (layout,) = stage.layouts
    first, *others = (p.nbytes for p in layout.chunks if p.first >= layout.schedule.body)
    assert first < max(others) / 8


@pytest.mark.parametrize("budget", [64 * GIB, 32 * MIB])
def test_weights_that_a_fixed_prefix_shares_are_not_held_from_run_to_run(budget):
    x, prefix = placeholder("x", (1, 64, 1024)), placeholder("prefix", (1, 8, 1024), fixed=True)
    for layer in range(64):
        shared = weight(computed(layer, (1024, 1024), None, ENCODINGS["Q8_0"]))
        prefix = ops.linear(prefix, shared)
        x = ops.attention(ops.linear(x, shared), prefix, prefix, 8)
    stage = new_planner().plan([Graph("prefixed", {"out": x})], budget)
    assert stage.working < 8 * MIB and stage.total <= budget and not stage.tiled
    assert stage.layouts[0].operations_per_run < 1.1 * 64 * 2 * 64 * 1024**2  # none of the prefix


@given(st.lists(st.tuples(*[st.integers(0, 60)] * 3), min_size=1, max_size=60), st.integers(0, 40))
def test_ranges_that_overlap_never_share_bytes_nor_partners_a_buffer(drawn, body):
    ranges = [
        LiveRange(
            Value(1 + size % 7, 64), first, 121 if first < body <= first + more else first + more
        )
        for size, first, more in drawn
    ]
    for number in range(1, len(ranges), 3):
        ranges[number].partners, ranges[number - 1].partners = [number - 1], [number]
    places, sizes = share(ranges, body)
    ends = [
        place.offset + padded(live.value.nbytes) for live, place in zip(ranges, places, strict=True)
    ]
    assert all(end <= sizes[place.buffer] for end, place in zip(ends, places, strict=True))
    for a, b in itertools.combinations(range(len(ranges)), 2):
        if places[a].buffer == places[b].buffer:
            assert a not in ranges[b].partners
            in_turn = ranges[a].last < ranges[b].first or ranges[b].last < ranges[a].first
            assert in_turn or ends[a] <= places[b].offset or ends[b] <= places[a].offset


def test_stacked_gates_do_not_raise_the_least_memory():
    klein = model("flux2-klein")
    graphs = klein.denoiser(klein.text(("a cat",)), klein.latent_shape(1024, 1024)).graphs
    fusing = new_planner(gates_matmuls=lambda eight_bit: True, eight_bit_pays=FAST.eight_bit_pays)
    roomy, tight = (fusing.plan(graphs, size, precision="auto") for size in (64 * GIB, 128 * MIB))
    assert any(getattr(step, "gated", False) for step in roomy.layouts[0].schedule.instructions)
    assert tight.total <= 128 * MIB
