import pytest

from calotype import Engine, ImageEvent, InputError, Request, Style, library, read_settings
from calotype.explore import (
    Axis,
    from_prompts,
    grid,
    import_styles,
    list_styles,
    save_styles,
    styled,
    with_wildcards,
)
from calotype.images import load_image
from calotype.library.styles import find_style, read_styles
from calotype.prompts import read_prompt
from calotype.system.files import data_folder
from tests.cli.running import refusal, result

QUICK = ("--steps", 1, "--size", "32x32", "--device", "cpu", "--seed", 1)
DUSK = Style("Dusk", '{prompt}, at "dusk"; café', "noon, sun")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("CALOTYPE_HOME", str(tmp_path / "home"))


def test_templates_are_joined_as_in_a1111():
    styles = [Style("a", "ink {prompt} {prompt}", "blur"), Style("b", "old", "({prompt})")]
    assert styled(Request(prompt="cat", negative="dog", styles=styles)) == (
        "ink cat cat, old",
        "(dog, blur)",
    )
    assert styled(Request(styles=[Style("b", "old")])) == ("old", "")
    with pytest.raises(InputError, match="over 20,000"):
        styled(Request(prompt="a", styles=["{prompt}" * 2000] * 16))


@pytest.mark.parametrize("prompt", ["cat # mine", "// mine\ncat", "cat\n# mine"])
def test_a_comment_takes_no_word_of_the_style(prompt):
    text = styled(Request(prompt=prompt, styles=["ink {prompt} old"]))[0]
    assert read_prompt(text).text.split() == ["ink", "cat", "old"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        'name,prompt,negative_prompt\r\nDusk,"{prompt}, at ""dusk""; café","noon, sun"\r\n-,,',
        'sep=;\n\nNegative prompt;Name;Prompt;\nnoon, sun;Dusk;"{prompt}, at ""dusk""; café";\n;;;',
        'name\ttext\tnegative\n# a\tb\nDusk\t{prompt}, at "dusk"; café\tnoon, sun\n'
        "name\ttext\tnegative",
    ],
)
def test_styles_csv_as_it_is_saved(tmp_path, text, encoding):
    (tmp_path / "s.csv").write_bytes(text.encode(encoding))
    listed = read_styles(tmp_path / "s.csv")
    assert (listed.styles, listed.problems) == ([DUSK], [])


def test_what_cannot_be_read_is_named(tmp_path):
    (file := tmp_path / "s.csv").write_text("name,prompt,negative_prompt\na,b,c,d\ne,f\ne,g")
    listed = read_styles(file)
    assert listed.styles == [Style("e", "g")]
    assert "Line 2" in listed.problems[0] and "twice" in listed.problems[1]
    for text, cause in (("a,b,c", "should begin"), ('name,prompt\na,"b\nc,d', "quotes in line 2")):
        file.write_text(text)
        with pytest.raises(InputError, match=cause):
            read_styles(file)


def test_importing_replaces_nothing(tmp_path):
    save_styles([DUSK])
    (file := tmp_path / "s.csv").write_text("name,prompt\ndusk,other")
    assert import_styles(file).styles == [Style("dusk (2)", "other")]
    assert import_styles(file).styles == []
    assert find_style("DUSK") == DUSK


def test_the_users_own_come_before_a1111s_and_ours(tmp_path):
    (tmp_path / "webui" / "models").mkdir(parents=True)
    (tmp_path / "webui" / "styles.csv").write_text("name,prompt\nInk,theirs\nDusk,theirs")
    library.add_folder(tmp_path / "webui" / "models")
    save_styles([DUSK])
    known = {style.name: style for style in list_styles()}
    assert (known["Dusk"], known["Ink"].prompt) == (DUSK, "theirs")
    assert "{prompt}" in known["Watercolour"].prompt


def test_a_file_from_a_newer_release_is_not_overwritten():
    save_styles([DUSK])
    (data_folder() / "styles.json").write_text('{"version": 99}')
    assert "newer Calotype" in refusal("styles", "--save", "a", "b")
    assert (data_folder() / "styles.json").read_text() == '{"version": 99}'


def test_lists_grids_and_wildcards():
    base = Request(styles=[Style("s", "{prompt} ${x} {b|b} <lora:neon:1>")], seed=1)
    requests = from_prompts(base, ["${x=!{a|a}} cat"], "sks,")
    cells = grid(requests, [Axis.parse("style=none,clay"), Axis("lora:neon", [0.5])])
    plain, clay = (styled(each)[0] for each in with_wildcards(cells.requests))
    assert plain.split() == ["sks,", "cat", "a", "b"] and clay.startswith(f"{plain}, modelled")
    assert cells.columns == ["style: none", "style: clay"]


def test_a_picture_is_made_again_after_its_style_has_changed(tmp_path):
    def made(*flags):
        (file,) = result("generate", *flags, *QUICK, "-o", f"{tmp_path}/out/")["files"]
        return file, load_image(file).pixels.tobytes()

    result("styles", "--save", "Late", "{prompt} at night", "--negative", "snow")
    file, pixels = made("hills", "--style", "late", "--cfg", 2)
    assert pixels == made("hills at night", "--negative", "snow", "--cfg", 2)[1]
    assert (read_settings(file).prompt, read_settings(file).negative) == ("hills at night", "snow")
    result("styles", "--save", "Late", "{prompt} at noon")
    assert made("--from", file)[1] == pixels != made("--from", file, "--style", "late")[1]
    assert read_settings(made("dunes", "--from", file)[0]).prompt == "dunes at night"
    assert read_settings(made("--from", file, "--style", "none")[0]).prompt == "hills"
    assert "Did you mean 'Late'" in refusal("generate", "a", "--style", "latte")


def test_the_engine_takes_a_name_and_records_no_folder():
    save_styles([Style("Glow", "<lora:/home/someone/neon:1>")])
    request = Request(prompt="hills", styles=["glow"], steps=1, size=(32, 32), device="cpu")
    with Engine() as engine:
        (event,) = (each for each in engine.generate(request) if isinstance(each, ImageEvent))
    assert event.request.styles == (find_style("glow"),)
    assert "<lora:neon:1>" in event.metadata["parameters"] and "someone" not in str(event.metadata)
    assert Request.from_dict(event.request.to_dict()) == event.request
