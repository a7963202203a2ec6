"""Settings as other programs write them. The tables have the shapes found in real pictures."""

import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin

from calotype import Lora, Request, demo
from calotype.provenance import (
    Resource,
    comfyui,
    is_generation_text,
    read_settings,
    restore,
    restore_text,
)
from calotype.provenance.metadata import settings_in_text
from calotype.system.files import models_folder
from tests.images.test_metadata import JSON, assert_printable, node
from tests.jobs import files
from tests.support import models

PROMPT = "café by a 湖"
USUAL = {"prompt": PROMPT, "negative": "fog", "seed": 43, "steps": 12, "cfg": 4.5, "size": (96, 64)}
TEXT = (
    f"{PROMPT}\nNegative prompt: fog\n"
    "Steps: 12, Sampler: Euler a, Schedule type: Karras, CFG scale: 4.5, Seed: 43, Size: 96x64"
)
SIDES = {"width": 96, "height": 64}
COMMON = {"steps": 12, "seed": 43, **SIDES}
SWARMUI = {"prompt": PROMPT, "negativeprompt": "fog", "cfgscale": 4.5, **COMMON} | {
    "sampler": "euler_ancestral",
    "scheduler": "karras",
    "swarm_version": "0.9",
}
INVOKEAI = {"positive_prompt": PROMPT, "negative_prompt": "fog", "cfg_scale": 4.5, **COMMON} | {
    "scheduler": "euler_a_k",
    "seamless_x": False,
}
FOOOCUS = {"prompt": PROMPT, "negative_prompt": "fog", "guidance_scale": 4.5, "steps": 12} | {
    "seed": "43",
    "resolution": "(96, 64)",
    "sampler": "euler_ancestral",
    "scheduler": "karras",
    "version": "Fooocus v2.5.5",
}
NOVELAI = {"prompt": PROMPT, "uc": "fog", "scale": 4.5, **COMMON} | {
    "sampler": "k_euler_ancestral",
    "noise_schedule": "karras",
}


def sampler(**changes):
    links = {"model": "base", "positive": "yes", "negative": "no", "latent_image": "blank"}
    inputs = {"seed": 43, "steps": 12, "cfg": 4.5, "denoise": 1}
    inputs |= {"sampler_name": "euler_ancestral", "scheduler": "karras"}
    return node("KSampler", **{key: [to, 0] for key, to in links.items()} | inputs | changes)


def graph(**changes):
    return {
        "base": node("CheckpointLoaderSimple", ckpt_name="meadow.safetensors"),
        "yes": node("CLIPTextEncode", text=PROMPT, clip=["base", 1]),
        "no": node("CLIPTextEncode", text="fog", clip=["base", 1]),
        "blank": node("EmptyLatentImage", **SIDES, batch_size=1),
        "sample": sampler(),
    } | changes


def as_text(value):
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("CALOTYPE_HOME", str(tmp_path / "home"))


@pytest.fixture
def png(tmp_path):
    """With UTF-8 in chunks that are meant for Latin-1, as many programs write it."""

    def png(**fields):
        info = PngImagePlugin.PngInfo()
        for key, value in fields.items():
            info.add(b"tEXt", f"{key}\0{as_text(value)}".encode())
        Image.new("RGB", (8, 8)).save(tmp_path / "a.png", pnginfo=info)
        return tmp_path / "a.png"

    return png


def with_comment(path, comment):
    exif = Image.Exif()
    exif.get_ifd(0x8769)[0x9286] = comment
    Image.new("RGB", (8, 8)).save(path, exif=exif.tobytes())
    return path


def assert_usual(path):
    request = restore(path).request
    assert {name: getattr(request, name) for name in USUAL} == USUAL
    assert (request.sampler, request.schedule) == ("euler-a", "karras")
    assert read_settings(path).lost == ()


PLACEHOLDERS = (
    "unknown\nNegative prompt: unknown\nSteps: 20, Sampler: euler_simple, CFG Scale: 8.0, Seed: 0"
)


