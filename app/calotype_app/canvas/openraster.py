"""A document as an OpenRaster file.

`stack.xml` is for other programs. `calotype.json` says the same and the rest, and counts only while
that XML is the one that it was written with.
"""

import base64
import hashlib
import json
import math
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, BinaryIO, Literal
from xml.etree import ElementTree

import numpy as np

from calotype import InputError, images
from calotype.images import Photo, Traits, openraster
from calotype.images.blend import Box
from calotype.images.headers import opened, reading
from calotype.images.openraster import MANIFEST, MAX_JSON_BYTES
from calotype.request.picture_data import PictureData
from calotype.request.request import MAX_REGIONS
from calotype_app.canvas import record
from calotype_app.canvas.document import (
    BLENDS,
    MAX_CANDIDATES,
    MAX_LAYERS,
    NORMAL,
    SELECTION,
    Layer,
    PaintedRegion,
    Snapshot,
    Space,
    State,
    check_limits,
)
from calotype_app.canvas.edits import MASK
from calotype_app.canvas.raster import Raster

VERSION = 1
STACK, THUMBNAIL = "stack.xml", "Thumbnails/thumbnail.png"
THUMBNAIL_SIDE = 256
MAX_XML_BYTES = 4 << 20
MAX_GROUP_DEPTH = 32
FARTHEST = 2**24  # from the origin; Qt draws with 32 bits
_BLOBS = [each.name for each in fields(Traits) if each.name != "dpi"]
_LAYER_FACTS = {"name": str, "opacity": float, "visible": bool, "blend": str, "takes_paint": bool}


def is_document(file: str | Path) -> bool:
    return str(file).lower().endswith(openraster.SUFFIX)


def manifest_of(snapshot: Snapshot) -> dict[str, Any]:
    """All but the pixels, for JSON."""

    def facts(layer: Layer) -> dict[str, Any]:
        return {name: getattr(layer, name) for name in (*_LAYER_FACTS, "id", "fields")}

    state, traits = snapshot.state, snapshot.state.space.traits
    blobs = {name: getattr(traits, name) or b"" for name in _BLOBS}
    return {
        "version": VERSION,
        "id": snapshot.id,
        "original": snapshot.original,
        "dtype": state.space.dtype,
        "channels": state.space.channels,
        "dpi": traits.dpi,
        **{name: base64.b64encode(data).decode() for name, data in blobs.items()},
        "frame": state.frame,
        "active": state.active,
        "fields": snapshot.fields,
        "layers": list(map(facts, state.layers)),
        "candidates": list(map(facts, snapshot.candidates)),
        "regions": [{"id": each.id, "prompt": each.prompt} for each in state.regions],
        "active_region": state.active_region,
        "pins": state.pins,
    }


def from_manifest(data: Mapping[str, Any], raster: Callable[[str, Space], Raster]) -> Snapshot:
    """`raster` gives the pixels that have an id."""

    def texts(given: Any) -> dict[str, str]:
        return {str(key): str(text) for key, text in dict(given).items()}

    def layer(facts: Any) -> Layer:
        plain = {name: kind(facts[name]) for name, kind in _LAYER_FACTS.items()}
        if plain["blend"] not in BLENDS or not 0 <= plain["opacity"] <= 1:
            raise ValueError("a layer has an unknown blend or opacity")
        name = str(facts["id"])
        return Layer(**plain, raster=raster(name, space), fields=texts(facts["fields"]), id=name)

    if data["version"] != VERSION:
        raise InputError("It is from a later Calotype.")
    if data["dtype"] not in ("uint8", "uint16", "float32") or data["channels"] not in (2, 4):
        raise ValueError("its depth is unknown")
    if len(data["layers"]) > MAX_LAYERS or len(data["candidates"]) > MAX_CANDIDATES:
        raise InputError(
            f"A document has at most {MAX_LAYERS} layers, {MAX_CANDIDATES} candidates."
        )
    if len(marked := data["regions"]) > MAX_REGIONS:
        raise InputError(f"A document has at most {MAX_REGIONS} regions.")
    blobs: dict[str, Any] = {
        name: base64.b64decode(data[name]) for name in _BLOBS if data.get(name)
    }
    dpi = data["dpi"] and (float(data["dpi"][0]), float(data["dpi"][1]))
    space = Space(data["dtype"], data["channels"], Traits(dpi=dpi, **blobs))
    frame = _box(*data["frame"])
    check_limits(frame.size, [])
    layers, candidates = (tuple(map(layer, data[name])) for name in ("layers", "candidates"))
    state = State(space, frame, layers, str(data["active"]), raster(SELECTION, MASK))
    regions = tuple(
        PaintedRegion(str(each["prompt"]), raster(str(each["id"]), MASK), str(each["id"]))
        for each in marked
    )
    state = replace(state, regions=regions, active_region=str(data["active_region"]))
    pins = {str(key): _box(*edges) for key, edges in dict(data.get("pins", {})).items()}
    state = replace(state, pins=pins)
    return Snapshot(
        state, candidates, texts(data["fields"]), str(data["id"]), str(data["original"])
    )


