"""What a PNG says about how it was made."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path, PureWindowsPath
from typing import Any

from calotype import library
from calotype.errors import InputError
from calotype.jobs.sample import SamplingPass
from calotype.jobs.workflows import Workflow
from calotype.library.model_cache import PreparedModel
from calotype.prompts.tags import without_folders
from calotype.prompts.templates import styled
from calotype.provenance import Resource, Settings, inputs, known_files, read_settings, text_fields
from calotype.provenance.a1111 import ENLARGERS, PLAIN_KEYS
from calotype.request import OPTIONS, Lora, Request
from calotype.request.conventions import OWN
from calotype.request.options import Nested, Option
from calotype.request.picture_data import located
from calotype.request.request import FORMAT_VERSION
from calotype.request.sampler_names import SAMPLERS, SCHEDULES
from calotype.system.files import expanded, stamp_of

_HASHED_AT_ONCE = 32 << 20  # bytes; some hundredths of a second
_ROOM_FOR_A_MASK = 48_000  # bytes of fields; a JPEG has 64 KiB for them and the camera's


class Record:
    """Large files are hashed on threads while the job runs. No picture waits for them."""

    def __init__(self, workflow: Workflow) -> None:
        self._workflow = workflow
        self._vae: Path | None = None
        self._parts: tuple[Path, ...] = ()
        if model := workflow.model:
            outside = _outside_parts(model, workflow.request)
            self._vae = outside.get("vae")
            self._parts = (*model.parts, *outside.values())
        self._parts = tuple(dict.fromkeys((*self._parts, *workflow.files("parts"))))
        if model and workflow.is_recorded:  # which begins the hashing
            self._model_settings(workflow.request, model)
        # Now, since a file may be moved or changed before the job ends.
        self._files = self._file_entries() if workflow.is_recorded else {}
        mask = workflow.request.mask
        self._mask = inputs.carried_mask(located(mask)) if mask and self._files else None

    def metadata(self, request: Request) -> dict[str, str]:
        model = self._workflow.model
        settings = self._model_settings(request, model) if model else self._original_settings
        others = self._finishing(request) | {"Version": f"Calotype {version('calotype')}"}
        settings, data = _without_paths(settings), self._request_data(request)
        if self._mask:
            files = self._files | {"mask": [self._files["mask"][0] | {"base64": self._mask}]}
            fields = text_fields(replace(settings, others=others, request=data | {"files": files}))
            if len(fields["calotype"]) + 2 * len(fields["parameters"]) <= _ROOM_FOR_A_MASK:
                return fields
        return text_fields(replace(settings, others=others, request=data))

    @property
    def _size(self) -> tuple[int, int]:
        """As A1111 gives it: before any high-resolution pass."""
        request = self._workflow.request
        return request.size if request.size and request.hires else self._workflow.size

    @cached_property
    def _original_settings(self) -> Settings:
        """A picture that is only enlarged still says what it shows and which model made it."""
        image = self._workflow.request.image
        with suppress(InputError):
            if isinstance(image, str | Path) and (found := read_settings(expanded(image))):
                return replace(found, source="calotype")
        return Settings(size=self._size)

    def _model_settings(self, request: Request, model: PreparedModel) -> Settings:
        passes = [each for each in self._workflow.operations if isinstance(each, SamplingPass)]
        prompt, negative = styled(request)  # other programs do not have the styles
        return Settings(
            prompt=prompt,
            negative=negative if request.uses_negative else "",
            steps=request.steps,
            sampler=SAMPLERS[str(request.sampler)],
            schedule=None if request.sigmas else SCHEDULES[str(request.schedule)],
            cfg=request.cfg,
            guidance=request.guidance,
            seed=request.seed,
            rng=request.rng,
            size=self._size,
            clip_skip=None if request.clip_skip == 1 else request.clip_skip,
            strength=request.redraw or request.strength,
            hires=request.hires,
            hires_strength=request.hires and request.hires_strength,
            hires_steps=passes[1].steps if passes[1:] else None,  # as A1111 counts them
            model=_resource(model.path, 10),
            vae=_resource(self._vae, 10) if self._vae else None,
            parts=tuple(Resource(library.display_name(p)) for p in self._parts if p != self._vae),
            loras=tuple(_lora_resource(lora, model) for lora in model.loras),
            embeddings=tuple(_resource(path, 12) for path in model.embeddings),
        )

    def _finishing(self, request: Request) -> dict[str, str]:
        """Under A1111's keys, for the programs that read them."""
        upscaler = next(map(library.display_name, self._workflow.files("upscaler")), "Lanczos")
        own = {name: getattr(request, name) for name in ("hires_latent", "hires_filter")}
        own = {name: value for name, value in own.items() if value}
        if own and not self._workflow.files("upscaler"):
            usual = "Latent" if request.hires_latent else upscaler
            upscaler = next((name for name, each in ENLARGERS.items() if each == own), usual)
        variation_seed, variation_amount = request.variation or (None, None)
        pairs = {
            "Variation seed": variation_seed,
            "Variation seed strength": variation_amount,
            "Hires upscaler": request.hires and upscaler,
            "Hires sampler": SAMPLERS.get(request.hires_sampler or ""),
            "Hires schedule type": SCHEDULES.get(request.hires_schedule or ""),
            **{
                key: getattr(request, name)
                for name, (key, _) in PLAIN_KEYS.items()
                if getattr(request, name) != OPTIONS[name].default
            },
            "Emphasis": "No norm" if request.weight_norm is False else None,
            "Like": request.like if request.conventions is not OWN else None,
            "Postprocess upscale by": request.scale,
            "Postprocess upscaler": request.scale and upscaler,
            "Inpaint area": "Only masked" if request.only_masked else None,
            "CFG Rescale": request.cfg_rescale or None,
            "Tiling": request.seamless or None,
        }
        return {key: str(value) for key, value in pairs.items() if value is not None}

    def _file_entries(self) -> dict[str, list[dict[str, str]]]:
        """By role, and with no path, which would tell of the user's folders."""
        workflow, model = self._workflow, self._workflow.model
        request, loras = workflow.request, model.loras if model else ()
        opened: dict[str, Sequence[Path]] = {  # as the job found what the request may only name
            "model": [model.path] if model else [],
            "parts": self._parts,
            "loras": [Path(lora.file) for lora in loras[: len(request.loras)]],
            "upscaler": workflow.files("upscaler"),
            "controls": [c.file.path for c in (workflow.setup.controls if workflow.setup else ())],
        }
        entries = {role: list(map(_entry, paths)) for role, paths in opened.items()}
        for role, holding, file in request.files():
            if holding == "picture":
                entries.setdefault(role, []).append(inputs.entry_for(located(file)))
            elif role not in opened:
                entries.setdefault(role, []).append(_entry(library.resolve(str(file), holding)))
        return entries

    @cached_property
    def _prompts(self) -> dict[str, Any]:
        """What takes the place of prompts that hold paths."""
        request = self._workflow.request
        typed = {name: getattr(request, name) for name in ("prompt", "negative")}
        typed["regions"] = [{"prompt": region.prompt} for region in request.regions]
        shown = {name: known_files.as_shown(value) for name, value in typed.items()}
        if shown == typed:
            return {}
        return shown | {"prompts_key": known_files.remember_prompts(typed)}

    def _request_data(self, request: Request) -> dict[str, Any]:
        model = self._workflow.model
        recorded = (option for option in OPTIONS.values() if option.of_picture)
        return {
            "version": FORMAT_VERSION,
            **{each.name: _without_files(each, getattr(request, each.name)) for each in recorded},
            **self._prompts,
            "idea": without_folders(request.idea),
            "styles": [
                {name: without_folders(text) for name, text in vars(style).items()}
                for style in request.styles
            ],
            "files": self._files,
            "family": model.applied.model.family if model else None,
        }