@pytest.mark.parametrize(
    ("source", "fields"),
    [
        ("a1111", {"parameters": TEXT}),
        ("comfyui", {"parameters": PLACEHOLDERS, "prompt": graph()}),
        ("swarmui", {"parameters": {"sui_image_params": SWARMUI}}),
        ("invokeai", {"invokeai_metadata": INVOKEAI}),
        ("fooocus", {"parameters": FOOOCUS}),
        ("novelai", {"Comment": NOVELAI, "Source": "NovelAI Diffusion"}),
    ],
)
def test_each_programs_png(png, source, fields):
    assert_usual(png(**fields))
    assert read_settings(png(**fields)).source == source


@pytest.mark.parametrize("suffix", ["jpg", "webp", "png"])
@pytest.mark.parametrize(
    ("code", "encoding"),
    [(b"UNICODE\0", "utf-16-be"), (b"UNICODE\0", "utf-16-le"), (b"ASCII\0\0\0", "utf-8")],
)
def test_each_programs_exif_comment(tmp_path, suffix, code, encoding):
    swarmui, novelai = {"sui_image_params": SWARMUI}, {"Comment": json.dumps(NOVELAI)}
    for value in (TEXT, graph(), {"prompt": graph(), "workflow": {}}, swarmui, FOOOCUS, novelai):
        assert_usual(with_comment(tmp_path / f"a.{suffix}", code + as_text(value).encode(encoding)))


@pytest.mark.parametrize("encoding", ["utf-16-be", "utf-16-le"])
@pytest.mark.parametrize(
    "prompt", ["猫", "雪国の猫、一匹。" * 80, "кот 🐈 " * 50, "(((a:1.2))),,_" * 99]
)
def test_byte_order_whatever_the_prompt(tmp_path, encoding, prompt):
    comment = b"UNICODE\0" + TEXT.replace(PROMPT, prompt).encode(encoding)
    assert read_settings(with_comment(tmp_path / "a.jpg", comment)).prompt == prompt.strip()


def test_a_graph_in_a_comment_of_plain_text(tmp_path):
    assert_usual(with_comment(tmp_path / "a.jpg", json.dumps({"prompt": graph()})))


def test_placeholders_alone_are_not_taken_for_settings(png):
    restored = restore(png(parameters=PLACEHOLDERS))
    assert (restored.request.prompt, restored.request.steps) == ("", None)
    assert "placeholders" in restored.notice


FROM_TEXT = node("CLIPTextEncode", text=["text", 0], clip=["base", 1])
WORDS = node("PrimitiveStringMultiline", value="café by")


@pytest.mark.parametrize(
    "source",
    [
        node("DF_Text_Box", Text=PROMPT),
        node("StringConcatenate", string_a=["words", 0], string_b="a 湖", delimiter=" "),
        node("CR Text Concatenate", text1=["words", 0], text2="a 湖", separator=" "),
        node("StringReplace", string=["words", 0], find="by", replace="by a 湖"),
        node("ComfySwitchNode", switch=True, on_false=["words", 0], on_true=PROMPT),
        node("CR Text Input Switch", Input=2, text1=["words", 0], text2=PROMPT),
        node("ImpactWildcardProcessor", wildcard_text="__a__", populated_text=PROMPT, seed=1),
    ],
    ids=lambda each: each["class_type"],
)
def test_a_prompt_that_passes_through_other_nodes(png, source):
    assert_usual(png(prompt=graph(yes=FROM_TEXT, text=source, words=WORDS)))


def test_a_prompt_in_another_encoder(png):
    encoder = node("Power Prompt (rgthree)", prompt=PROMPT, opt_clip=["base", 1])
    assert_usual(png(prompt=graph(yes=encoder)))


def test_a_prompt_made_at_run_time_is_named_and_taken_from_a_savers_summary(png):
    nodes = graph(yes=FROM_TEXT, text=node("RandomLine", file="a.txt", line=3))
    assert "RandomLine" in restore(png(prompt=nodes)).notice
    assert read_settings(png(prompt=nodes, parameters=TEXT)).prompt == PROMPT


def test_text_that_doubles_at_each_node_stays_small():
    doubling = {
        str(n): node("StringConcatenate", string_a=[str(n + 1), 0], string_b=[str(n + 1), 0])
        for n in range(200)
    }
    for last in ("50", "200"):
        nodes = graph(yes=node("CLIPTextEncode", text=["0", 0])) | doubling | {last: WORDS}
        assert len(comfyui.read(nodes).prompt) < 10_000_000


CHALK = node("LoraLoader", lora_name="chalk", strength_model=0.7)


