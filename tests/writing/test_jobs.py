"""Written prompts through the engine, the command line and Python."""

import json
import shutil

import pytest
from PIL import Image

import calotype
from calotype import (
    Cancelled,
    Engine,
    ImageEvent,
    InputError,
    Notice,
    PromptEvent,
    Request,
    library,
)
from calotype.cli import main
from calotype.library.writers import NoWriter
from tests.conftest import only_portable
from tests.support.language_models import saying

LONG, OTHER, REFUSAL = "Snowy peaks glow at dawn", "Green hills under rain", "I cannot help you"
pytestmark = pytest.mark.filterwarnings("ignore:This is the built-in demo")
SMALL = {"size": (64, 64), "steps": 1, "device": "cpu"}


@pytest.fixture(autouse=True)
def empty_library(tmp_path, monkeypatch):
    monkeypatch.setenv("CALOTYPE_HOME", str(tmp_path / "home"))


def of(kind, events):
    return [event for event in events if isinstance(event, kind)]


def test_each_picture_gets_its_own_prompt_and_is_remade_from_it(tmp_path):
    writer = saying(LONG, OTHER)
    request = Request(
        prompt="hills <lora:neon:0.5>", write_prompt=True, writer=writer, seed=1, count=4, **SMALL
    )
    with Engine() as engine:
        forecast, events = engine.forecast(request), list(engine.generate(request))
        pictures = of(ImageEvent, events)
        assert [(each.index, each.seed) for each in pictures] == [(0, 1), (1, 2), (2, 3), (3, 4)]
        prompts = [each.request.prompt for each in pictures]
        assert set(prompts) == {f"{text} <lora:neon:0.5>" for text in (LONG, OTHER)}
        assert [each.fraction for each in of(calotype.StepEvent, events)] == [0.25, 0.5, 0.75, 1]
        assert [stage.name for stage in forecast.stages][:3] == ["read", "write", "text"]
        assert of(calotype.MemoryEvent, events)[-1].stage_peaks["write"] == forecast.stages[1].peak

        restored = calotype.restore(
            pictures[2].save(tmp_path / "a.png"), Request(device="cpu")
        ).request
        assert (restored.prompt, restored.idea) == (prompts[2], request.prompt)
        assert (restored.write_prompt, restored.writer) == (False, None)
        (again,) = of(ImageEvent, engine.generate(restored))
        assert (again.pixels == pictures[2].pixels).all()
    alone = calotype.write_prompt(request.prompt, part=writer, seed=3, device="cpu")
    assert alone == prompts[2]


@pytest.mark.parametrize(("answer", "said"), [(REFUSAL, "declined"), ("", "empty answer")])
def test_a_refusal_or_nothing_keeps_the_users_prompt(answer, said, capsys):
    writer = saying(answer)
    with pytest.warns(Notice, match=said):
        assert calotype.write_prompt("a dog ", part=writer, device="cpu") == "a dog "
    with Engine() as engine:
        request = Request(prompt="a dog", write_prompt=True, writer=writer, **SMALL)
        (picture,) = of(ImageEvent, engine.generate(request))
    assert (picture.request.prompt, picture.request.idea) == ("a dog", "")
    assert main(["prompt", "a dog", "--part", str(writer), "--device", "cpu", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["prompt"], result["written"]) == ("a dog", False)
    assert said in result["notices"][0]


def test_words_come_as_they_are_written_and_stop_stops_them():
    with Engine() as engine:
        events = engine.write_prompt(
            Request(prompt="hills", parts=[saying(LONG, OTHER)], device="cpu")
        )
        first = next(event for event in events if isinstance(event, PromptEvent))
        assert (first.state, first.tokens) == ("writing", 1)
        assert first.text in ("Snow", "Green")
        engine.stop()
        with pytest.raises(Cancelled):
            next(events)


def test_a_model_that_cannot_write_is_offered_an_encoder_and_then_borrows_it(tmp_path):
    with pytest.raises(NoWriter) as lacking:
        calotype.generate("hills", write_prompt=True, **SMALL)
    assert lacking.value.offer.name == "qwen3-4b"
    (folder := tmp_path / "encoders").mkdir()
    shutil.copy(saying(REFUSAL), folder / "qwen3-base.safetensors")
    shutil.copy(saying(LONG, OTHER), folder / "qwen3.safetensors")
    library.add_folder(folder)
    library.scan()
    with pytest.warns(Notice, match="qwen3 writes the prompt"):
        assert calotype.write_prompt("hills", model="demo", device="cpu") in (LONG, OTHER)
    with pytest.raises(InputError, match="Base release"):
        calotype.write_prompt("hills", part="qwen3-base", device="cpu")
    with pytest.raises(NoWriter) as lacking:
        calotype.write_prompt(image=Image.new("RGB", (64, 64)), device="cpu")
    assert lacking.value.offer.name == "qwen3-vl-4b qwen3-vl-4b-mmproj"


def test_a_picture_is_described(tmp_path, capsys):
    Image.new("RGBA", (90, 50), "red").save(picture := tmp_path / "red.png")
    command = ["prompt", "--image", str(picture), "--device", "cpu", "--part"]
    assert main([*command, str(saying(LONG, sees=True))]) == 0
    assert capsys.readouterr().out == f"{LONG}\n"
    assert main([*command, str(saying(REFUSAL))]) == 2
    assert "cannot see pictures" in capsys.readouterr().err


def test_the_idea_is_recorded_without_the_users_folders():
    idea = "hills <lora:/home/someone/neon.safetensors>"
    picture = calotype.generate("green hills", idea=idea, **SMALL)
    assert "hills <lora:neon.safetensors>" in picture.info["calotype"]
    assert "someone" not in str(picture.info)


def test_a_style_wraps_the_written_prompt():
    options = {"writer": saying(LONG, OTHER), "styles": ["a sketch of {prompt}"], "seed": 1}
    picture = calotype.generate("hills", write_prompt=True, **options, **SMALL)
    assert picture.info["parameters"].startswith((f"a sketch of {LONG}", f"a sketch of {OTHER}"))


@only_portable
def test_a_writer_that_does_not_fit_gets_advice_about_itself(path_options):
    request = Request(
        prompt="a fox",
        write_prompt=True,
        writer=saying("Snowy peaks glow at dawn"),
        memory=2**20,
        **path_options,
    )
    with Engine() as engine:
        assert "Choose a smaller language model" in engine.forecast_prompt(request).advice


def test_inspect_names_a_pictures_styles(tmp_path, capsys):
    file = str(tmp_path / "a.png")
    options = "--model demo --device cpu --size 32x32 --steps 1 --style Ink --style Clay"
    assert main(["generate", "hills", *options.split(), "-o", file]) == main(["inspect", file]) == 0
    assert "styles Ink + Clay" in capsys.readouterr().out
