import numpy as np
import pytest

from calotype import InputError, Lora, Request
from calotype.explore import Axis, Sheet, from_prompts, grid, one_by_one, variations


def test_a_grid_changes_only_its_options_and_shares_one_seed():
    axes = [Axis.parse("--clip-skip=1, 2"), Axis.parse("sampler=Euler a,DPM++ 2M Karras")]
    made = grid([Request(prompt="a")], axes)
    assert [(r.clip_skip, r.sampler, r.schedule) for r in made.requests] == [
        (1, "euler-a", None),
        (2, "euler-a", None),
        (1, "dpmpp-2m", "karras"),
        (2, "dpmpp-2m", "karras"),
    ]
    assert len({request.seed for request in made.requests} - {None}) == 1
    assert made.columns == ["clip skip: 1", "clip skip: 2"]


def test_lora_strengths_on_both_axes():
    request = Request(loras=["styles/Ink.safetensors", "other"])
    made = grid([request], [Axis.parse("lora:ink=0,0.5"), Axis("lora:new", [2])])
    assert made.requests[1].loras == (
        Lora("styles/Ink.safetensors", 0.5),
        Lora("other"),
        Lora("new", 2),
    )


def test_a_lora_keeps_a_text_strength_of_its_own():
    made = grid([Request(loras=[Lora("ink", 1, 0.25)])], [Axis("lora:ink", [0.5, 2])])
    assert [each.loras for each in made.requests] == [(Lora("ink", x, 0.25),) for x in (0.5, 2)]


def test_further_pictures_add_rows():
    made = grid(
        from_prompts(Request(seed=4, count=2), ["a", "b"]), [Axis.parse('negative="x, y",')]
    )
    assert made.rows == ["a\nseed: 4", "a\nseed: 5", "b\nseed: 4", "b\nseed: 5"]
    assert [request.negative for request in made.requests] == ["x, y", ""] * 4


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        (["cfg"], "not an option and values"),
        (["colour=1"], "cannot vary 'colour'"),
        (["control=a"], "cannot vary `controls`"),
        (["cfg=1,x"], "'x' is not a number"),
        (["steps=0"], "from 1 to 1000"),
        (["cfg=1", "cfg=2"], "two different"),
        (["seed=" + "1," * 100 + "1", "cfg=" + "1," * 99 + "1"], "10,100 pictures"),
    ],
)
def test_refusals(axes, message):
    with pytest.raises(InputError, match=message):
        grid([Request()], list(map(Axis.parse, axes)))


def test_a_sheet_shows_each_picture_in_its_place_under_a_label():
    sheet = Sheet(grid([Request()], [Axis("cfg", [1, 2]), Axis("steps", [3, 4])]))
    for index in range(4):
        sheet.add(index, np.full((128, 128, 3), (200, 0, index), np.uint8))
    pixels = sheet.pixels()
    corners = [np.argwhere((pixels == (200, 0, index)).all(-1)) for index in range(4)]
    assert [len(found) for found in corners] == [128 * 128] * 4
    (top, left), second, third, _ = (found[0] for found in corners)
    assert second[0] == top < third[0] and third[1] == left < second[1]
    assert pixels[:top, left:].min() < 50 and pixels[top:, :left].min() < 50


def test_variations_keep_the_seed_and_differ_in_their_own():
    varied = one_by_one([variations(Request(seed=3), "subtle")])
    assert {request.seed for request in varied} == {3}
    assert len({request.variation for request in varied}) == 4


def test_a_lora_strength_takes_the_place_of_its_tag():
    request = Request(prompt="a <lora:Ink:0.8> <lora:oil:1> <lora:wax:1>")
    (cell,) = grid([request], [Axis("lora:ink", [0]), Axis("lora:oil", [2])]).requests
    assert (cell.prompt.split(), cell.loras) == (
        ["a", "<lora:wax:1>"],
        (Lora("oil", 2), Lora("ink", 0)),
    )


def test_a_sampler_brings_its_schedule_and_variations_are_labelled():
    request = Request(schedule="beta", variation=(7, 0.5), count=2)
    made = grid([request], [Axis("sampler", ["DPM++ 2M Karras", "euler"])])
    assert [cell.schedule for cell in made.requests[:2]] == ["karras", "beta"]
    assert made.rows == ["variation: 7:0.5", "variation: 8:0.5"]


def test_a_random_seed_is_shared_by_its_cells():
    made = grid([Request()], [Axis("cfg", [1, 2]), Axis.parse("seed=-1")])
    assert [f"seed: {cell.seed}" for cell in made.requests] == made.rows * 2
    assert made.requests[0].seed is not None


@pytest.mark.parametrize("words", [("pâte", "päte"), ("горы", "море"), ("山", "海"), ("🐈", "🦊")])
def test_labels_in_any_script_are_told_apart(words):
    one, other = (Sheet(grid([Request()], [Axis("prompt", [word, "a"])])) for word in words)
    assert not np.array_equal(one.pixels(), other.pixels())
