"""A model file or diffusers folder as sections, each one network with its configuration."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from calotype.errors import InputError
from calotype.formats import TensorFile, open_tensors
from calotype.formats.files import read_json
from calotype.formats.limits import Unusable
from calotype.formats.shards import model_files, shards_of
from calotype.formats.tensors import StoredTensor

#: Metadata key of a single file whose networks are not of the published sizes. It holds JSON:
#: {"version": 1, slot: what a diffusers folder has in that network's config file, ...}.
CONFIG_KEY = "calotype.config"
CONFIG_VERSION = 1
_SLOT_PREFIXES = {
    "denoiser": r"model\.diffusion_model|diffusion_model",
    "vae": r"first_stage_model|vae",
    "text_encoder": r"(cond_stage_model|conditioner\.embedders\.0)\.(transformer|model)"
    r"|text_encoders\.(clip_[lh]|llm|(qwen|mistral)\w+)(\.transformer)?",
    "text_encoder_2": r"(cond_stage_model|conditioner\.embedders)\.1\.(transformer|model)"
    r"|text_encoders\.clip_g(\.transformer)?",
    "text_encoder_3": r"text_encoders\.t5\w*(\.transformer)?",
}
_PREFIX = re.compile("|".join(rf"(?P<{s}>(?:{p})\.)" for s, p in _SLOT_PREFIXES.items()))
_DENOISER_FOLDERS = ("unet", "transformer")
_SLOT_FOLDERS = dict.fromkeys(_DENOISER_FOLDERS, "denoiser") | {
    slot: slot for slot in _SLOT_PREFIXES if slot != "denoiser"
}
_DIFFUSERS_STEMS = ("diffusion_pytorch_model", "model", "pytorch_model")
_PIPELINE_FILES = ("model_index.json", "modular_model_index.json")
_SCHEDULER_FILE = "scheduler/scheduler_config.json"
_TOKENIZER_FILES = (
    "tokenizer.json",
    "vocab.json",
    "merges.txt",
    "tokenizer_config.json",
    "special_tokens_map.json",
)
#: Rows of a name for people and the beginnings of tensor names that must all occur.
Signatures = tuple[tuple[str, tuple[str, ...]], ...]


class ConfigFile(dict[str, Any]):
    """A configuration that knows its file, so that a wrong value is blamed on that."""

    def __init__(self, path: Path, values: Mapping[str, Any]) -> None:
        super().__init__(values)
        self.path = path


@dataclass(frozen=True)
class Section:
    path: Path  # the file that holds it, or the index of its shards
    slot: str  # "denoiser", "vae", "text_encoder", "text_encoder_2", ...; "" without a prefix
    tensors: Mapping[str, StoredTensor]  # prefix removed
    metadata: Mapping[str, Any] = field(default_factory=dict)  # the whole file's
    markers: frozenset[str] = frozenset()  # the file's names without a prefix, such as "v_pred"
    config: Mapping[str, Any] = field(default_factory=dict)  # as in diffusers' config.json
    scheduler: Mapping[str, Any] = field(default_factory=dict)  # and its scheduler_config.json
    prefix: str = ""  # what was removed from the tensors' names

    def has(self, prefix: str) -> bool:
        return f"\n{prefix}" in self._names

    @cached_property
    def _names(self) -> str:
        return "\n" + "\n".join(self.tensors)

    @property
    def pipeline(self) -> Mapping[str, Any]:
        """What a denoiser's diffusers folder says of the whole model."""
        pipeline = self.config.get("pipeline")
        return pipeline if isinstance(pipeline, Mapping) else {}


def read_sections(path: Path) -> list[Section]:
    if path.name in _PIPELINE_FILES:
        path = path.parent
    if not path.is_dir():
        return split_file(open_tensors(path))
    if not any((path / name).is_dir() for name in _DENOISER_FOLDERS):
        return split_file(open_tensors(_weights_in(path)))
    sections = []
    for name, slot in _SLOT_FOLDERS.items():
        # A network left out of the download is looked for, or named, by the loader.
        if (path / name).is_dir() and (slot == "denoiser" or model_files(path / name)):
            file = open_tensors(_weights_in(path / name))
            sections.append(_in_folder(Section(file.path, slot, file.tensors, file.metadata)))
    return sections