def write(snapshot: Snapshot, file: BinaryIO, earlier: tuple[Path, Snapshot] | None = None) -> None:
    """What has not changed since the `earlier` file is copied from there."""
    state, places = snapshot.state, {}
    known = earlier[1].rasters() if earlier else {}
    with zipfile.ZipFile(file, "w") as archive, _members(earlier and earlier[0]) as copy:
        archive.writestr("mimetype", openraster.MIMETYPE)
        for name, raster in snapshot.rasters().items():
            space = MASK if name in state.masks() else state.space
            box = raster.bounds or Box(0, 0, 1, 1).moved(*state.frame[:2])
            places[name] = box[:2]
            for suffix in {".png", _exact_suffix(space)}:
                member = f"data/{name}{suffix}"
                data = copy(member) if known.get(name) is raster else None
                if data is None:
                    values = raster.read(box, space.dtype, space.channels)
                    data = _encoded(Photo(values, Traits(space.traits.profile)), suffix)
                archive.writestr(member, data)
        stack = _stack(state, places)
        extra = {"places": places, "stack": hashlib.sha256(stack).hexdigest()}
        archive.writestr(STACK, stack)
        archive.writestr(MANIFEST, json.dumps(manifest_of(snapshot) | extra), zipfile.ZIP_DEFLATED)
        whole, settings = state.flattened(), record.whole_picture(snapshot)
        archive.writestr(openraster.MERGED, _encoded(whole, ".png", settings))
        if state.space.dtype == "float32":
            archive.writestr(openraster.MERGED_FLOATS, _encoded(whole, ".tif", settings))
        scale = min(THUMBNAIL_SIDE / max(whole.size), 1)
        small = whole.resized((math.ceil(whole.size[0] * scale), math.ceil(whole.size[1] * scale)))
        archive.writestr(THUMBNAIL, _encoded(Photo(small.srgb()), ".png"))


def fact_of(path: Path, name: Literal["id", "original"]) -> str:
    """Empty unless it is a document as we wrote it."""
    with suppress(InputError), _reading(path) as archive:
        return str((_own_manifest(path, archive) or {}).get(name, ""))
    return ""


def read(path: Path) -> tuple[Snapshot, bool, list[str]]:
    """Also whether the file is as we wrote it, and notices of what is not as its maker had it."""
    with _reading(path) as archive:
        if (own := _own_manifest(path, archive)) is None:
            snapshot, notices = _foreign(path, archive)
            return snapshot, False, notices

        def raster(name: str, space: Space) -> Raster:
            photo = images.load_photo(_picture(path, archive, f"data/{name}{_exact_suffix(space)}"))
            left, top, _, _ = _box(*own["places"][name], FARTHEST, FARTHEST)
            if space is MASK:
                return Raster.of(photo.in_depth(np.uint8).values[..., :1], left, top)
            return space.raster_of(photo, left, top)

        with _limits(path):
            from_manifest(own, lambda name, space: Raster())  # all that is quick to refuse
        for kind in ("layers", "candidates", "regions"):
            members = [f"data/{each['id']}.png" for each in own[kind]]
            _check_sizes(path, archive, (1, 1), members)
        return from_manifest(own, raster), True, []


def _box(*edges: Any) -> Box:
    box = Box(*map(int, edges))
    if min(box.size) < 1 or max(map(abs, box)) > FARTHEST:
        raise ValueError("a size or a place is impossible")
    return box


def _exact_suffix(space: Space) -> str:
    return ".tif" if space.dtype == "float32" else ".png"


def _encoded(photo: Photo, suffix: str, texts: Mapping[str, str] | None = None) -> bytes:
    return b"".join(images.encoded(photo, suffix, texts or {}))


@contextmanager
def _members(path: Path | None) -> Iterator[Callable[[str], bytes | None]]:
    def copy(name: str) -> bytes | None:
        with suppress(OSError, KeyError, zipfile.BadZipFile):
            return archive.read(name) if archive else None
        return None

    archive = None
    with suppress(OSError, zipfile.BadZipFile):
        archive = zipfile.ZipFile(path) if path else None
    with archive or nullcontext():
        yield copy


def _stack(state: State, places: Mapping[str, tuple[int, ...]]) -> bytes:
    (width, height), dpi = state.frame.size, state.space.traits.dpi
    image = ElementTree.Element("image", version="0.0.5", w=str(width), h=str(height))
    if dpi:
        image.attrib |= {"xres": str(round(dpi[0])), "yres": str(round(dpi[1]))}
    stack = ElementTree.SubElement(image, "stack")
    for layer in reversed(state.layers):
        facts = {
            "name": "".join(each for each in layer.name if each.isprintable()),
            "src": f"data/{layer.id}.png",
            "x": places[layer.id][0] - state.frame.left,
            "y": places[layer.id][1] - state.frame.top,
            "opacity": f"{layer.opacity:.4f}",
            "visibility": "visible" if layer.visible else "hidden",
            "composite-op": f"svg:{layer.blend}",
        }
        ElementTree.SubElement(stack, "layer", {key: str(each) for key, each in facts.items()})
    return bytes(ElementTree.tostring(image, "utf-8", xml_declaration=True))


