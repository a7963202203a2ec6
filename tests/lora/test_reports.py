import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calotype.adapters.lora import LoraStack, open_lora
from calotype.adapters.lora.files import trigger_words
from calotype.errors import InputError
from calotype.formats import TensorFile
from calotype.formats.writers import stored
from calotype.graph.tensor import Graph
from calotype.graph.weights import Weights
from calotype.models import open_model
from calotype.runtime import Runtime
from tests.lora import cases
from tests.support import models

QUERY = "input_blocks.1.1.transformer_blocks.0.attn1.to_q"
FITTING = cases.kohya(cases.low_rank({QUERY: (16, 16)}))


@cache
def model(**options):
    return open_model(models.checkpoint("sd1", **options))


def lora(tensors, metadata=None):
    contents = {name: stored(values) for name, values in tensors.items()}
    return open_lora(TensorFile(Path("style.safetensors"), contents, metadata or {}))


def test_a_report_reads_no_weights():
    path = cases.write(FITTING, {"modelspec.trigger_phrase": "ink wash"})
    opened = open_lora(path)
    path.unlink()
    assert opened.report().summary == "LoRA, rank 4, 1 layer"
    report = opened.report(model())
    assert (report.family, report.summary) == ("sd1", "SD1 LoRA, rank 4, 1 of 1 layer")
    assert report.trigger_words == ("ink wash",)


@pytest.mark.parametrize(
    ("layer", "shape", "refusal"),
    [
        ("blocks.0.cross_attn.k", (64, 64), "a LoRA for Wan"),
        ("transformer_blocks.0.attn.to_q", (1536, 1536), "a LoRA for Stable Diffusion 3"),
        ("single_blocks.0.linear1", (8, 6144), "a LoRA for FLUX.2 dev"),
        ("middle_block.1.transformer_blocks.0.attn2.to_k", (1280, 1024), "for SD2, and this"),
        ("middle_block.1.transformer_blocks.0.attn2.to_k", (1280, 768), "another size of SD1"),
        (QUERY, (24, 16), "is 24×16, the model's 16×16"),
        ("something.new", (8, 8), "has no layer 'lora_unet_something_new'"),
    ],
)
def test_refusals_say_what_it_is_for(layer, shape, refusal):
    report = lora(cases.kohya(cases.low_rank({layer: shape}))).report(model())
    assert report.refusal.startswith("style.safetensors ") and refusal in report.refusal


@pytest.mark.parametrize(
    ("name", "refusal"), [("lora_unet_x.oft_blocks", "OFT"), ("conv.weight", "is not a LoRA")]
)
def test_other_kinds_are_refused_by_name(name, refusal):
    assert refusal in lora({name: np.zeros((2, 2), "f4")}).report().refusal


@pytest.mark.parametrize(
    "extra",
    [
        {"lora_unet_time_embed_0.lora_up.weight": np.zeros((64, 4), "f4")},
        {"bundle_emb.style.string_to_param.*": np.zeros((1, 16), "f4")},
        cases.kohya(cases.low_rank({QUERY: (16, 16)}), "lycoris_"),
        cases.kohya(cases.low_rank({"embeddings.position_embedding": (77, 16)}), "lora_te_"),
    ],
    ids=["half a pair", "unknown tensor", "the same layer again", "a look-up table"],
)
def test_nothing_is_left_out_in_silence(extra):
    report = lora(FITTING | extra).report(model())
    assert (report.refusal, report.layers_matched, report.layers) == (None, 1, 2)
    assert report.unmatched[0] in report.warning


def test_an_inpainting_model_takes_all_but_the_input_layer():
    tensors = FITTING | cases.kohya(cases.low_rank({"conv_in": (16, 4 * 9)}))
    assert lora(tensors).report(model()).unmatched == ()
    assert lora(tensors).report(model(inpainting=True)).unmatched == ("lora_unet_conv_in",)


def test_the_limit_on_layers():
    vector = stored(np.zeros(2, "f2"))
    with pytest.raises(InputError, match="more than 4,096 layers"):
        lora({f"{number}.diff": vector for number in range(4097)}).report()


def tags(pictures=None, **counts):
    metadata = {"ss_tag_frequency": json.dumps({"set": counts})}
    return metadata | {"ss_dataset_dirs": json.dumps({"set": {"img_count": pictures}})}


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ({"modelspec.trigger_phrase": " ink  wash, 水墨,,", **tags(a=9)}, ("ink wash", "水墨")),
        (tags(20, tree=6, solo=17, inkstyle=20), ("inkstyle", "solo")),
        (tags(100, tree=6, solo=17), ()),
        (tags(ohwx=1), ("ohwx",)),
        (tags(a=1, b=1, c=1, d=1), ()),
        ({"ss_tag_frequency": "[" * 100_000}, ()),
        ({"ss_tag_frequency": '{"a": {"\\ud800": 1, "b": null}, "c": 3}'}, ()),
    ],
)
def test_trigger_words(metadata, expected):
    assert trigger_words(metadata) == expected


SLOTS = st.sampled_from(
    [
        ("lora_up.weight", "lora_down.weight"),
        ("lora_up.weight", "lora_down.weight", "lora_mid.weight"),
        ("hada_w1_a", "hada_w1_b", "hada_w2_a", "hada_w2_b"),
        ("lokr_w1", "lokr_w2"),
        ("lokr_w1", "lokr_w2_a", "lokr_w2_b", "lokr_t2"),
        ("diff",),
    ]
)
SHAPES = st.sampled_from([(16, 16), (4, 4), (16, 16, 1, 1), (1, 16), (16, 1), (16,), (), (0, 16)])
EXTRAS = st.sets(st.sampled_from(["alpha", "dora_scale", "diff_b", "lora_B.bias"]), max_size=2)


@settings(max_examples=150)
@given(st.data(), SLOTS, EXTRAS, st.sampled_from(["attn1.to_out.0", "norm1"]))
def test_tensors_of_any_shape_are_refused_or_applied(data, slots, extras, layer):
    layer = f"input_blocks.1.1.transformer_blocks.0.{layer}"
    usual = data.draw(SHAPES)
    shapes = {slot: data.draw(st.just(usual) | SHAPES) for slot in (*slots, *sorted(extras))}
    opened = lora({f"{layer}.{slot}": np.ones(shape, "f2") for slot, shape in shapes.items()})
    if opened.report(model()).refusal is None:
        applied = LoraStack().apply(model(), [(opened, 1, None)])
        applied.activate()
        weights = Weights(model().parts["denoiser"].tensors, applied.model.patches["denoiser"])
        outputs = {name: weights[f"{layer}.{name}"] for name in ("weight", "bias")}
        assert np.isfinite(Runtime("cpu").run(Graph("layer", outputs), {})["weight"]).all()