def split_file(file: TensorFile) -> list[Section]:
    slots: dict[str, dict[str, StoredTensor]] = defaultdict(dict)
    prefixes = {"": ""}
    for name, tensor in file.tensors.items():
        if match := _PREFIX.match(name):
            prefixes[str(match.lastgroup)] = match[0]
            slots[str(match.lastgroup)][name[match.end() :]] = tensor
        else:
            slots[""][name] = tensor
    configs = _embedded_configs(file)
    scheduler = configs.pop("scheduler", {})
    if len(configs) == 1:
        configs[""] = next(iter(configs.values()))
    markers = frozenset(slots.get("", ()))
    sections = [
        Section(
            file.path,
            slot,
            tensors,
            file.metadata,
            markers,
            configs.get(slot, {}),
            scheduler,
            prefixes[slot],
        )
        for slot, tensors in slots.items()
    ]
    if len(sections) == 1 and not configs and has_diffusers_name(file.path):
        return [_in_folder(sections[0])]
    return sections


def has_diffusers_name(file: Path) -> bool:
    """diffusers gives every network one of two file names."""
    return re.split(r"[.-]", file.name)[0] in _DIFFUSERS_STEMS


def sibling(section: Section, folder_name: str) -> Section | None:
    """Another network of the diffusers folder that a section lies in."""
    folder = section.path.absolute().parent.with_name(folder_name)
    if not has_diffusers_name(section.path) or not folder.is_dir():
        return None
    return split_file(open_tensors(_weights_in(folder)))[0]


def tokenizer_folder(weights: Path) -> Path | None:
    folder = weights.parent
    if not folder.name.startswith("text_encoder"):
        return None
    return folder.with_name(folder.name.replace("text_encoder", "tokenizer"))


def files_read(weights: Path) -> list[Path]:
    """All that may say something about the network in this file, whether it exists or not."""
    files, folder = [weights, weights.with_suffix(".yaml")], weights.absolute().parent
    with suppress(OSError, Unusable):  # opening it again says what has happened to it
        files += shards_of(weights)
    if has_diffusers_name(weights):
        files.append(folder / "config.json")
    if folder.name in _DENOISER_FOLDERS:
        files += [folder.parent / name for name in (*_PIPELINE_FILES, _SCHEDULER_FILE)]
    if tokenizer := tokenizer_folder(weights):
        files += [tokenizer / name for name in _TOKENIZER_FILES]
    return files


def _in_folder(section: Section) -> Section:
    """With the configuration files that diffusers saves around a network."""
    folder = section.path.absolute().parent
    config = read_config(folder / "config.json")
    if folder.name not in _DENOISER_FOLDERS:
        return replace(section, config=config)
    classic, modular = (read_config(folder.parent / name) for name in _PIPELINE_FILES)
    config["pipeline"] = classic or modular
    scheduler = read_config(folder.parent / _SCHEDULER_FILE)
    return replace(section, config=config, scheduler=scheduler)


def read_config(path: Path) -> ConfigFile:
    """A JSON object, or an empty one if there is no such file."""
    return ConfigFile(path, read_json(path) if path.is_file() else {})


def _embedded_configs(file: TensorFile) -> dict[str, dict[str, Any]]:
    if CONFIG_KEY not in file.metadata:
        return {}
    try:
        configs = dict(json.loads(file.metadata[CONFIG_KEY]))
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(
            f"The {CONFIG_KEY} entry of {file.path} is not a JSON object. Download the file again."
        ) from error
    if configs.get("version") != CONFIG_VERSION:
        raise InputError(f"{file.path} was written for a newer Calotype. Update Calotype.")
    return {slot: config for slot, config in configs.items() if isinstance(config, dict)}


def _weights_in(folder: Path) -> Path:
    """The weights of one diffusers network. The fp16 variant halves the memory, so it is first."""
    variants = (".fp16", "", ".bf16")
    for suffix, stem, variant in product((".safetensors", ".bin"), _DIFFUSERS_STEMS, variants):
        for name in (f"{stem}{variant}{suffix}", f"{stem}{suffix}.index{variant}.json"):
            if (folder / name).is_file():
                return folder / name
    files = model_files(folder)
    if len(files) > 1 and not all("-of-" in file.name for file in files):
        raise InputError(f"{folder} holds several model files. Name the one to use.")
    if not files:
        raise InputError(f"{folder} holds no model. Name a model file or a diffusers folder.")
    return files[0]


class Unsupported(InputError):
    """A file holds a network that Calotype knows by name but does not run."""

    def __init__(self, path: Path, name: str, advice: str = "") -> None:
        advice = advice or "Choose a model of another family."
        super().__init__(f"{path} is {name}, which Calotype does not run. {advice}", file=path)
        self.name = name


def refuse_matching(section: Section, signatures: Signatures, advice: str = "") -> None:
    for name, prefixes in signatures:
        if all(map(section.has, prefixes)):
            raise Unsupported(section.path, name, advice)
