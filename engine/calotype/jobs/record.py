"""What a PNG says about how it was made."""

from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from calotype import library
from calotype.errors import InputError
from calotype.jobs.background import Background
from calotype.jobs.recipe import Pass, Recipe, uses_negative
from calotype.locations import expanded
from calotype.provenance import Resource, Settings, known_files, text_fields
from calotype.request import OPTIONS, Request
from calotype.sampler_names import SAMPLERS, SCHEDULES


class Provenance:
    """The files behind a job's pictures. They are hashed on a thread while the job runs."""

    def __init__(self, recipe: Recipe, passes: tuple[Pass, ...]) -> None:
        self._recipe, self._loadout = recipe, recipe.loadout
        self._hires_steps = passes[1].steps if passes[1:] else None  # as A1111 counts them
        outside = {
            role: part.path
            for role, part in recipe.model.parts.items()
            if not part.path.absolute().is_relative_to(self._loadout.path.absolute())
            and part.path != recipe.model.parts["denoiser"].path
            and (role != "tiny_vae" or recipe.request.fast_decode)
        }
        self._vae = outside.get("vae")
        self._parts = tuple(dict.fromkeys((*self._loadout.parts, *outside.values())))
        self._hashes: dict[Path, str] = {}
        self.hashing = Background(self._hash)

    def metadata(self, request: Request) -> dict[str, str]:
        loadout, sizes = self._loadout, self._recipe.sizes
        settings = Settings(
            prompt=request.prompt,
            negative=request.negative if uses_negative(request) else "",
            steps=request.steps,
            sampler=SAMPLERS[str(request.sampler)],
            schedule=SCHEDULES[str(request.schedule)],
            cfg=request.cfg,
            guidance=request.guidance,
            seed=request.seed,
            rng=request.rng,
            size=sizes.first if request.mask is None else sizes.final,
            clip_skip=None if request.clip_skip == 1 else request.clip_skip,
            strength=request.strength,
            hires=request.hires,
            hires_strength=request.hires and request.hires_strength,
            hires_steps=self._hires_steps,
            model=self._resource(loadout.path),
            vae=self._resource(self._vae) if self._vae else None,
            parts=tuple(self._resource(path) for path in self._parts if path != self._vae),
            loras=tuple(
                replace(self._resource(Path(lora.file)), strength=lora.strength)
                for lora in loadout.loras
            ),
            embeddings=tuple(map(self._resource, loadout.embeddings)),
            others={"Version": f"Calotype {version('calotype')}"},
            request=self._record(request),
        )
        return text_fields(settings)

    def _record(self, request: Request) -> dict[str, Any]:
        """The request with names in place of paths, which would tell of the user's folders."""
        loras = self._loadout.loras[: len(request.loras)]
        files = {
            "model": [self._loadout.path],
            "parts": self._parts,
            "loras": [Path(lora.file) for lora in loras],
            "image": [expanded(request.image)] if request.image else [],
            "mask": [expanded(request.mask)] if request.mask else [],
            "references": list(map(expanded, request.references)),
        }
        record = {
            k: v
            for k, v in request.to_dict().items()
            if k == "version" or (OPTIONS[k].of_picture and k not in files)
        }
        record["files"] = {
            field: [{"name": p.absolute().name, "key": known_files.remember(p)} for p in paths]
            for field, paths in files.items()
        }
        record["family"] = self._recipe.model.family
        record["lora_strengths"] = [lora.strength for lora in loras]
        return record

    def _resource(self, path: Path) -> Resource:
        return Resource(library.display_name(path), self._hashes.get(path, ""))

    def _hash(self) -> None:
        loadout = self._loadout
        with suppress(InputError):  # a file that has gone since it was mapped has no hash
            for path in (loadout.path, *filter(None, [self._vae])):
                self._hashes[path] = library.sha256(path)[:10]
            for path in loadout.embeddings:
                self._hashes[path] = library.sha256(path)[:12]
            for path in (Path(lora.file) for lora in loadout.loras):
                self._hashes[path] = library.lora_hash(path)[:12]
