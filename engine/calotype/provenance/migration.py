"""Requests and records of earlier releases, migrated as they are read.

They make the same picture wherever today's options can say it, and otherwise get a notice.
"""

import math
import re
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from calotype.errors import InputError
from calotype.formats.shards import TORCH_SUFFIXES
from calotype.images import load_image, load_photo
from calotype.images.appearance import examine
from calotype.images.masks import read_mask
from calotype.library.model_cache import ModelCache
from calotype.models.text import clip_tokenizer
from calotype.prompts import CHUNK_LENGTH, clip_chunks, parse, plain_text, read_prompt
from calotype.prompts.edits import edits_in
from calotype.request import Request
from calotype.request.items import AS_REFERENCE
from calotype.request.picture_data import located
from calotype.request.request import FORMAT_VERSION

_ONCE_MATCHED_WHOLE = 1 << 20  # pixels; a larger part's colours are now matched at a smaller size
_NEW_DEFAULTS = re.compile(r"(qwen(?!.*2[._]1)|flux[-_. ]?3)[^/\\]*$", re.IGNORECASE)
#: By family, the side of the largest square that formats 1 and 2 always painted at its own size.
_ONCE_KEPT_SIDES = {"sd1": 512, "sd2": 768}


def upgraded(data: Mapping[str, Any], made: tuple[int, int] | None = None) -> dict[str, Any]:
    """What `to_dict` gave in any release so far, with the meaning that it had then.

    `made` is the size of the picture that came of it, if one did.
    """
    if not isinstance(data, Mapping) or data.get("version") not in (1, 2, FORMAT_VERSION):
        raise InputError("These settings are damaged or come from a newer Calotype.")
    values = dict(data)
    if data["version"] == 1:
        values = {"precision": "exact"} | values
    if data["version"] in (1, 2):
        if isinstance(strengths := data.get("lora_strengths"), list):  # of a PNG's record
            values["loras"] = [{"strength": strength} for strength in strengths]
        given = _with_files(data)
        if given.get("mask") or given.get("extend"):
            values.setdefault("only_masked", False)
        elif "files" in data:  # it was no choice, and should not bind a mask that is added
            values["only_masked"] = None
        side = _ONCE_KEPT_SIDES.get(str(data.get("family")), 1536)
        if made and _follows_a_picture(given) and made[0] * made[1] <= side**2:
            values["size"] = made
        if data.get("family") == "qwen-image" and not data.get("negative") and data.get("cfg") != 1:
            values["negative"] = "(:1)"  # which reads as nothing; an empty one is now a space
    return values | {"version": FORMAT_VERSION}


def differences(data: Mapping[str, Any], made: tuple[int, int] | None = None) -> list[str]:
    """What `upgraded` cannot keep, since no option of today says it."""
    if data.get("version") not in (1, 2):
        return []
    given, found = _with_files(data), []
    if made is None and _follows_a_picture(given):
        found.append(
            "These settings are from an earlier Calotype, which took the size of a small start "
            "picture or of a control's picture. Now the model paints at its own area, unless a "
            "size is set."
        )
    if given.get("references") and data.get("family", "flux1") == "flux1":
        found.append("FLUX.1 Kontext now sees a picture at about a megapixel, so its edits differ.")
    if data.get("family") == "qwen-image" and _works_at_the_models_size(given, made):
        found.append(
            "Qwen-Image 1.x and 2512 now work at 1328x1328 and not at 1024x1024, so what they "
            "repainted may differ."
        )
    # A request names no family, and opening the model of every queued job would take too long.
    if "family" not in data and _NEW_DEFAULTS.search(str(data.get("model"))):
        found.append(
            "These settings are from an earlier Calotype. Qwen-Image and FLUX.3 klein now have "
            "their makers' sizes and prompts, so the picture may differ."
        )
    return found


def _with_files(data: Mapping[str, Any]) -> dict[str, Any]:
    """A PNG's record has its pictures apart from its other options."""
    files = data.get("files")
    return {**data, **(files if isinstance(files, Mapping) else {})}


def _works_at_the_models_size(given: Mapping[str, Any], made: tuple[int, int] | None) -> bool:
    if given.get("fix_faces") or given.get("redraw"):
        return True
    is_kept = made and _follows_a_picture(given) and math.prod(made) <= 1536**2
    return not (given.get("size") or is_kept)


def _follows_a_picture(given: Mapping[str, Any]) -> bool:
    """Whether the size that is painted at was left to a start picture or a control."""
    is_set = any(map(given.get, ("size", "only_masked", "extend", "upscale")))
    is_retouch = given.get("fix_faces") and given.get("strength") == 0 and not given.get("mask")
    return bool(given.get("image") or given.get("controls")) and not (is_set or is_retouch)


_OLD_LORA_TAG = re.compile(r"(<(?:lora|lyco):[^<>]*+>)", re.IGNORECASE)
#: What begins a tag or a comment today, or divides an edit.
_NEW_MARKUP = re.compile(
    r"<(?=[^<>]*+>) | (?<![^\s,])\# | /(?=\*) | ^[ \t]*+/(?=/) | [:|](?=[^\[\]()]*+\])",
    re.VERBOSE | re.MULTILINE,
)


def migrated(data: Mapping[str, Any]) -> tuple[Request, list[str]]:
    """The request of `to_dict`'s data from any release, and how its picture will differ."""
    return _with_todays_prompts(Request.from_dict(upgraded(data)), data, None)


def migrated_picture(
    request: Request, record: Mapping[str, Any], made: tuple[int, int] | None
) -> tuple[Request, list[str]]:
    """As `migrated`, for the request of an upgraded record whose files have been found."""
    request, notices = _with_todays_prompts(request, record, made)
    with suppress(InputError):  # the job says what is wrong with a picture
        if record["version"] in (1, 2) and (
            causes := [*_changed_readings(request), *_changed_references(request, record)]
        ):
            notices += [f"It is from an earlier Calotype and will differ: now {'; '.join(causes)}."]
    return request, notices