@pytest.mark.parametrize(
    "loader",
    [
        node("ComfySwitchNode", switch=["on", 0], on_false=["wax", 0], on_true=["chalk", 0]),
        node("ComfySwitchNode", switch=False, on_false=["chalk", 0], on_true=["wax", 0]),
        node("Any Switch (rgthree)", any_02=["wax", 0], any_01=["chalk", 0]),
        node(
            "Power Lora Loader (rgthree)",
            lora_1={"on": True, "lora": "chalk", "strength": 0.7},
            lora_2={"on": False, "lora": "wax", "strength": 1},
        ),
        node("Lora Loader Stack (rgthree)", lora_01="chalk", strength_01=0.7, lora_02="None"),
        node(
            "CR LoRA Stack",
            **{"switch_1": "Off", "lora_name_1": "wax", "model_weight_1": 1},
            **{"switch_2": "On", "lora_name_2": "chalk", "model_weight_2": 0.7},
        ),
        node("LoRA Stacker", lora_count=1, lora_name_1="chalk", lora_wt_1=0.7, lora_name_2="wax"),
        node("LoraTagLoader", text="<lora:chalk:0.7>"),
        node("Lora Loader (LoraManager)", loras=[{"name": "chalk", "strength": 0.7, "active": 1}]),
    ],
    ids=lambda each: each["class_type"],
)
def test_only_the_loras_that_are_switched_on(loader):
    others = {"chalk": CHALK, "wax": node("LoraLoader", lora_name="wax")}
    others |= {
        "on": node("PrimitiveBoolean", value=True),
        "save": node("SaveImage", a=["sample", 0]),
    }
    found = comfyui.read(graph(loader=loader, sample=sampler(model=["loader", 0]), **others))
    assert (found.loras, found.lost) == ((Resource("chalk", strength=0.7),), ())


def test_a_second_pass_in_a_graph_and_the_nodes_that_are_lost():
    found = comfyui.read(
        graph(
            decode=node("VAEDecode", samples=["sample", 0]),
            upscaler=node("UpscaleModelLoader", model_name="4x.pth"),
            large=node("ImageUpscaleWithModel", upscale_model=["upscaler", 0], image=["decode", 0]),
            fitted=node("ImageScale", width=144, height=96, image=["large", 0]),
            encode=node("VAEEncode", pixels=["fitted", 0]),
            second=sampler(latent_image=["encode", 0], steps=6, denoise=0.3),
            grain=node("FilmGrain", image=["second", 0]),
        )
    )
    assert (found.steps, found.size, found.strength) == (12, (96, 64), None)
    assert (found.hires, found.hires_strength, found.hires_steps) == (1.5, 0.3, 6)
    assert (found.upscaler, found.lost) == (Resource("4x.pth"), ("the nodes FilmGrain",))


@pytest.mark.parametrize(
    "fields",
    [
        {"parameters": {"sui_image_params": SWARMUI | {"loras": ["a"], "loraweights": ["0.7"]}}},
        {"invokeai_metadata": INVOKEAI | {"loras": [{"model": {"name": "a"}, "weight": 0.7}]}},
        {"parameters": FOOOCUS | {"loras": [["a", 0.7, ""]], "lora_combined_1": "a : 0.7"}},
        {"parameters": FOOOCUS | {"lora_combined_1": "a : 0.7"}},
    ],
)
def test_the_loras_of_a_table(png, fields):
    assert read_settings(png(**fields)).loras == (Resource("a", strength=0.7),)


def test_civitais_resources_are_found_by_number_or_by_a_guess_that_says_so(png):
    folder = models_folder()
    model = files.copy(models.checkpoint("sd1"), folder / "meadow_v1.safetensors")
    lora = files.write_lora(folder / "renamed.safetensors")
    lora.with_suffix(".civitai.info").write_text('{"id": 22}')
    listed = [
        {"type": "checkpoint", "modelName": "Meadow", "modelVersionName": "v1"},
        {"type": "lora", "weight": 0.7, "modelVersionId": 22, "modelName": "chalk"},
    ]
    more = f", Civitai resources: {json.dumps(listed)}, Civitai metadata: {{}}"
    restored = restore(png(parameters=TEXT + more))
    assert (restored.request.model, restored.request.loras) == (str(model), (Lora(lora, 0.7),))
    assert restored.notices == (
        f"The model 'Meadow v1' is taken to be {model}, whose name is like it.",
    )


