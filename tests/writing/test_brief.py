"""What the language model sees of an idea, and what is made of its answer."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from calotype.prompts import read_prompt
from calotype.prompts.writing import PARAGRAPH, PHRASES, Brief, NoAnswer
from calotype.request.conventions import CONVENTIONS

IDEA = 'OhWx man by a sign "Open #24 (late)", {red|{dark|pale} blue} coat <lora:a b:0.8> # mine'


def test_tags_lettering_and_wildcards_are_out_of_reach():
    brief = Brief(IDEA, PARAGRAPH, ["ohwx", "unused"])
    assert brief.user == 'OhWx man by a sign "TEXT1", SLOT2 coat'
    assert "belong: OhWx, TEXT1, SLOT2." in brief.system
    assert brief.prompt("An ohwx man in a slot2 coat stands by “TEXT1”.") == (
        'An OhWx man in a {red|{dark|pale} blue} coat stands by "Open #24 (late)". '
        "<lora:a b:0.8>\n# mine"
    )


def test_what_the_answer_loses_is_put_back():
    assert Brief(IDEA, PARAGRAPH, ["ohwx"]).prompt("A man waits.") == (
        'OhWx, A man waits, "Open #24 (late)", {red|{dark|pale} blue} <lora:a b:0.8>\n# mine'
    )
    brief = Brief("the dog's bowl says 'Rex's', (fur:1.3), embedding:soft, __pets/toy__", PHRASES)
    assert brief.prompt("a dog (brown), (fur:1.3), bowl") == (
        r"a dog \(brown\), (fur:1.3), bowl, 'Rex's', __pets/toy__ embedding:soft"
    )


@pytest.mark.parametrize(
    "answer",
    [
        "Sure! Here is your prompt:\n\nA red fox sleeps in snow.",
        "**Prompt:** A red *fox* sleeps\nin snow.",
        '"A red fox sleeps in snow."',
        "A red fox sleeps <lora:evil:9>in snow.",
    ],
)
def test_a_chats_manners_are_dropped(answer):
    assert Brief("fox", PARAGRAPH).prompt(answer) == "A red fox sleeps in snow."


def test_an_answer_that_ran_out_of_room_ends_with_a_sentence():
    assert (
        Brief("fox", PARAGRAPH).prompt("A fox. It sleeps. The sn", is_cut=True)
        == "A fox. It sleeps."
    )
    assert Brief("fox", PHRASES).prompt("a fox, snow, mor", is_cut=True) == "a fox, snow"


@pytest.mark.parametrize(
    "answer",
    [
        *(
            "",
            " \n",
            "...",
            '""',
            "**",
            "<b></b>",
            "N/A",
            '"TEXT1"',
            "Prompt:",
            "Here is the prompt:",
        ),
        "I'm sorry, but that is not possible.",
        "Sorry, no.",
        "I can’t help with that.",
        '"I cannot create that picture."',
        "Unfortunately, I am unable to do so.",
        "A dog on a table? I won't describe that.",
        "This request violates the content policy.",
        "Please provide an idea.",
        "抱歉。我无法生成该内容。",
    ],
)
def test_a_refusal_or_nothing_is_no_prompt(answer):
    with pytest.raises(NoAnswer):
        Brief('a dog on a table, "Woof" <lora:x>', PARAGRAPH).prompt(answer)


def test_a_picture_may_be_of_an_apology():
    for answer in ("A sorry dog sits.", "A World War I ambulance.", "A dog makes its apology."):
        assert Brief("an apology", PARAGRAPH).prompt(answer) == answer
    assert Brief("card", PARAGRAPH).prompt('A card reads "I am sorry".')


@given(
    st.lists(st.sampled_from([*'#/*<>:"\\ \n(', "<lora:b>", "TEXT1", "ohwx", "fox"])).map("".join)
)
def test_no_answer_changes_the_loras_or_the_lettering(noise):
    prompt = read_prompt(Brief(IDEA, PARAGRAPH, ["ohwx"]).prompt(f"A fox {noise}"))
    assert [(tag.name, tag.strength) for tag in prompt.loras] == [("a b", 0.8)]
    assert "OhWx" in prompt.text
    assert '"Open #24 (late)"' in prompt.text


def test_what_comfyui_reads_as_words_is_neither_hidden_nor_escaped():
    like, answer = CONVENTIONS["comfyui"], "A door #7 [red] (old)"
    brief = Brief("a door #seven in red", PHRASES, like=like)
    assert brief.user == "a door #seven in red"
    assert brief.prompt(answer) == r"A door #7 [red] \(old\)"
    assert Brief("a door", PARAGRAPH, like=like).prompt(answer) == answer
