"""From a picture's settings back to a request: ours exactly, and others' as near as can be."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from calotype import library
from calotype.errors import InputError, Message, Remedy
from calotype.library.lookup import NOUNS
from calotype.library.tools import TOOL_KINDS
from calotype.prompts import LoraTag
from calotype.prompts.tags import without_lora_tags
from calotype.provenance import inputs, known_files
from calotype.provenance.metadata import read_settings, settings_in_text
from calotype.provenance.migration import migrated_picture, upgraded
from calotype.provenance.settings import Resource, Settings, steps_before_strength
from calotype.request import AS_REFERENCE, LANCZOS, OPTIONS, Request, rules
from calotype.request.conventions import CONVENTIONS, OWN
from calotype.request.options import Option
from calotype.request.picture_data import PictureFile
from calotype.request.request import MAX_LORAS, MAX_PARTS
from calotype.request.sampler_names import sampling_named, schedule_name
from calotype.sampling.trajectory import uses_card_noise
from calotype.system.files import expanded

_MOST_ANCESTORS = 64
_MOST_PICTURES = 10  # in one role; each may cost a search
_THREADS_OF_A_SMALL_CARD = 43_008  # an RTX 3060's: 28 multiprocessors of 1,536
_LATENT_VALUES_A_PIXEL = {
    **dict.fromkeys(("sd1", "sd2", "sdxl"), 1 / 16),
    **dict.fromkeys(("flux2-klein", "flux2-dev", "flux3-klein"), 1 / 2),
}
_PICTURE_NOUNS = {"image": "start picture", "mask": "mask", "references": "reference picture"}


@dataclass(frozen=True)
class Restored:
    request: Request
    notices: tuple[str, ...]  # what was left out, guessed or replaced
    #: Those of the notices that name an input picture which is gone, by its option.
    missing: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    #: The same for the model, parts, LoRAs, ControlNets and upscaler of Calotype's own picture.
    uninstalled: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def notice(self) -> Message:
        """All of them in one."""
        return Message(*[part for notice in self.notices for part in (" ", notice)][1:])

    def without_missing(self) -> "Restored":
        """For a job that has other inputs."""
        gone = {notice for notices in self.missing.values() for notice in notices}
        notices = tuple(each for each in self.notices if each not in gone)
        return replace(self, notices=notices, missing={})


def restore(path: str | Path, onto: Request | None = None) -> Restored:
    """Names in the picture are only looked up among files that the user has chosen before.

    `onto` gives the machine's options, and the model where the picture's own is not found.
    """
    return restore_picture(required_settings(path), onto, near=expanded(path).parent)


def restore_picture(
    settings: Settings, onto: Request | None, pictures: Mapping[str, Any] = {}, *, near: Path | None
) -> Restored:
    """As `restore_settings`, for someone who expects the same picture."""
    restored = restore_settings(settings, onto, pictures, near=near)
    if not settings.request or restored.request.upscale or settings.seed is not None:
        return restored
    painted = "No seed makes a picture from the canvas again, so its settings make a new one."
    return replace(restored, notices=(*restored.notices, painted))


def restore_text(pasted: str, onto: Request | None = None) -> Restored | None:
    """As `restore`, from the text that Civitai or another program shows. None for a prompt."""
    settings = settings_in_text(pasted)
    return restore_settings(settings, onto) if settings else None


def restore_original(path: Path) -> Restored | None:
    """The settings that painted the whole of a picture, before it was enlarged or inpainted.

    None if they are unknown. A patch's prompt is never taken for the picture's.
    """
    patch = None
    for _ in range(_MOST_ANCESTORS):
        if (settings := read_settings(path)) is None:
            break
        restored = restore_settings(settings, near=path.parent)
        record, image = settings.request or {}, restored.request.image
        if settings.files("mask") and not record.get("extend"):
            patch = patch or restored.without_missing()
        elif not record.get("upscale") or record.get("family"):
            return restored.without_missing()  # whoever redraws it has no use for its inputs
        elif image is None and settings.steps and not patch:
            # An enlarged picture repeats the main settings of its original.
            return restore_settings(replace(settings, request=None))
        if image is None:
            break
        path = Path(str(image))
    if patch is None:
        return None
    unknown = "Its prompt describes only the part that was repainted, so it is left out."
    request = replace(patch.request, prompt="", controls=())
    return replace(patch, request=request, notices=(*patch.notices, unknown))


def required_settings(path: str | Path) -> Settings:
    if settings := read_settings(path):
        return settings
    raise InputError(f"{path} holds no generation settings. It can still be a start picture.")


def is_generation_text(pasted: str) -> bool:
    """Whether `restore_text` takes it. No file is looked for."""
    return settings_in_text(pasted) is not None


def restore_settings(
    settings: Settings,
    onto: Request | None = None,
    pictures: Mapping[str, Any] = {},
    *,
    near: Path | None = None,
) -> Restored:
    """`pictures` take the place of its `image` and `mask`, so that what needs them is kept.

    `near` is the folder of the picture that holds the settings.
    """
    draft = _Draft(onto or Request(), pictures, near)
    try:
        record = upgraded(settings.request or {}, settings.size)
    except InputError:
        if settings.request:
            draft.notices.append("It is from a newer Calotype, so only its main settings are read.")
        draft.from_other_program(settings)
        restored = draft.finished()
        doubts = (
            *_noise_doubts(restored.request, settings, draft.family),
            *_flow_doubts(restored.request, settings, draft.family, draft.variant),
        )
        return replace(restored, notices=(*restored.notices, *doubts))
    draft.from_record(record | known_files.recall_prompts(record), settings)
    restored = draft.finished()
    request, notices = migrated_picture(restored.request, settings.request or {}, settings.size)
    return replace(restored, request=request, notices=(*restored.notices, *notices))


def _noise_doubts(request: Request, settings: Settings, family: str | None) -> Iterator[str]:
    """PyTorch draws other noise for the values that a card has no threads left for."""
    if request.size is None or request.conventions is OWN or settings.imitated_noise:
        return
    scales = [(request, 1.0), (request.second_pass(), request.hires or 0)]
    scale = max((scale for each, scale in scales if uses_card_noise(each)), default=0)
    per_pixel = _LATENT_VALUES_A_PIXEL.get(family or "sdxl", 1 / 4)
    values = round(request.size[0] * request.size[1] * scale**2 * per_pixel)
    if values > _THREADS_OF_A_SMALL_CARD:
        yield (
            "Its noise was drawn on a graphics card, and is the same here only if that was an "
            f"NVIDIA card with {values:,} threads or more."
        )


def _flow_doubts(
    request: Request, settings: Settings, family: str | None, variant: str
) -> Iterator[str]:
    """Nodes that were written for one kind of model, and act otherwise on another."""
    flows = request.conventions.flows
    table = flows.get(f"{family}-{variant}") or flows.get(str(family))
    if table is None or settings.source != "comfyui":
        return
    if request.cfg_rescale and request.cfg != 1:
        yield "ComfyUI's RescaleCFG takes another formula to a flow model, so the picture differs."
    if settings.shift_levels not in (None, table.length_when_shifted):
        yield (
            f"Its shift node has {settings.shift_levels:,} noise levels, and the one that is usual "
            f"for this model {table.length_when_shifted:,}, so details may differ."
        )


class _Draft:
    def __init__(self, onto: Request, pictures: Mapping[str, Any], near: Path | None) -> None:
        self.notices: list[str] = []
        self._missing: dict[str, tuple[str, ...]] = {}
        self._uninstalled: dict[str, tuple[str, ...]] = {}
        self._onto, self._near = onto, near
        self._values = dict(pictures)
        self._model: Path | None = None
        self.family: str | None = None
        self.variant = ""

    def finished(self) -> Restored:
        """Takes one setting at a time, so that an unusable one costs only itself."""
        request = rules.on_this_machine(Request(count=self._onto.count), self._onto)
        waiting = {name: value for name, value in self._values.items() if value is not None}
        while True:
            errors: dict[str, Message] = {}
            for name, value in waiting.items():
                try:
                    request = replace(request, **{name: value})
                except InputError as error:
                    errors[name] = error.message
            if len(errors) == len(waiting):
                break
            waiting = {name: waiting[name] for name in errors}  # they may have needed a later one
        # The start picture's absence has been told already.
        told = (error for error in errors.values() if error.remedy is not Remedy.GIVE_IMAGE)
        notices = (*self.notices, *(Message("Left out: ", error) for error in told))
        return Restored(request, tuple(dict.fromkeys(notices)), self._missing, self._uninstalled)

    def from_record(self, record: Mapping[str, Any], settings: Settings) -> None:
        resources = (settings.model, settings.vae, *settings.loras)
        digests = {resource.name: resource.hash for resource in resources if resource}
        files = record["files"] if isinstance(record.get("files"), dict) else {}

        def recorded(option: Option, member: str) -> Iterator[Any]:
            role, holding = option.role(member), option.file_kinds[member].holding
            entries = [each if isinstance(each, dict) else {} for each in _listed(files.get(role))]
            if holding == "picture":
                return iter([self._picture(e, option, member) for e in entries[:_MOST_PICTURES]])
            found = []
            for entry in entries:
                found.append(self._model_file(entry, holding, digests))
                if found[-1] is None:
                    earlier = self._uninstalled.get(option.name, ())
                    self._uninstalled[option.name] = (*earlier, self.notices[-1])
            return iter(found)

        if self._choose_model(next(recorded(OPTIONS["model"], ""), None)):
            del self._values["parts"]  # they are the record's
        for name, option in OPTIONS.items():
            if name not in self._values and option.of_picture:
                found = {member: recorded(option, member) for member in option.file_kinds}
                self._values[name] = _with_files(option, record.get(name), found)

    def from_other_program(self, settings: Settings) -> None:
        values = self._values
        for name in (each.name for each in fields(settings)):
            if name in OPTIONS and not OPTIONS[name].file_kinds:
                values[name] = getattr(settings, name)
        values |= settings.options
        values["seed"] = None if settings.seed == -1 else settings.seed
        like = CONVENTIONS.get(values.get("like", ""), OWN)
        if (settings.clip_skip or 0) < (1 if like.exact_clip_skip else 2):
            values["clip_skip"] = None  # as trained, which for SDXL is the next-to-last layer
        if "mask" not in values and values.pop("decode_all", False):
            self.notices.append("It was made with a mask, which it does not hold.")
        if "image" not in values and values.pop("strength") is not None:
            self.notices.append("It was made from a start picture, which it does not hold.")
        self._take_sampling(settings)

        if self._choose_model(self._find(settings.model, "model") if settings.model else None):
            parts = [*filter(None, [settings.vae]), *settings.parts][:MAX_PARTS]
            found = (self._find(part, "part") for part in parts)
            values["parts"] = list(dict.fromkeys(filter(None, found)))
        self._take_loras(settings)
        for embedding in settings.embeddings[:MAX_LORAS]:
            self._find(embedding, "embedding")  # the prompt names it, so this only tells
        self._take_second_pass(settings, counts_all=like.hires_steps == "all")
        if settings.lost:
            self.notices.append(f"Not carried over: {'; '.join(settings.lost)}.")

    def _choose_model(self, model: Path | None) -> bool:
        """Whether it is the picture's own."""
        own = {"model": model, "parts": ()}
        self._values |= own if model else {key: getattr(self._onto, key) for key in own}
        with suppress(InputError):  # the job says what is wrong with it
            if chosen := self._values["model"]:
                self._model = library.resolve_model(chosen)
                entry = library.examine(self._model)
                self.family, self.variant = entry.family, entry.variant
        return model is not None

    def _take_sampling(self, settings: Settings) -> None:
        named = sampling_named(settings.sampler or "")
        # A1111 names any schedule but the plain one.
        schedule = settings.schedule or (named and named.schedule) or "normal"
        self._values |= {"sampler": named and named.sampler, "schedule": schedule_name(schedule)}
        for name, given in (("sampler", settings.sampler), ("schedule", schedule)):
            if given and not self._values[name]:
                self.notices.append(
                    f"There is no {name} {given!r:.60}, so the model's own is used."
                )

    def _take_loras(self, settings: Settings) -> None:
        """Tags become rows, but for those that say more than a row can."""
        digests = {lora.name: lora.hash for lora in settings.loras}
        rows: list[tuple[Path, float, float | None]] = []
        tagged: dict[str, Path | None] = {}

        def take(tag: LoraTag) -> bool:
            if len(rows) >= MAX_LORAS or len(tagged) >= MAX_LORAS:
                return False
            tagged[tag.name] = path = self._find(
                Resource(tag.name, digests.get(tag.name, "")), "lora"
            )
            is_row = not tag.ignored
            if path and is_row:
                rows.append((path, tag.strength, tag.text_strength))
            return is_row or path is None

        try:
            if settings.source != "comfyui":  # whose reader knows which nodes take tags
                self._values["prompt"] = without_lora_tags(settings.prompt, take)
        except InputError as error:
            rows.clear()
            self.notices.append(error.message)
        listed = [lora for lora in settings.loras if lora.name not in tagged]
        for lora in listed[: MAX_LORAS + 1]:  # one too many is refused, and so told
            if lora.strength is not None:
                path = self._find(lora, "lora")
                if path and path not in tagged.values():
                    rows.append((path, lora.strength, lora.text_strength))
        self._values["loras"] = rows

    def _take_second_pass(self, settings: Settings, *, counts_all: bool) -> None:
        if settings.hires is None:
            return
        if not counts_all:
            steps = settings.hires_steps or settings.steps
            self._values["hires_steps"] = steps_before_strength(steps, settings.hires_strength)
        if upscaler := settings.upscaler:
            is_built_in = upscaler.name == LANCZOS
            self._values["upscaler"] = LANCZOS if is_built_in else self._find(upscaler, "upscaler")

    def _picture(self, entry: Mapping[str, Any], option: Option, member: str) -> PictureFile | None:
        if (picture := inputs.picture_of(entry, self._near)) is None:
            name = option.name
            noun = _PICTURE_NOUNS.get(name, f"{name.removesuffix('s')} {member}".strip())
            notice = inputs.absence(noun, entry)
            self._missing[name] = (*self._missing.get(name, ()), notice)
            self.notices.append(notice)
        return picture

    def _model_file(
        self, entry: Mapping[str, Any], holding: Any, digests: Mapping[str, str]
    ) -> Path | str | None:
        name, key = (str(entry.get(each, "")) for each in ("name", "key"))
        if path := known_files.recall(key):
            return path
        if (holding, name, key) == ("control", AS_REFERENCE, ""):
            return name
        digest = digests.get(name) or digests.get(name.rpartition(".")[0], "")
        if digest and (path := known_files.path_of(key)):  # whose key may be older than samples
            with suppress(InputError):
                hashed = library.lora_hash(path) if holding == "lora" else library.sha256(path)
                if hashed.startswith(digest):
                    return path
        for kind in TOOL_KINDS if holding == "part" else ():
            if (tool := library.find(name, kind, near=self._model)) and not tool.doubt:
                return tool.path
        return self._find(Resource(name, digest), holding)

    def _find(self, resource: Resource, wanted: library.Wanted) -> Path | None:
        name, digest, number = resource.name, resource.hash, resource.version_id
        found = library.find(
            name, wanted, digest, version_id=number, near=self._model, family=self.family
        )
        if found is None:
            name = name or digest or f"Civitai's {number}"
            self.notices.append(f"The {NOUNS[wanted]} {name!r:.120} was not found.")
        elif found.doubt:
            self.notices.append(found.doubt)
        return found.path if found else None


def _with_files(option: Option, data: Any, found: Mapping[str, Iterator[Any]]) -> Any:
    """An item whose file is gone is left out. A path in the data itself is never taken."""
    if not found:
        return data
    if "" in found:
        is_built_in = data in option.file_kinds[""].built_in
        return data if is_built_in else option.from_items(list(filter(None, found[""])))
    items = []
    for item in (each for each in _listed(data) or [data] if isinstance(each, dict)):
        kinds = option.file_kinds.items()
        lacking = (name for name, kind in kinds if item.get(name, "") not in (None, *kind.built_in))
        files = {name: next(found[name], None) for name in lacking}
        items += [item | files] * all(files.values())
    return option.from_items(items)


def _listed(value: object) -> list[Any]:
    return value[:MAX_LORAS] if isinstance(value, list) else []
