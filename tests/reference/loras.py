"""What PEFT and LyCORIS make of seeded adapters, on two layers and on whole tiny models.

python -m tests.reference.loras [--check]
"""

import json
import lzma
import warnings

import diffusers
import numpy as np
import peft
import torch
import transformers
from lycoris.modules import FullModule, LoConModule, LohaModule, LokrModule, NormModule

from calotype.system.files import asset
from tests.lora import cases
from tests.reference import flow, stable_diffusion
from tests.reference._options import only_checking, quieten
from tests.support import flow_cases, flow_models, models, sd_cases
from tests.support.pictures import psnr

RANK, ALPHA = 5, 3
LAYERS = (torch.nn.Linear, torch.nn.Conv2d)
NORMS = (torch.nn.LayerNorm, torch.nn.GroupNorm)
LYCORIS = {"locon": LoConModule, "loha": LohaModule, "lokr": LokrModule, "full": FullModule}
KOHYA_PREFIXES = {
    "unet": "lora_unet",
    "transformer": "lycoris",
    "text_encoder": "lora_te1",
    "text_encoder_2": "lora_te2",
}


def layout_of(state, prefix):
    return {
        f"{prefix}.{name}": float(values) if name == "alpha" else list(values.shape)
        for name, values in state.items()
    }


def seeded_state(layout, prefix):
    tensors = cases.seeded(layout).items()
    return {name[len(prefix) + 1 :]: torch.tensor(values).float() for name, values in tensors}


def add_peft(network, name, kind):
    targets = [path for path, layer in network.named_modules() if isinstance(layer, LAYERS)]
    common = {"r": RANK, "target_modules": targets, **kind.options}
    if kind.algorithm == "lora":
        config = peft.LoraConfig(lora_alpha=ALPHA, **common)
    else:
        config = {"loha": peft.LoHaConfig, "lokr": peft.LoKrConfig}[kind.algorithm]
        config = config(alpha=ALPHA, **common)
    peft.inject_adapter_in_model(config, network)
    state = peft.get_peft_model_state_dict(network, save_embedding_layers=False)
    layout = layout_of(state, name)
    loaded = peft.set_peft_model_state_dict(network, seeded_state(layout, name))
    assert not loaded.unexpected_keys
    wanted = ("r", "alpha", "lora_alpha", "alpha_pattern", "use_rslora")
    return layout, {f"{name}.{key}": getattr(config, key) for key in wanted if hasattr(config, key)}


def add_lycoris(network, name, kind):
    layout, options = {}, dict(kind.options)
    rank = options.pop("rank", RANK)
    for path, layer in list(network.named_modules()):
        prefix = f"{KOHYA_PREFIXES[name]}_{path.replace('.', '_')}"
        if isinstance(layer, LAYERS):
            adapter = LYCORIS[kind.algorithm](prefix, layer, kind.strength, rank, ALPHA, **options)
        elif isinstance(layer, NORMS) and kind.algorithm == "full":
            adapter = NormModule(prefix, layer, kind.strength)
        else:
            continue
        own = layout_of(adapter.state_dict(), prefix)
        adapter.load_state_dict(seeded_state(own, prefix))
        adapter.eval().apply_to()
        layout |= own
    return layout, {}


def adapt(networks, kind):
    """Attaches seeded adapters to every layer, and describes their file."""
    layout, config = {}, {}
    for name, network in networks.items():
        tensors, settings = (add_peft if kind.library == "peft" else add_lycoris)(
            network, name, kind
        )
        layout |= tensors
        config |= settings
    header = {"lora_adapter_metadata": json.dumps(config)} if config else {}
    return np.array(json.dumps({"layout": layout, "header": header}, sort_keys=True).encode())


def single_layers():
    x = torch.from_numpy(cases.pixels())
    for name, kind in cases.KINDS.items():
        for encoding in ("F16", "Q4_K"):
            layers = {"conv": torch.nn.Conv2d(256, 48, 3, 1, 1), "linear": torch.nn.Linear(256, 48)}
            network = torch.nn.ModuleDict(layers)
            stored = cases.layers(encoding).items()
            network.load_state_dict({key: torch.tensor(values.array()) for key, values in stored})
            yield f"{name}/file", adapt({"unet": network}, kind)
            convolved = network.conv(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
            yield f"{name}/{encoding}", torch.stack([convolved, network.linear(x)]).numpy()


def load_pipeline(case, vocabularies):
    if case.family in models.FAMILIES:
        job, clips = sd_cases.Case(case.family), (vocabularies["clip"], vocabularies["open_clip"])
        pipe = stable_diffusion.pipeline(job, models.folder(case.family), clips)
        return pipe, {"guidance_scale": 1}
    job = flow_cases.Case(case.family, {"wide": True} if case.quantised else {})
    pipe = flow.pipeline(job, vocabularies)
    if case.quantised:
        decoded = {k: v.array() for k, v in cases.quantised_denoiser(case.family).items()}
        renamed = flow_models.renamed(flow_models.DIFFUSERS[case.family], decoded)
        pipe.transformer.load_state_dict(stable_diffusion.as_torch(renamed))
    return pipe, flow.arguments(job)


def generate(pipe, arguments):
    pipe.set_progress_bar_config(disable=True)
    images = pipe(
        prompt=cases.PROMPT,
        width=cases.SIDE,
        height=cases.SIDE,
        num_inference_steps=cases.STEPS,
        generator=torch.Generator().manual_seed(cases.SEED),
        output_type="np",
        **arguments,
    ).images
    return stable_diffusion.as_bytes(images[0])


def whole_models():
    t5 = json.loads(lzma.decompress(asset("tokenizers", "t5.json.xz").read_bytes()))
    pieces = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *map(tuple, t5["pieces"][3:])]
    vocabularies = {
        "clip": stable_diffusion.tokenizer(),
        "open_clip": stable_diffusion.tokenizer(pad="!"),
        "t5": transformers.T5Tokenizer(pieces, extra_ids=0),
        "qwen3": flow.qwen_tokenizer(),
    }
    for name, case in cases.PICTURES.items():
        pipe, arguments = load_pipeline(case, vocabularies)
        plain = generate(pipe, arguments)
        networks = {key: pipe.components[key] for key in KOHYA_PREFIXES if key in pipe.components}
        yield f"{name}/file", adapt(networks, cases.KINDS[case.kind])
        adapted = generate(pipe, arguments)
        assert psnr(plain, adapted) < 30, f"{name} hardly changes the picture"
        yield name, adapted


def main():
    check = only_checking(__doc__)
    warnings.filterwarnings("ignore", module="peft")
    quieten(diffusers, transformers)
    with torch.no_grad():
        outputs = dict([*single_layers(), *whole_models()])
    if not check:
        np.savez_compressed(cases.REFERENCE, **outputs)
        return
    assert set(outputs) == set(cases.reference())
    for name, values in outputs.items():
        stored = cases.reference()[name]
        if values.dtype == np.uint8:
            assert psnr(values, stored) > 55, name
        elif values.dtype == np.float32:
            np.testing.assert_allclose(values, stored, atol=1e-3, err_msg=name)
        else:
            assert values == stored, name


if __name__ == "__main__":
    main()
