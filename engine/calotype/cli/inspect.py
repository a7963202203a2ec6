"""Say what a model, a LoRA or a picture holds. Only headers are read."""

import math
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from calotype import images, library, provenance
from calotype.adapters.lora import embedding_family, open_lora
from calotype.cli.terminal import show_fields, show_json
from calotype.errors import InputError
from calotype.formats import open_tensors
from calotype.formats.tensors import Parameter, pieces
from calotype.library.lookup import spare_parts
from calotype.models import FAMILIES, MissingPart, identify, open_model
from calotype.models.loading.identity import Identity
from calotype.request import OPTIONS
from calotype.request.sampler_names import sampling_named, schedule_name
from calotype.system.files import expanded
from calotype.system.units import memory_size

Facts = dict[str, Any]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a file, a folder or a name in the library")
    parser.add_argument("--against", metavar="MODEL", help="how well a LoRA fits this model")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: Namespace) -> int:
    path = expanded(args.file)
    identity = None if _is_picture(path) else identify(library.resolve(args.file))
    if args.against and not (identity and identity.kind == "lora"):
        raise InputError(f"--against is for LoRAs, and {args.file} is not one. Leave it out.")
    if identity is None:
        facts = _picture(path)
    elif identity.kind == "lora":
        facts = _lora(identity.path, args.against)
    elif identity.kind == "embedding":
        facts = {"kind": "embedding", "family": embedding_family(open_tensors(identity.path))}
    else:
        facts = _model(identity)
    if identity and (sidecar := library.read_sidecar(identity.path)) != library.Sidecar():
        facts["sidecar"] = asdict(sidecar)
        if lineage := sidecar.lineage(facts["family"]):
            facts["made_for"] = lineage
    if args.json:
        show_json(facts)
    else:
        facts |= {name: value for name, value in facts.pop("sidecar", {}).items() if value}
        show_fields({_title(name): _readable(name, value) for name, value in facts.items()})
    return 0


def _is_picture(path: Path) -> bool:
    if path.suffix.lower() in images.SUFFIXES:
        return True
    try:
        return provenance.read_settings(path) is not None
    except InputError:
        return False


def _picture(path: Path) -> Facts:
    settings = provenance.read_settings(path)
    facts = asdict(settings or provenance.Settings())
    del facts["request"]
    if settings is None:
        return {"kind": "image", "family": None, **dict.fromkeys(facts), "note": "no settings"}
    record = settings.request or {}
    family, named = str(record.get("family")), sampling_named(settings.sampler or "")
    schedule = settings.schedule or (named and named.schedule)
    recorded = {
        name: record[name]
        for name, option in OPTIONS.items()
        if name not in facts and record.get(name) not in (None, [], option.default)
    }
    match record:
        case {"controls": [_, *_] as controls, "files": {"controls": [*files]}}:
            recorded["controls"] = list(map(_with_file, controls, files))
    return {"kind": "image", "family": family if family in FAMILIES else None, **facts} | {
        "sampler": named.sampler if named else settings.sampler,
        "schedule": schedule and (schedule_name(schedule) or schedule),
        "options": {**settings.options, **recorded},
    }


def _with_file(control: object, file: object) -> object:
    if isinstance(control, dict) and isinstance(file, dict):
        return {"file": file.get("name"), **control}
    return control


def _lora(path: Path, against: str | None) -> Facts:
    base = None
    if against:
        base = identify(library.resolve_model(against))
        if "denoiser" not in base.parts:
            raise InputError(f"--against {against} is not a checkpoint or a denoiser. Give one.")
    return {"kind": "lora", **asdict(open_lora(path).report(base))}


def _model(identity: Identity) -> Facts:
    facts: Facts = {"kind": identity.kind, "family": identity.family, "variant": identity.variant}
    parts = identity.parts
    if identity.tool:
        return facts | {"parts": [_weights(identity.kind, identity.tool.tensors.values(), None)]}
    if "denoiser" in parts:
        try:
            model = open_model(identity.path, candidates=spare_parts(identity.path))
        except MissingPart as error:
            facts["missing"] = [need.description for need in error.needs]
        else:
            parts = model.parts
            facts["prediction"] = model.prediction
            facts["zero_terminal_snr"] = model.zero_terminal_snr
            facts["defaults"] = asdict(model.defaults)
            facts["notices"] = model.notices
    facts["parts"] = [
        _weights(role, part.tensors.values(), None if part.path == identity.path else part.path)
        for role, part in parts.items()
    ]
    return facts


def _weights(role: str, tensors: Iterable[Parameter], file: Path | None) -> Facts:
    stored = [piece for tensor in tensors for piece in pieces(tensor)]
    shares: dict[str, int] = {}
    for tensor in stored:
        shares[tensor.encoding.name] = shares.get(tensor.encoding.name, 0) + tensor.nbytes
    return {
        "role": role,
        "file": file and str(file),
        "parameters": sum(math.prod(tensor.shape) for tensor in stored),
        "bytes": sum(shares.values()),
        "encodings": sorted(shares, key=lambda name: -shares[name]),
    }


def _title(name: str) -> str:
    known = {
        "cfg": "CFG",
        "rng": "RNG",
        "vae": "VAE",
        "loras": "LoRAs",
        "version_id": "Civitai version",
        "lost": "Not carried over",
    }
    return known.get(name, name.replace("_", " ").capitalize().replace("snr", "SNR"))


def _readable(name: str, value: Any) -> object:
    match value:
        case bool():
            return "yes" if value else None
        case (int(width), int(height)) if name == "size":
            return f"{width}x{height}"
        case list() | tuple():
            return [_readable(name, item) for item in value]
        case {"role": role, "file": file, "parameters": count, "bytes": size}:
            weights = f"{count / 1e6:,.1f}M weights in {' + '.join(value['encodings'])}"
            return f"{role}: {weights}, {memory_size(size)}" + (f", from {file}" if file else "")
        case {"name": title, "hash": digest, "strength": strength}:
            at = "" if strength is None else f" at {strength:g}"
            return title + at + f" [{digest}]" * bool(digest)
        case dict():
            return _pairs(value)
    return value


def _pairs(values: dict[str, Any]) -> str:
    """As in "styles Ink + Dusk, regions (prompt night)"."""

    def item(value: object) -> str:
        return str(value.get("name") or f"({_pairs(value)})" if isinstance(value, dict) else value)

    def words(value: object) -> str:
        if isinstance(value, list) and any(isinstance(each, dict) for each in value):
            return " + ".join(map(item, value))
        return str(value)

    return ", ".join(f"{key} {words(each)}" for key, each in values.items() if each is not None)
