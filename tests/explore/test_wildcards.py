from collections import Counter
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from calotype import InputError, Request
from calotype.explore import Axis, grid, read_prompts, with_wildcards

PACK = """\
version: 2
Land:
  cold: &cold [tundra, 'glacier']
  hot: dunes
  again: *cold
  1980: [disco]
typed:
  - no
  - 007
  - 16:9
  - café: noir   # a comment
  - {oak|elm}
  - [a|b]
  - |
    # how to use it
    two
    lines
weighted:
  - 0::never
  - {text: nor this, weight: 0}
  - content: always
    weight: 2.5
odd:
  - {text: a, weight: heavy}
"""


@pytest.fixture
def expand(tmp_path):
    folder = tmp_path / "wildcards"
    (folder / "nature").mkdir(parents=True)
    (folder / "Colour.txt").write_bytes("# mine\r\nred\r\n\r\n  café \r\n".encode("utf-16"))
    (folder / "nature" / "tree.txt").write_text("__colour__ {oak|elm}")
    (folder / "loop.txt").write_text("a __loop__")
    (folder / "bomb.txt").write_text("__ten__" * 100)
    (folder / "ten.txt").write_text("__colour__" * 100)
    (folder / "film.txt").write_text("grainy  # for {old} scenes\n// none\n0::never\nno. #1")
    (folder / "wear.txt").write_text("${hue?=grey}${hue} ${item:hat}")
    (folder / "pack.yaml").write_text(PACK, encoding="utf-8")
    (folder / "nature" / "more.json").write_text('{\n\t"rock": ["flint", 1.50]}')
    (folder / "broken.yml").write_text("a:\n\t- b")
    (tmp_path / "secret.txt").write_text("hidden")

    def prompts(text, count=60, **how):
        requests = with_wildcards([Request(prompt=text, seed=1, count=count)], [folder], **how)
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
            {"{a|b} word <lora:my__odd__name:1> a__b__"},
        ),
        ('{"a": "{b|c}", "d": {}}', {'{"a": "b", "d": {}}', '{"a": "c", "d": {}}'}),
        ("a {big |}cat, { x | y }.", {f"a {a}cat, {b}." for a in ("big ", "") for b in "xy"}),
        ("{.5::a|0.::b}", {"a"}),
        ("{-2$$a|b}", {"a", "b", "a, b", "b, a"}),
        ("{2-$$|$$a|b}", {"a|b", "b|a"}),
        ("{~a|b}{!c}", {"ac", "bc"}),
        ("${5|10} 9%{a|a}", {"$5 9%a", "$10 9%a"}),
        ("${hue=!{red|blue}} ${hue} ${hue}", {"red red", "blue blue"}),
        ("${n={1|2}}${n}${n}", {"11", "12", "21", "22"}),
        ("__wear__, __wear(hue=red, item={a|a})__", {"grey hat, red a"}),
        ("${hue=!__colour__}__wear(hue=${hue})__", {"red hat", "café hat"}),
        ("__wear__ ${hue:none}", {"grey hat none"}),
        ("%{a ... {b|b}$$c}", {"a c b"}),
        ("{\n# usual\n1::a\n|\n#off | x\n0::b\n} c # {d", {"a c"}),
        ('"a # b" #ff8800 http://c #tag', {'"a # b" #ff8800 http://c #tag'}),
        ("__film__ hills", {"grainy hills", "no. #1 hills"}),
        ("<lora:__colour__:{1|1}>", {"<lora:red:1>", "<lora:café:1>"}),
        ("__land/*__", {"tundra", "glacier", "dunes", "disco"}),
        ("__land/{hot|1980}__", {"dunes", "disco"}),
        ("${t=hot}__land/${t}__", {"dunes"}),
        ("__again__", {"tundra", "glacier"}),
        ("__typed__", {"no", "007", "16:9", "café: noir", "oak", "elm", "[a|b]", "two\nlines"}),
        ("__weighted__", {"always"}),
        ("__nature/rock__", {"flint", "1.50"}),
    ],
)
def test_what_a_prompt_can_become(expand, text, expected):
    assert set(expand(text)) == expected


