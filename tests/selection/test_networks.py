"""SAM 2 and BiRefNet against PyTorch, on every path, and the files that hold them."""

import json
import math
import re

import numpy as np
import pytest

from calotype import Engine, Request
from calotype.errors import Cancelled, InputError
from calotype.formats import TensorFile
from calotype.formats.tensors import computed
from calotype.formats.writers import write_safetensors
from calotype.library import single_parts
from calotype.models import identify
from calotype.models.tools import selectors
from calotype.request.marks import Marks
from calotype.runtime import Runtime
from calotype.system.tasks import cancellable
from tests.conftest import only_portable
from tests.selection import cases
from tests.support import models

CPU = Request(device="cpu")


@pytest.fixture
def engine():
    with Engine() as engine:
        yield engine


def agreement(logits, name):
    """Signal to noise, in dB."""
    expected = cases.stored()[name]
    return 10 * math.log10(expected.var() / np.mean((logits - expected) ** 2))


def least(machine):
    return 75 if machine.device == "cpu" else 50


def test_objects_match_transformers(engine, path_options, record_property):
    machine = Request(**path_options)
    picture = engine.selector().encode(machine, cases.sam_file(), cases.photo())
    found = {n: engine.selector().objects(machine, picture, m)[0] for n, m in cases.MARKS.items()}
    refining = cases.MARKS["all"], found["point"]
    found["refined"] = engine.selector().objects(machine, picture, *refining)[0]
    worst = min(agreement(each.logits, name) for name, each in found.items())
    record_property("snr", worst)
    assert worst >= least(machine)
    assert agreement(found["all"].logits, "refined") < 30
    assert agreement(found["box"].logits, "all") < 30
    other = engine.selector().encode(machine, cases.sam_file(), cases.photo(1))
    assert agreement(engine.selector().objects(machine, other, refining[0])[0].logits, "all") < 30


def test_the_subject_matches_pytorch(engine, path_options, record_property):
    machine = Request(**path_options)
    found = engine.selector().subject(machine, cases.birefnet_file(), cases.photo())
    record_property("snr", agreement(found.logits, "subject"))
    assert agreement(found.logits, "subject") >= least(machine)
    assert engine.selector().peak_bytes == forecast_of(engine, machine).peak_bytes


def forecast_of(engine, machine):
    return engine.selector().forecast(machine, cases.birefnet_file(), Marks())


def test_small_buffers_and_little_memory_give_the_same_subject(engine):
    cap = forecast_of(engine, CPU).peak_bytes * 2 // 3
    machine = Request(device="cpu", memory=cap, max_buffer=900_000)
    found = engine.selector().subject(machine, cases.birefnet_file(), cases.photo())
    assert agreement(found.logits, "subject") >= 40
    assert engine.selector().peak_bytes <= cap
    other = engine.selector().subject(CPU, cases.birefnet_file(), cases.photo(1))
    assert agreement(other.logits, "subject") < 30


def test_a_picture_is_encoded_once_and_stopping_loses_nothing(engine, monkeypatch):
    ran, run = [], Runtime.run
    monkeypatch.setattr(Runtime, "run", lambda r, g, i: ran.append(g.name) or run(r, g, i))
    selector, marks, asked = engine.selector(), cases.MARKS["point"], iter(range(999))
    first = selector.objects(CPU, selector.encode(CPU, cases.sam_file(), cases.photo()), marks)
    picture = selector.encode(CPU, cases.sam_file(), cases.photo())
    with pytest.raises(Cancelled), cancellable(lambda: next(asked) > 20):
        selector.objects(CPU, picture, marks)
    assert (selector.objects(CPU, picture, marks)[0].logits == first[0].logits).all()
    assert ran == ["picture's features", "masks", "masks", "masks"]


@only_portable
@pytest.mark.parametrize("cap", [None, 3 << 20])
def test_selecting_in_mid_job_keeps_to_the_cap_and_spares_the_picture(path_options, cap):
    options = {"model": models.checkpoint("sd1"), "size": (32, 32), "steps": 2, "seed": 1}
    with Engine() as engine:
        request = Request(**options, **path_options, memory=cap)
        expected = list(engine.generate(request))[-1].pixels
        for event in engine.generate(request):
            if getattr(event, "step", 0) == 1:
                before = engine.memory().device
                picture = engine.selector().encode(request, cases.sam_file(), cases.photo())
                engine.selector().objects(request, picture, cases.MARKS["point"])
                beside = engine.memory().device - engine.selector().peak_bytes
                assert beside == (0 if cap else before)
        assert (event.pixels == expected).all()