@contextmanager
def _reading(path: Path) -> Iterator[zipfile.ZipFile]:
    with reading(path), openraster.archive(path) as archive:
        try:
            yield archive
        except (LookupError, AttributeError, OverflowError) as error:
            raise ValueError(f"{error} is missing or wrong") from None


@contextmanager
def _limits(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path} is not opened. {error}") from None


def _bytes(path: Path, archive: zipfile.ZipFile, name: str, most: int = 0) -> bytes:
    with openraster.member(path, archive, name, most) as file:
        return file.read()


def _picture(path: Path, archive: zipfile.ZipFile, name: str) -> PictureData:
    return PictureData(_bytes(path, archive, name), f"{name} in {path}")


def _own_manifest(path: Path, archive: zipfile.ZipFile) -> dict[str, Any] | None:
    if MANIFEST not in archive.namelist():
        return None
    own: dict[str, Any] = json.loads(_bytes(path, archive, MANIFEST, MAX_JSON_BYTES))
    digest = hashlib.sha256(_bytes(path, archive, STACK, MAX_XML_BYTES)).hexdigest()
    return own if own["version"] != VERSION or own["stack"] == digest else None


def _check_sizes(
    path: Path, archive: zipfile.ZipFile, size: tuple[int, int], members: list[str]
) -> None:
    """From the headers, before any pixel is read."""
    sizes = []
    with _limits(path):
        check_limits(size, [(0, 0)] * len(members))
    for name in members:
        with openraster.member(path, archive, name) as file:
            head = file.read(24)
        if head.startswith(images.png.SIGNATURE):
            sizes.append((int.from_bytes(head[16:20]), int.from_bytes(head[20:24])))
        else:
            with opened(_picture(path, archive, name)) as image:
                sizes.append(image.size)
    with _limits(path):
        check_limits(size, sizes)


def _foreign(path: Path, archive: zipfile.ZipFile) -> tuple[Snapshot, list[str]]:
    """Groups are dissolved. If that or a blend would change the look, the merged picture shows."""
    text = _bytes(path, archive, STACK, MAX_XML_BYTES)
    if b"<!ENTITY" in text.replace(b"\0", b""):
        raise ValueError("its XML declares entities")
    image, unknown = ElementTree.fromstring(text), set[str]()
    frame = _box(0, 0, image.attrib["w"], image.attrib["h"])
    found = [each for stack in image.findall("stack") for each in _layers(stack, unknown)][::-1]
    _check_sizes(path, archive, frame.size, [source for _, source, _ in found])
    space, layers = Space(), list[Layer]()
    for layer, source, box in found:
        photo = images.load_photo(_picture(path, archive, source))
        if not layers:
            dpi = [float(image.get(name, 0)) for name in ("xres", "yres")]
            traits = Traits(photo.traits.profile, (dpi[0], dpi[1]) if min(dpi) > 1 else None)
            space = Space.of(Photo(photo.values, traits))
        layers.append(replace(layer, raster=space.raster_of(photo, box.left, box.top)))
    notices = []
    if unknown:
        layers = [replace(each, visible=False) for each in layers]
        layers.append(Layer("Merged", space.raster_of(images.load_photo(path))))
        notices.append(
            f"{path.name} uses {', '.join(sorted(unknown)[:5])}, which Calotype lacks. "
            "So its merged picture is the top layer, and the others are hidden."
        )
    return Snapshot(State(space, frame, tuple(layers), layers[-1].id if layers else "")), notices


def _layers(
    stack: ElementTree.Element, unknown: set[str], visible: bool = True, depth: int = 0
) -> Iterator[tuple[Layer, str, Box]]:
    """From the top: each without its pixels, its file and its corner."""
    if depth > MAX_GROUP_DEPTH:
        raise ValueError(f"its groups are more than {MAX_GROUP_DEPTH} deep")
    for each in stack:
        shows = visible and each.get("visibility") != "hidden"
        opacity = min(1.0, max(0.0, float(each.get("opacity", 1))))
        blend = each.get("composite-op", NORMAL).removeprefix("svg:")
        lacking = set[str]() if blend in BLENDS else {f"the blend {blend:.40}"}
        if each.tag == "stack":
            inner = list(_layers(each, unknown, shows, depth + 1))
            blends = any(layer.blend != NORMAL for layer, _, _ in inner)
            if opacity < 1 or blend != NORMAL or (blends and each.get("isolation") != "auto"):
                lacking.add("a group that blends as one")
            yield from inner
        elif each.tag == "layer" and not each.attrib["src"].endswith(".svg"):
            layer = Layer(each.get("name", "Layer"), opacity=opacity, visible=shows)
            corner = _box(*(float(each.get(name, 0)) for name in "xy"), FARTHEST, FARTHEST)
            yield replace(layer, blend=NORMAL if lacking else blend), each.attrib["src"], corner
        else:
            lacking.add("text, vectors or filters")
        if shows:
            unknown |= lacking
