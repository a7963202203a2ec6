"""Tokens a second from Qwen3-4B in Q4_K_M with random weights, beside llama.cpp's Vulkan build.

    python -m benchmarks.writing FOLDER [--peer-python PYTHON]

Both read the same file and 256 tokens, and then sample 256 more; the best of five answers counts.
llama.cpp comes from the wheel `cyllama-vulkan`, which needs Python 3.12 or newer.
"""

import argparse
import sys
import time
from contextlib import closing
from pathlib import Path

from benchmarks.files import heading, row
from benchmarks.peers import run
from calotype.benchmark.part_shapes import qwen3_shapes
from calotype.benchmark.subjects import random_tensors
from calotype.formats.writers import write_gguf
from calotype.jobs.tokens import answer, chat_stages
from calotype.models import identify
from calotype.models.text.language_model import Chat, LanguageModel
from calotype.models.text.qwen3_parts import LLAMA_CPP, PLAIN
from calotype.models.text.token_sampler import TokenSampler
from calotype.runtime import Runtime

READ, WRITTEN, ROUNDS = 256, 256, 5
_SIZES = {"width": 2560, "hidden": 9728, "layers": 36}
_PEER = """
import sys, time
from cyllama.llama import llama_cpp as cy
path, read, written, rounds = sys.argv[1], *map(int, sys.argv[2:])
cy.ggml_backend_load_all()
wanted = cy.LlamaModelParams()
wanted.n_gpu_layers = 99
model = cy.LlamaModel(path, wanted)
wanted = cy.LlamaContextParams()
wanted.n_ctx = wanted.n_batch = read + written
context = cy.LlamaContext(model, wanted)
sampler = cy.LlamaSampler(cy.LlamaSamplerChainParams())
sampler.add_top_k(64), sampler.add_top_p(0.95, 1), sampler.add_min_p(0.05, 1)
sampler.add_temp(0.7), sampler.add_dist(0)
for _ in range(rounds):
    context.kv_cache_clear()
    context.decode(cy.llama_batch_get_one(list(range(read))))
    token, started = sampler.sample(context, -1), time.perf_counter()
    for position in range(read, read + written):
        context.decode(cy.llama_batch_get_one([token], position))
        token = sampler.sample(context, -1)
    print("RATE", written / (time.perf_counter() - started), flush=True)
"""


def write_model(path: Path, sizes: dict[str, int] = _SIZES) -> Path:
    """As in llama.cpp's Q4_K_M, the head and half of two kinds of matrix are Q6_K."""
    layers, tensors = sizes["layers"], {}
    for name, shape in qwen3_shapes(**sizes).items():
        stem, words = name.removesuffix(".weight"), name.split(".")
        number = int(words[2]) if words[1] == "layers" else 0
        is_finer = not layers // 8 <= number < 7 * layers // 8 or (number - layers // 8) % 3 == 2
        is_finer &= any(kind in name for kind in ("embed_tokens", "v_proj", "down_proj"))
        (theirs,) = LLAMA_CPP[stem.replace(f".{number}.", ".#.")]
        (tensor,) = random_tensors(name, {name: shape}, "Q6_K" if is_finer else "Q4_K").values()
        tensors[f"{theirs.replace('#', str(number))}.weight"] = tensor
    stated = {
        "block_count": layers,
        "context_length": 40960,
        "embedding_length": sizes["width"],
        "feed_forward_length": sizes["hidden"],
        "vocab_size": 151_936,
        "attention.head_count": 32,
        "attention.head_count_kv": 8,
        "attention.key_length": 128,
        "attention.value_length": 128,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.freq_base": 1e6,
    }
    metadata = {"general.architecture": "qwen3", "tokenizer.ggml.model": "none"}
    return write_gguf(path, tensors, metadata | {f"qwen3.{k}": v for k, v in stated.items()})


def rates(runtime: Runtime, model: LanguageModel, rounds: int = ROUNDS) -> list[float]:
    chat = Chat(model, (tuple(range(READ)),), (), WRITTEN + 1)
    runtime.begin(runtime.plan(chat_stages(chat)))
    cache, found = chat.read(runtime.run), []
    for seed in range(rounds):
        tokens = answer(runtime, chat, cache, TokenSampler(), seed)
        next(tokens)
        started = time.perf_counter()
        found.append(len(list(tokens)) / (time.perf_counter() - started))
    return found


def peer_rates(python: str, path: Path) -> list[float]:
    lines = run([python, "-c", _PEER, path, READ, WRITTEN, ROUNDS]).splitlines()
    print(*(line for line in lines if "using device" in line or "offloaded" in line), sep="\n")
    return [float(line.split()[1]) for line in lines if line.startswith("RATE")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peer-python", default=sys.executable)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    path = args.folder / "qwen3-4b-q4_k_m.gguf"
    model = LanguageModel(identify(path if path.exists() else write_model(path)).parts[PLAIN])
    with closing(Runtime("gpu")) as runtime:
        found = {"Calotype": rates(runtime, model)}
    found["llama.cpp"] = peer_rates(args.peer_python, path)
    heading("Program", "Tokens a second", "Each answer")
    for name, each in found.items():
        row(name, round(max(each)), ", ".join(f"{rate:.0f}" for rate in each))


if __name__ == "__main__":
    main()