def test_each_seed_makes_its_own_choice_again(expand):
    batch = with_wildcards([Request(prompt="{3::a|b}", seed=5, count=400)])
    assert 270 < Counter(request.prompt for request in batch)["a"] < 330
    assert with_wildcards([Request(prompt="{3::a|b}", seed=12)]) == [batch[7]]


def test_the_choices_of_the_first_release_stay(expand):
    text = "{a|b|c} {3::d|e} __tree__, {1-2$$f|g|h}, {2$$__colour__}"
    assert expand(text, 3) == [
        "c d red elm, f, red, café",
        "c d café oak, g, h, red, café",
        "b d red elm, f, red, café",
    ]


def test_choices_in_turn(expand):
    assert expand("{@a|b{1|2}} __@colour__", 4) == ["a red", "b1 café", "a red", "b2 café"]
    assert expand("{@1-2$$a|b}", 5) == ["a", "b", "a, b", "b, a", "a"]


def test_the_cells_of_a_grid_share_their_turn():
    cells = grid([Request(prompt="{@a|b}", count=2)], [Axis("steps", [1, 2])]).requests
    assert [each.prompt for each in with_wildcards(cells)] == ["a", "a", "b", "b"]


def test_every_combination(expand):
    assert expand("{a|b{1|2}} __land/hot__{|s}", 1, combinations=True) == [
        f"{a} dunes{b}" for a in ("a", "b1", "b2") for b in ("", "s")
    ]
    assert len(expand("{a|b} {~c|d}", 1, combinations=True)) == 2
    with pytest.raises(InputError, match="over 10,000"):
        expand("{0|1|2|3|4|5|6|7|8|9}" * 5, 1, combinations=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x: " + "[" * 100_000, "20 deep|nesting depth"),
        (
            "a0: &a0 [x]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(19)),
            "through aliases",
        ),
        ("x: &x [*x]", "Line 1 .* begins a text with"),
        ("x:\n- !big cat", "Line 2 .* begins a text with !"),
        ("x: ['__x__ __x__']", "name itself"),
    ],
    ids=["deep", "aliases", "circle", "tag", "itself"],
)
def test_yaml_that_cannot_be_used(expand, tmp_path, text, message):
    (tmp_path / "wildcards" / "x.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        expand("__x__", 1)
    assert expand("__land/hot__", 1) == ["dunes"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__nothing__", "no wildcard __nothing__"),
        ("__../secret__", "no wildcard"),
        ("__loop__", "name itself"),
        ("__bomb__", "2,000 choices"),
        ("{" * 5000 + "}" * 5000, "20 deep"),
        ("{a|b", "never closed"),
        ("__wear(hue=red__", "never closed"),
        ("{two$$a|b}", "Cannot read the count"),
        ("${hue}", "has no value"),
        ("${a=${a}}${a}", "name itself"),
        ("__land__", r"Write __land/\*__"),
        ("__a__", "Line 2 of .*broken.yml is not YAML"),
        ("__*__", "broken.yml is not YAML"),
        ("__odd__", "weight of 'a' must be a number"),
    ],
    ids=lambda text: text[:12],
)
def test_refusals(expand, text, message):
    with pytest.raises(InputError, match=message):
        expand(text, 1)


@given(st.text("{}|[]$:_\\12a %@!=-()", max_size=30))
def test_any_text_expands_or_is_refused(text):
    with suppress(InputError):
        (request,) = with_wildcards([Request(prompt=text, seed=0)])
        assert "{" in text or request.prompt == text.replace(r"\}", "}") or "\\\\" in text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_prompt_lists_as_editors_save_them(tmp_path, encoding, ending):
    lines = [
        "```text",
        "# a comment",
        "#heading",
        "a\xa0cafe\u0301, (b:1.2) ",
        " ",
        '"雪"\u2028c',
        "```",
    ]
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
