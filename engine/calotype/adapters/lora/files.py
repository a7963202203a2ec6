"""A LoRA file, known by its header, and the trigger words that its metadata gives."""

import json
import re
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from calotype.adapters.lora.layers import LoraLayer, read_layers
from calotype.adapters.lora.matching import Base, LoraReport, Match, match_layers
from calotype.adapters.lora.origin import Origin, origin_of
from calotype.formats import TensorFile, limits, open_tensors
from calotype.formats.files import read_json, reporting_file_errors
from calotype.formats.shards import display_name
from calotype.models import FAMILIES
from calotype.system.tasks import check_cancelled

_PEFT_WEIGHTS = "adapter_model.safetensors"
_OTHER_KINDS = {
    "an OFT or BOFT adapter": r"\.oft_",
    "a GLoRA adapter": r"\.a1\.weight$",
    "an IA3 adapter": r"\.(on_input|ia3_l)\b",
    "a ControlNet in LoRA form": r"\n(lora_controlnet$|input_hint_block\.)",
    "an AnimateDiff motion LoRA": r"motion_modules\.",
}
_CONTROL_INPUT = 128  # FLUX.1's 64 channels, and as many for the control picture
MAX_WORDS = 12
MAX_WORD_LENGTH = 120
MAX_TABLE_CHARACTERS = 4 * 2**20
_STATED = (
    "modelspec.trigger_phrase",
    "ss_trigger_words",
    "trigger_words",
    "trigger_word",
    "instance_prompt",
)
_PER_FOLDER = 3


def open_lora(source: str | Path | TensorFile) -> "LoraFile":
    """A safetensors or GGUF file, or a folder saved by PEFT."""
    check_cancelled()
    if isinstance(source, TensorFile):
        return LoraFile(source)
    return LoraFile(open_tensors(next(Path(source).glob(_PEFT_WEIGHTS), source)))


class LoraFile:
    def __init__(self, file: TensorFile) -> None:
        self.path = file.path
        self.name = display_name(file.path)
        self._file = file
        self._config = _peft_config(file)
        sources = frozenset(tensor.source.identity for tensor in file.tensors.values())
        self.identity: Hashable = sources, json.dumps(self._config)

    @cached_property
    def layers(self) -> list[LoraLayer]:
        with reporting_file_errors(self.path):
            return read_layers(self._file.tensors, self._config, self.identity)

    def report(self, against: Base | None = None) -> LoraReport:
        """A LoRA that cannot be used is reported with its `refusal`, which is not raised."""
        return self.match(against)[1] if against else self._report(None, Match())

    def match(self, base: Base) -> tuple[Match, LoraReport]:
        check_cancelled()
        match = match_layers(self.layers, base)
        check_cancelled()
        return match, self._report(base, match)

    @cached_property
    def _origin(self) -> Origin | None:
        return origin_of(self.layers, self._file.metadata)

    def _report(self, base: Base | None, match: Match) -> LoraReport:
        adapters = [adapter for layer in self.layers for adapter in layer.adapters]
        kinds = Counter(adapter.kind for adapter in adapters)
        ranks = Counter(adapter.rank for adapter in adapters if adapter.rank)
        refusal = self._unsupported() or (self._unsuited(base, match) if base else None)
        origin = self._origin
        if base and not origin and not refusal:
            origin = Origin(base.family, _title(base))
        unmatched = (self.layers if refusal else match.unmatched) if base else []
        return LoraReport(
            name=self.name,
            family=origin.family if origin else None,
            made_for=origin.title if origin else None,
            kinds=tuple(kind for kind, _ in kinds.most_common()),
            rank=ranks.most_common(1)[0][0] if ranks else None,
            layers=len(self.layers),
            layers_matched=len(self.layers) - len(unmatched) if base else None,
            unmatched=tuple(layer.name for layer in unmatched),
            trigger_words=trigger_words(self._file.metadata),
            refusal=refusal and f"{self.path} {refusal}",
        )

    def _unsupported(self) -> str | None:
        """Why no model can take it."""
        names = "\n".join(["", *self._file.tensors])
        for kind, pattern in _OTHER_KINDS.items():
            if re.search(pattern, names, re.MULTILINE):
                return f"is {kind}, which Calotype does not apply. Choose another LoRA."
        if not any(layer.adapters for layer in self.layers):
            return "is not a LoRA: it holds no complete adapter layer. Choose another file."
        if self._origin and not self._origin.family:
            return (
                f"is a LoRA for {self._origin.title}, which Calotype does not run. Choose another."
            )
        if self._origin == Origin.of("flux1") and any(
            layer.flat_name in ("img_in", "x_embedder")
            and adapter.delta.shape[1:] == (_CONTROL_INPUT,)
            for layer in self.layers
            for adapter in layer.adapters
        ):
            return (
                "is a FLUX.1 control LoRA (Canny or Depth). It needs a control picture, "
                "which Calotype does not take. Choose another LoRA."
            )
        return None

    def _unsuited(self, base: Base, match: Match) -> str | None:
        """Why this model cannot take it."""
        origin = self._origin
        advice = "Use it with the model that it was made for, or choose another LoRA."
        if origin and origin.family != base.family:
            return f"is a LoRA for {origin.title}, and this model is {_title(base)}. {advice}"
        made_for = f"another size of {origin.title}" if origin else "another model"
        if origin and origin.title != _title(base):
            made_for = origin.title
        if match.misfit:
            return f"is a LoRA for {made_for}: {match.misfit}. {advice}"
        for_denoiser = any(layer.adapters and layer.scope == "denoiser" for layer in self.layers)
        if not match.edits or (for_denoiser and "denoiser" not in match.edits):
            example = f"layer {match.unmatched[-1].name!r:.120}"
            return f"does not fit this {_title(base)} model, which has no {example}. {advice}"
        return None


