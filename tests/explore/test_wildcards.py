from collections import Counter
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from calotype import InputError, Request
from calotype.explore import read_prompts, with_wildcards


@pytest.fixture
def expand(tmp_path):
    folder = tmp_path / "wildcards"
    (folder / "nature").mkdir(parents=True)
    (folder / "Colour.txt").write_bytes("# mine\r\nred\r\n\r\n  café \r\n".encode("utf-16"))
    (folder / "nature" / "tree.txt").write_text("__colour__ {oak|elm}")
    (folder / "loop.txt").write_text("a __loop__")
    (folder / "bomb.txt").write_text("__ten__" * 100)
    (folder / "ten.txt").write_text("__colour__" * 100)
    (tmp_path / "secret.txt").write_text("hidden")

    def prompts(text, count=60):
        requests = with_wildcards([Request(prompt=text, seed=1, count=count)], [folder])
        return [request.prompt for request in requests]

    return prompts


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a {b|c}", {"a b", "a c"}),
        ("{a|{b|c}|}", {"a", "b", "c", ""}),
        ("{0::a|2::b}", {"b"}),
        ("{2$$a|b}", {"a, b", "b, a"}),
        ("{1-2$$ and $$a|b}", {"a", "b", "a and b", "b and a"}),
        ("{2$$__colour__}", {"red, café", "café, red"}),
        ("__colour__", {"red", "café"}),
        ("__nature/tree__", {"red oak", "red elm", "café oak", "café elm"}),
        ("__tree__", {"red oak", "red elm", "café oak", "café elm"}),
        ("{[a|b]|c}", {"[a|b]", "c"}),
        (
            r"\{a|b\} {word} <lora:my__odd__name:1> a__b__",
            {"{a|b} {word} <lora:my__odd__name:1> a__b__"},
        ),
    ],
)
def test_what_a_prompt_can_become(expand, text, expected):
    assert set(expand(text)) == expected


def test_each_seed_makes_its_own_choice_again(expand):
    batch = with_wildcards([Request(prompt="{3::a|b}", seed=5, count=400)])
    assert 270 < Counter(request.prompt for request in batch)["a"] < 330
    assert with_wildcards([Request(prompt="{3::a|b}", seed=12)]) == [batch[7]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__nothing__", "no wildcard __nothing__"),
        ("__../secret__", "no wildcard"),
        ("__loop__", "name itself"),
        ("__bomb__", "2,000 choices"),
        ("{" * 5000 + "}" * 5000, "20 deep"),
        ("{a|b", "never closed"),
    ],
    ids=lambda text: text[:12],
)
def test_refusals(expand, text, message):
    with pytest.raises(InputError, match=message):
        expand(text, 1)


@given(st.text("{}|[]$:_\\12a ", max_size=20))
def test_any_text_expands_or_is_refused(text):
    with suppress(InputError):
        (request,) = with_wildcards([Request(prompt=text, seed=0)])
        assert "{" in text or request.prompt == text.replace(r"\}", "}") or "\\\\" in text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_prompt_lists_as_editors_save_them(tmp_path, encoding, ending):
    lines = ["```text", "a\xa0cafe\u0301, (b:1.2) ", " ", '"雪"\u2028c', "```"]
    (tmp_path / "list").write_bytes(ending.join(lines).encode(encoding))
    assert read_prompts(tmp_path / "list") == ["a café, (b:1.2)", '"雪"\u2028c']


@pytest.mark.parametrize(
    ("data", "message"),
    [(b"caf\xe9", "UTF-8"), (b" \n", "empty"), (b"\n" + b"a" * 20_001, "Line 2")],
    ids=["code page", "empty", "long"],
)
def test_prompt_lists_that_cannot_be_used(tmp_path, data, message):
    (tmp_path / "list").write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_prompts(tmp_path / "list")
