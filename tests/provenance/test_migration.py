"""Prompts of format 1, in which edits, comments and most tags were plain text."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from calotype import Notice, Request
from calotype.prompts import parse, plain_text, prompt_at_steps, read_prompt
from calotype.provenance.migration import migrated
from tests.support import flow_models

PIECES = [
    *("a cat", " ", ", ", "\n", "# night", "#1", r"\#", "// dusk", "/* fog */", "<hypernet:a>"),
    *("[sea:forest:0.5]", "[fog|lake]", "[a:3]", "(dawn:1.3)", "[dim]", '"# 1"', "<name>", "BREAK"),
]


def old(**fields):
    return migrated({"version": 1, **fields})


@given(st.lists(st.sampled_from(PIECES), max_size=6).map("".join))
def test_what_was_text_stays_text_or_a_notice_says_so(prompt):
    request, notices = old(prompt=prompt, cfg=1)
    (text,) = set(prompt_at_steps(read_prompt(request.prompt).text, 4))
    assert (parse(text) == parse(prompt)) != bool(notices)


@pytest.mark.parametrize("prompt", ["[sea:forest:0.5] [fog|lake] # night", "a <hypernet:b>\n// c"])
def test_markup_is_escaped_for_every_family(prompt):
    for model, reading in ((None, parse), (str(flow_models.model("flux2-klein")), plain_text)):
        request, notices = old(prompt=prompt, model=model)
        (text,) = set(prompt_at_steps(read_prompt(request.prompt).text, 4))
        assert (reading(text), notices) == (reading(prompt), [])


def test_ordinary_prompts_and_lora_tags_are_left_as_they_are():
    prompt = "a (red:1.2) [cat], 16:9 <lora:neon:0.5>"
    assert old(prompt=prompt, negative="dog")[0].prompt == prompt


def test_the_shorter_prompt_is_padded_only_where_clip_reads_both():
    long = {"prompt": "a " * 160, "negative": "dog"}
    assert old(**long, cfg=7)[0].negative == "dog BREAK BREAK BREAK"
    assert old(**long, cfg=1)[0].negative == "dog"
    assert old(**long, cfg=7, model=str(flow_models.model("flux2-klein")))[0].negative == "dog"


@pytest.mark.parametrize(
    "fields",
    [{"prompt": "it’s “so”"}, {"prompt": "embedding:gone"}, {"prompt": "a # b", "model": "/gone"}],
)
def test_what_cannot_be_said_today_is_a_notice(fields):
    with pytest.warns(Notice, match="may differ"):
        Request.from_dict({"version": 2, "old_prompt_rules": True, **fields})