def _with_todays_prompts(
    request: Request, data: Mapping[str, Any], made: tuple[int, int] | None
) -> tuple[Request, list[str]]:
    is_old = data["version"] == 1 or (data["version"] == 2 and data.get("old_prompt_rules"))
    request, notices = _with_old_prompts(request) if is_old else (request, [])
    return request, [*differences(data, made), *notices]


def _with_old_prompts(old: Request) -> tuple[Request, list[str]]:
    """Format 1 knew no edits, comments or tags but a LoRA's, and padded the shorter prompt."""
    request = old
    try:
        request = replace(old, prompt=_literal(old.prompt), negative=_literal(old.negative))
        prepared = ModelCache().prepare(request)
    except InputError:
        is_plain = request == old and len(old.prompt + old.negative) < CHUNK_LENGTH
        causes = [] if is_plain else ["its model or LoRAs could not be opened to compare them"]
    else:
        model, embeddings = prepared.applied.model, list(prepared.embeddings.values())
        texts = prepared.prompts.batch[: 1 + ((old.cfg or model.defaults.cfg) > 1)]
        reading = parse if model.clip_syntax else plain_text
        olds = map(_without_loras, (old.prompt, old.negative))
        changes = {
            "part of a prompt has become markup": any(
                reading(then) != reading(now) for then, now in zip(olds, texts, strict=False)
            ),
            "CLIP now reads typographic marks as plain ones": any(map(_is_cleaned, texts))
            and (model.clip_syntax or "clip_l" in model.parts),
            "a word now names an embedding": any(
                path.suffix.lower() in TORCH_SUFFIXES for path in prepared.embeddings
            ),
        }
        causes = [cause for cause, holds in changes.items() if holds]
        if model.clip_syntax and len(texts) == 2:
            counts = [len(clip_chunks(t, clip_tokenizer.built_in(), embeddings)) for t in texts]
            shorter = "prompt" if counts[0] < counts[1] else "negative"
            if counts[0] != counts[1] and texts[counts.index(min(counts))].strip():
                padded = getattr(request, shorter) + " BREAK" * (max(counts) - min(counts) + 1)
                request = replace(request, **{shorter: padded})
    notice = (
        f"It is from Calotype's first release, and its picture may differ: {'; '.join(causes)}."
    )
    return request, [notice] * bool(causes)


def _literal(prompt: str) -> str:
    """Marks that were text get a weight of 1, which every family reads as the mark alone."""
    pieces = _OLD_LORA_TAG.split(prompt)
    text = "\0".join(pieces[::2])
    if read_prompt(text).text == text and not edits_in(text) and "<" not in text:
        return prompt
    for index in range(0, len(pieces), 2):
        escaped = _NEW_MARKUP.sub(lambda mark: f"{mark[0][:-1]}({mark[0][-1]}:1)", pieces[index])
        pieces[index] = escaped.replace(r"\#", r"\\#")
    return "".join(pieces)


def _without_loras(prompt: str) -> str:
    text = _OLD_LORA_TAG.sub("", prompt)
    return prompt if text == prompt else text.strip()


def _is_cleaned(text: str) -> bool:
    return clip_tokenizer.cleaned(text) != unicodedata.normalize("NFC", text)


def _changed_references(request: Request, record: Mapping[str, Any]) -> Iterator[str]:
    if record.get("family") != "flux3-klein":
        return
    if any(control.file == AS_REFERENCE for control in request.controls):
        yield "FLUX.3 klein is told of a map as <ref_image_0> and not as image 1"
    elif len(request.references) == 1:
        (reference,) = request.references
        if math.prod(load_image(reference, needed=(64, 64)).size) > 1 << 20:
            yield f"FLUX.3 klein sees {located(reference).name} at up to four megapixels"


def _changed_readings(request: Request) -> Iterator[str]:
    """Why the pictures of a record of format 1 or 2 give another result today."""
    for control in request.controls:
        seen, name = load_image(control.picture, needed=(64, 64)), located(control.picture).name
        if seen.transparent and control.type != "style":
            yield f"lines on transparency in {name} are laid on black"
        elif control.map == "none" and examine(seen.pixels).paper:
            yield f"{name} is inverted if its ControlNet follows lines"
    if request.extend and request.controls:
        yield "a control's picture stays over the picture that is extended"
    repaints = request.mask is not None or request.extend is not None
    retouches = request.fix_faces and request.strength == 0
    if request.image is None:
        return
    name, photo = located(request.image).name, load_photo(request.image)
    if photo.traits.profile or photo.white != 255 or (request.upscale and photo.is_grey):
        yield f"{name} keeps its own colours and depth"
    if not (repaints or retouches or request.upscale):
        if photo.has_alpha and examine(photo.srgb()).is_cut_out:
            yield f"{name} keeps its transparency"
        return
    if request.extend and photo.has_alpha:
        yield f"the transparent parts of {name} are painted too, unless it is a sketch"
    elif repaints and photo.has_alpha:
        yield f"{name} keeps its transparency, and a hole in it is filled from around it"
    if (repaints or request.fix_faces) and math.prod(photo.size) > _ONCE_MATCHED_WHOLE:
        yield "a large part is blended by a slightly different rounding"
    if request.upscale and examine(photo.srgb()).repeats:
        yield f"{name} is enlarged without a seam"
    if request.mask is not None and not read_mask(request.mask, request.image).is_plain:
        yield f"the mask {located(request.mask).name} is read beside its picture"