def _without_files(option: Option, value: Any) -> Any:
    """Its files have entries of their own, in the same order."""
    if not option.file_kinds:
        return None if value is None else option.kind.to_data(value)
    items = []
    for item in option.items(value):
        files = dict(option.files_of(item))
        if isinstance(option.item, Nested):
            members = (each for each in option.item.members.items() if each[0] not in files)
            items.append({name: kind.to_data(getattr(item, name)) for name, kind in members})
        elif not files:
            items.append(item)
    return option.from_items(items)


def _resource(path: Path, digits: int, *, lora: bool = False) -> Resource:
    version = stamp_of(path)
    digest = ""
    if version is None or version.size > _HASHED_AT_ONCE:
        digest = library.hash_if_ready(path, lora=lora)
    else:
        with suppress(InputError):  # a file that has gone since it was opened has no hash
            digest = library.sha256(path, lora=lora)
    return Resource(library.display_name(path), digest[:digits])


def _lora_resource(lora: Lora, model: PreparedModel) -> Resource:
    path = Path(lora.file)
    if declared := model.declared_hashes[path]:
        found = Resource(library.display_name(path), declared[:12])
    else:
        found = _resource(path, 12, lora=True)
    return replace(found, strength=lora.strength, text_strength=lora.text_strength)


def _without_paths(settings: Settings) -> Settings:
    """An enlarged picture repeats its original's settings, where any name may be a path."""

    def bare(resource: Resource) -> Resource:
        path = PureWindowsPath(resource.name)  # which knows both kinds of slash
        return replace(resource, name=path.name) if path.root else resource

    values: dict[str, Any] = {}
    for name, value in vars(settings).items():
        if name in ("prompt", "negative"):
            values[name] = without_folders(value)
        elif name in ("parts", "loras", "embeddings"):
            values[name] = tuple(map(bare, value))
        elif isinstance(value, Resource):
            values[name] = bare(value)
    return replace(settings, **values)


def _outside_parts(model: PreparedModel, request: Request) -> dict[str, Path]:
    parts = model.applied.model.parts
    return {
        role: part.path
        for role, part in parts.items()
        if not part.path.absolute().is_relative_to(model.path.absolute())
        and part.path != parts["denoiser"].path
        and (role != "tiny_vae" or request.fast_decode or request.fast_encode)
    }


def _entry(file: Path) -> dict[str, str]:
    return {"name": file.absolute().name, "key": known_files.remember(file)}