def _title(base: Base) -> str:
    return Origin.of(base.family).title if base.family in FAMILIES else "not a denoiser"


def _peft_config(file: TensorFile) -> Mapping[str, Any]:
    """Alpha is not among PEFT's tensors: it is in the header, or in a file beside them."""
    if text := file.metadata.get("lora_adapter_metadata"):
        with reporting_file_errors(file.path):
            return limits.json_object(str(text).encode(errors="replace"), "its LoRA configuration")
    beside = file.path.with_name("adapter_config.json")
    return read_json(beside) if file.path.name == _PEFT_WEIGHTS and beside.exists() else {}


def trigger_words(metadata: Mapping[str, Any]) -> tuple[str, ...]:
    """Those that the author stated, or else the tags on nearly every training picture."""
    stated = next((str(metadata[key]) for key in _STATED if metadata.get(key)), "")
    words = stated.split(",", MAX_WORDS)[:MAX_WORDS] if stated else _common_tags(metadata)
    tidy = (" ".join(word.split()) for word in words if len(word) <= MAX_WORD_LENGTH)
    return tuple(dict.fromkeys(word for word in tidy if word and word.isprintable()))[:MAX_WORDS]


def _common_tags(metadata: Mapping[str, Any]) -> Iterator[str]:
    folders = _tables(metadata.get("ss_dataset_dirs"))
    for folder, tags in _tables(metadata.get("ss_tag_frequency")).items():
        counts = {tag: count for tag, count in tags.items() if isinstance(count, int)}
        pictures = folders.get(folder, {}).get("img_count")
        if not isinstance(pictures, int):
            pictures = max(counts.values(), default=0)
        common = [tag for tag, count in counts.items() if count * 10 >= pictures * 8]
        if pictures > 1 or len(counts) <= _PER_FOLDER:  # else they are captions, each used once
            yield from sorted(common, key=lambda tag: -counts[tag])[:_PER_FOLDER]


def _tables(text: object) -> dict[str, dict[str, Any]]:
    if not isinstance(text, str) or len(text) > MAX_TABLE_CHARACTERS:
        return {}
    try:
        tables = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    items = tables.items() if isinstance(tables, dict) else ()
    return {name: table for name, table in items if isinstance(table, dict)}
