import pytest
from hypothesis import given
from hypothesis import strategies as st

from calotype.errors import InputError
from calotype.prompts import LoraTag, prompt_at_steps, read_prompt
from calotype.prompts.edits import MAX_EDITS, edits_in
from calotype.prompts.tags import ignored_markup
from calotype.request.items import MAX_PROMPT_CHARACTERS


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("[a:b:0.5]", "a a b b"),
        ("[a:b:1]", "a b b b"),
        ("x[b:3]", "x x x xb"),
        ("x[a::0.25]", "xa x x x"),
        ("x[:b:1.0]", "x x x x"),
        ("[a|b|c]", "a b c a"),
        ("x[a|]", "xa x xa x"),
        ("[[a|b]:[c:d:3]:2]", "a b c d"),
        ("[(a:1.2):[b]:.5]", "(a:1.2) (a:1.2) [b] [b]"),
        ("[embedding:a:2]x", "x x embedding:ax embedding:ax"),
    ],
)
def test_editing_and_alternation(prompt, expected):
    assert prompt_at_steps(prompt, 4) == expected.split()


@pytest.mark.parametrize("prompt", ["[a]", "[a:b]", r"\[a|b\]", "[a:b:c:1]", "[a|b", "[(a|b)]"])
def test_other_brackets_stay(prompt):
    assert prompt_at_steps(prompt, 2) == [prompt] * 2


def test_a_second_pass_counts_on():
    texts = prompt_at_steps("[a:b:0.5][c:d:1.5][e:f:21]", 4, steps_before=20)
    assert texts == ["bce", "bcf", "bdf", "bdf"]


def test_the_most_edits():
    nested = "[a|" * MAX_EDITS + "b" + "]" * MAX_EDITS
    assert prompt_at_steps(nested, 2) == ["a", "b"]
    with pytest.raises(InputError, match="edits"):
        prompt_at_steps(f"[a|{nested}]", 2)


@pytest.mark.parametrize(
    ("prompt", "text", "ignored"),
    [
        ("cat\n# dog <lora:x:1>\n// fox\nsun", "cat\n\n\nsun", []),
        ("cat /* dog\nfox */sun", "cat sun", []),
        ("cat, #dog\nsun", "cat, \nsun", ["#dog"]),
        (r'#1 C# in #ff8800, "a #tag" \#b', '#1 C# in #ff8800, "a #tag" #b', []),
        ("cat <hypernet:snow:0.6> <3 <b>", "cat  <3 <b>", ["hypernet"]),
        ("<embed:moss> <ti:fern:1.2>", "embedding:moss (embedding:fern:1.2)", []),
        ("cat <lora:a:1:lbw=ALL>", "cat", []),
        ("cat <lora:a:1:1:lbw=MIDD:stop=9>", "cat", ["MIDD", "stop"]),
    ],
)
def test_comments_and_tags(prompt, text, ignored):
    read = read_prompt(prompt)
    assert read.text == text
    assert all(word in said for word, said in zip(ignored, read.ignored, strict=True))
    assert all(tag.name == "a" and tag.strength == 1 for tag in read.loras)


def test_a_tag_typed_with_full_width_colons():
    assert read_prompt("<lora\uff1a墨\uff1a0.5>").loras == (LoraTag("墨", 0.5),)


def test_what_stays_plain_words_is_named():
    text = "a AND {b|c} [d|e] __f__ <lora:g:1"
    common = ["'<lora:g:1'", "'{b|c}'", "'__f__'"]
    assert ignored_markup(text, takes_markup=True) == [*common, "'AND'"]
    assert ignored_markup(text, takes_markup=False) == [*common, "'[d|e]'"]


@pytest.mark.parametrize("unit", ["/*", "/* ", "<aa:", "{|", "__a", " #", '"', "[:", "\t"])
def test_the_longest_prompt(unit):
    prompt = (unit * MAX_PROMPT_CHARACTERS)[:MAX_PROMPT_CHARACTERS]
    text = read_prompt(prompt).text
    assert len(ignored_markup(text, takes_markup=False)) <= 1


@given(st.lists(st.sampled_from([*"[]()|:\\a", ":1]", ":0.5]"])).map("".join))
def test_edits_only_leave_text_out(prompt):
    for text in prompt_at_steps(prompt, 3):
        letters = iter(prompt)
        assert all(letter in letters for letter in text)
        assert (text == prompt) == (not edits_in(prompt))


@pytest.mark.parametrize("name", ["C:\\loras\\ink", "d:/loras/ink"])
def test_a_drive_is_part_of_a_tags_name(name):
    (tag,) = read_prompt(f"cat <lora:{name}:0.5>").loras
    assert (tag.name, tag.strength) == (name, 0.5)