def test_what_has_an_option_is_carried_over_and_the_rest_is_in_one_notice(png):
    more = (
        ", Variation seed: 7, Variation seed strength: 0.2, Tiling: True, ENSD: 31337, "
        "Denoising strength: 0.4, Hires resize: 192x128, Hires upscaler: Lanczos, "
        "ADetailer model: face_yolov8n.pt, ADetailer denoising strength: 0.3, "
        'ControlNet 0: "Module: canny, Weight: 1", TI hashes: "mossy: 0123456789ab", Version: v1'
    )
    restored = restore(png(parameters=f"<lora:gone:1>{TEXT}{more}"))
    assert restored.request == Request(
        **USUAL,
        **{"sampler": "euler-a", "schedule": "karras", "rng": "cuda", "variation": (7, 0.2)},
        **{
            "hires": 2,
            "hires_strength": 0.4,
            "upscaler": "lanczos",
            "like": "a1111",
            "seed_delta": 31337,
        },
        **{"seamless": True, "fix_faces": True, "face_strength": 0.3},
    )
    for name in ("gone", "mossy", "ControlNet 0", "face_yolov8n"):
        assert name in restored.notice
    assert "Version" not in restored.notice


def test_a1111s_name_of_an_upscaler_gives_the_file_that_it_downloads(png):
    more = ", Denoising strength: 0.4, Hires upscale: 2, Hires upscaler: DAT x4"
    assert read_settings(png(parameters=TEXT + more)).upscaler.name == "DAT_x4"


def test_the_machines_options_and_a_model_that_the_picture_lacks_stay():
    onto = Request(model=demo.model_path(), vae_tiling="on", text_on_cpu=True, hires=2, count=3)
    text = TEXT.replace(PROMPT, "a <lora:sepia:0.5><lora:neon:0.1:0.9>\n# <lora:neon:1>")
    request = restore_text(text, onto).request
    assert replace(request, model=None, loras=()) == Request(
        **USUAL | {"prompt": "a \n# <lora:neon:1>", "like": "a1111"},
        **{"sampler": "euler-a", "schedule": "karras", "rng": "cuda"},
        **{"vae_tiling": "on", "text_on_cpu": True, "count": 3},
    )
    sepia, neon = (next(p for p in demo.lora_paths() if p.stem == n) for n in ("sepia", "neon"))
    assert (request.model, request.loras) == (onto.model, (Lora(sepia, 0.5), Lora(neon, 0.9, 0.1)))


@pytest.mark.parametrize(
    "pasted",
    [
        TEXT.replace("\n", "\r\n") + "\r\n",
        TEXT.replace("\n", " "),
        TEXT.replace("\n", "\n\n  "),
        TEXT.replace(", Seed", ",\nSeed").replace(": ", ":\xa0"),
        TEXT.replace("Size: 96x64", "width: 96, height: 64, nsfw: false, baseModel: SDXL"),
        TEXT.replace("Steps: 12, Sampler: Euler a", "Sampler: Euler a, Steps: 12"),
    ],
)
def test_pasted_text_however_it_was_copied(pasted):
    assert is_generation_text(pasted)
    assert restore_text(pasted) == restore_text(TEXT)


@pytest.mark.parametrize("pasted", ["a cat", "a diagram. Steps: 1, 2 and 3", '{"prompt": "cat"}'])
def test_an_ordinary_prompt_is_not_generation_text(pasted):
    assert not is_generation_text(pasted)
    assert restore_text(pasted) is None


KEYS = [*SWARMUI, *INVOKEAI, *FOOOCUS, "loras", "loraweights", "model", "vae", "refinerupscale"]
KEYS += ["refinercontrolpercentage", "refinerupscalemethod", "variationseedstrength", "clip_skip"]


@settings(max_examples=60)
@given(st.dictionaries(st.sampled_from(KEYS), JSON, max_size=8))
def test_a_table_with_values_of_any_type(values):
    pasted = json.dumps(values | {"prompt": "a", "positive_prompt": "a", "steps": 1})
    assert_printable(settings_in_text(pasted))
    restore_text(pasted).notice.encode()
