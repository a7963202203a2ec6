import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calotype.errors import InputError
from calotype.prompts import LoraTag, check_prompt, parse, plain_text, read_prompt
from calotype.prompts.syntax import MAX_NESTING, MAX_WEIGHT
from calotype.request.items import MAX_PROMPT_CHARACTERS

MARKUP = st.lists(
    st.sampled_from([*'()[]\\:.,-"<> \n09a', "BREAK", ":1.2)", ":0)", "\ud800"])
    | st.text(max_size=3)
).map("".join)


def spans(prompt):
    (section,) = parse(prompt)
    return [(span.text, round(span.weight, 4)) for span in section]


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("", []),
        ("a (cat) sat", [("a ", 1), ("cat", 1.1), (" sat", 1)]),
        ("((a)) [b]", [("a", 1.21), (" ", 1), ("b", 0.9091)]),
        ("(a (b: 1.5 ) c:2)", [("a ", 2), ("b", 3), (" c", 2)]),
        ("(a:-1)(b:.5)(c:0)", [("a", -1), ("b", 0.5), ("c", 0)]),
        ("(left open", [("left open", 1.1)]),
        ("closes) nothing] :1.2)", [("closes) nothing] :1.2)", 1)]),
        (r"artist \(style\) \[x\] \\", [("artist (style) [x] \\", 1)]),
        ("(a)(b)", [("ab", 1.1)]),
        ("(a[b)c]", [("a", 1.1), ("b", 1), ("c", 0.9091)]),
        ("(version:1.2.3)", [("version:1.2.3", 1.1)]),
        ("(a:.)", [("a:.", 1.1)]),
        ("BREAKFAST break", [("BREAKFAST break", 1)]),
        ("(a:" + "9" * 400 + ")", [("a", MAX_WEIGHT)]),
    ],
)
def test_weights(prompt, expected):
    assert spans(prompt) == expected


def test_a_weight_reaches_across_break():
    first, second = parse("(a BREAK b:2)")
    assert [(span.text.strip(), span.weight) for span in first + second] == [("a", 2), ("b", 2)]


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("a (b (c)), d", "a (b (c)), d"),
        ("a (red (cat):1.3), d", "a red (cat), d"),
        (r"artist \(style\) C:\dir", r"artist (style) C:\dir"),
        ("wide (16:9), (score_9:1.2)", "wide (16:9), score_9"),
        ('{"colours": ["red", "blue"]}', '{"colours": ["red", "blue"]}'),
        ('cat BREAK a sign: "TEA BREAK"', 'cat a sign: "TEA BREAK"'),
        (" two\n lines ", " two\n lines "),
    ],
)
def test_language_models_keep_punctuation_and_lose_markup(prompt, expected):
    assert plain_text(prompt) == expected


@settings(derandomize=True, deadline=None, max_examples=300)
@given(MARKUP)
def test_any_text_parses_to_valid_text_and_finite_weights(prompt):
    plain_text(prompt).encode()
    for section in parse(prompt):
        for span in section:
            assert span.text.encode() and math.isfinite(span.weight)


@settings(derandomize=True, deadline=None)
@given(st.text("()[]\\:1.a ", min_size=1))
def test_escaping_gives_the_text_back(text):
    assert spans("".join("\\" + c if c in "()[]\\" else c for c in text)) == [(text, 1)]


@pytest.mark.parametrize("unit", [":", ": ", " ", "1", ":1", "(a)", '"', "<lora:", "BREAK "])
def test_the_longest_prompt_is_accepted(unit):
    prompt = ("(a:" + unit * MAX_PROMPT_CHARACTERS)[:MAX_PROMPT_CHARACTERS]
    assert parse(prompt)[0] and plain_text(prompt) and not read_prompt(prompt).loras


@pytest.mark.parametrize("read", [check_prompt, plain_text])
def test_limits(read):
    read("(" * MAX_NESTING)
    with pytest.raises(InputError, match="1,000 deep"):
        read("(" * (MAX_NESTING + 1))
    with pytest.raises(InputError, match="limit is 20,000"):
        read("a" * (MAX_PROMPT_CHARACTERS + 1))


@pytest.mark.parametrize(
    ("tag", "expected"),
    [
        ("<lora:ink>", LoraTag("ink")),
        ("<lora:ink:>", LoraTag("ink")),
        ("<LoRA: 水墨 (v2) : -0.5 >", LoraTag("水墨 (v2)", -0.5)),
        ("<lyco:ink:0.2:0.8>", LoraTag("ink", 0.8, 0.2)),
        ("<lora:ink:unet=0.8>", LoraTag("ink", 0.8, 1.0)),
    ],
)
def test_lora_tags(tag, expected):
    read = read_prompt(f"a <b> cat {tag}")
    assert (read.text, read.loras) == ("a <b> cat", (expected,))


@pytest.mark.parametrize("tag", ["<lora:>", "<lora:a:0,8>", "<lora:a:nan>", "<lora:a:unet=x>"])
def test_an_unreadable_tag_is_named(tag):
    with pytest.raises(InputError, match=tag):
        read_prompt(f"cat {tag}")