def test_the_published_birefnet_lite_loads_in_full(tmp_path):
    """Its size, which counts every name and shape in its header, shows that these are the real."""
    shapes = cases.birefnet_shapes(96, (2, 2, 6, 2), 3, 7, 64, 256)
    whole = {name for name in shapes if name.endswith(("_index", "_tracked"))}
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name in sorted(shapes, key=lambda name: (name not in whole, name)):
        start, end = end, end + math.prod(shapes[name]) * (8 if name in whole else 4)
        kind = "I64" if name in whole else "F32"
        header[name] = {"dtype": kind, "shape": shapes[name], "data_offsets": (start, end)}
    length = len(json.dumps(header, separators=(",", ":")))
    (offer,) = (each for each in single_parts() if each.name == "birefnet-lite")
    assert 8 + length + -length % 8 + end == offer.size

    tensors = {name: computed(name, shape, None) for name, shape in shapes.items()}
    model = selectors.open_subject_model(TensorFile(tmp_path / "lite", tensors, {}))
    assert (model.tool.variant, model.side) == ("BiRefNet lite", 1024)


def in_the_authors_names(tensors):
    rules = {
        "vision_encoder.backbone": "image_encoder.trunk",
        r"vision_encoder.neck.convs.(\d)": r"image_encoder.neck.convs.\1.conv",
        "^(mask_decoder|prompt_encoder)": r"sam_\1",
        "no_memory_embedding": "no_mem_embed",
        "projection": "proj",
        "o_proj": "out_proj",
        r"(head|mlps.\d).layers.0": r"\1.layers.1",
        r"(head|mlps.\d).proj_out": r"\1.layers.2",
        "proj_out": "layers.1",
        "proj_in": "layers.0",
        "upscale_conv1": "output_upscaling.0",
        "upscale_layer_norm": "output_upscaling.1",
        "upscale_conv2": "output_upscaling.3",
        r"mask_embed.conv(\d)": lambda n: f"mask_downscaling.{3 * int(n[1]) - 3}",
        r"mask_embed.layer_norm(\d)": lambda n: f"mask_downscaling.{3 * int(n[1]) - 2}",
        "layer_norm": "norm",
        "shared_embedding.*": "pe_layer.positional_encoding_gaussian_matrix",
    }
    del tensors["shared_image_embedding.positional_embedding"]
    for n, row in enumerate(tensors.pop("prompt_encoder.point_embed.weight")):
        tensors[f"prompt_encoder.point_embeddings.{n}.weight"] = row[None]
    for pattern, replacement in rules.items():
        tensors = {re.sub(pattern, replacement, name): each for name, each in tensors.items()}
    return tensors | {"maskmem_tpos_enc": np.zeros((7, 1, 1, 8), "f4")}


def test_sam_loads_under_its_authors_names(engine, tmp_path):
    tensors = in_the_authors_names(cases.sam_tensors())
    file = cases.write(tmp_path / "sam2.safetensors", tensors, cases.SAM_CONFIG)
    picture = engine.selector().encode(CPU, file, cases.photo())
    assert (
        agreement(engine.selector().objects(CPU, picture, cases.MARKS["all"])[0].logits, "all") > 40
    )


@pytest.mark.parametrize("network", ["sam", "birefnet"])
def test_a_lost_or_misshapen_tensor_is_found_before_any_work(tmp_path, network):
    tensors, config, opened = {
        "sam": (cases.sam_tensors(), cases.SAM_CONFIG, selectors.open_object_model),
        "birefnet": (cases.birefnet_tensors(), {"image_size": 64}, selectors.open_subject_model),
    }[network]
    whole = {name: computed(name, values.shape, None) for name, values in tensors.items()}
    metadata = models.metadata({"": config})
    used = sorted(opened(TensorFile(tmp_path / "whole", whole, metadata)).tool.tensors)
    for number, name in enumerate(np.random.default_rng(0).choice(used, 60, replace=False)):
        hurt = {key: each for key, each in whole.items() if key != name}
        if number % 2:
            hurt[name] = computed(name, (*whole[name].shape[:-1], whole[name].shape[-1] + 1), None)
        with pytest.raises(InputError, match=r"hurt.*(damaged|extra layer)"):
            opened(TensorFile(tmp_path / "hurt", hurt, metadata))


def test_older_networks_are_refused_by_name(tmp_path):
    names = "image_encoder.neck.0.weight", "mask_decoder.iou_token.weight"
    file = write_safetensors(tmp_path / "a.safetensors", dict.fromkeys(names, np.ones(8, "f4")))
    with pytest.raises(InputError, match=r"first-generation SAM.*SAM 2\.1"):
        identify(file)
