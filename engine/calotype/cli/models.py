"""List the models in your folders, and those that you can download."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from calotype import demo, library
from calotype.cli.terminal import show, show_json
from calotype.errors import InputError
from calotype.library import Contents, Entry, catalogue
from calotype.library.catalogue import Download
from calotype.runtime import list_devices
from calotype.system.units import file_size

_GROUPS = {
    "Models": ("checkpoint", "denoiser"),
    "Text encoders and VAEs": ("text-encoder", "vae"),
    "LoRAs": ("lora",),
    "Embeddings": ("embedding",),
    "ControlNets and IP-Adapters": ("controlnet", "ip-adapter"),
    "Upscalers": ("upscaler",),
    "Image encoders and detectors": ("image-encoder", "detector", "depth"),
    "Selecting and cutting out": ("selector", "background-remover"),
}
_FITS = {"fits": "should fit your GPU", "streams": "slower: exceeds your GPU's memory", None: ""}


def add_arguments(parser: ArgumentParser) -> None:
    for option, purpose in {
        "--add": "use the models in this folder, such as ComfyUI's or Stability Matrix's",
        "--remove": "forget a folder; its files stay",
    }.items():
        parser.add_argument(
            option, type=Path, action="append", default=[], metavar="FOLDER", help=purpose
        )
    parser.add_argument("--downloads", type=Path, metavar="FOLDER", help="put downloads here")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: Namespace) -> int:
    for folder in args.remove:
        library.remove_folder(folder)
    for folder in args.add:
        library.add_folder(folder)
    if args.downloads:
        library.set_download_folder(args.downloads)
    contents = library.scan()
    device = list_devices()[0]
    memory = None if device.kind == "cpu" else device.total_bytes
    best = catalogue.recommended(device)
    report = {
        "folders": library.folders(),
        "download_folder": library.download_folder(),
        "files": [_file(entry) for entry in contents.entries],
        "problems": list(contents.problems.values()),
        "sets": [_offer(offer, contents, best, memory) for offer in catalogue.starter_sets()],
        "parts": [_offer(offer, contents, best, None) for offer in catalogue.single_parts()],
    }
    (show_json if args.json else _show)(report)
    return 0


def _file(entry: Entry) -> dict[str, Any]:
    try:
        needs = library.missing_parts(entry)
    except InputError:  # `generate` and `inspect` explain it
        needs = ()
    supply = catalogue.supplying(str(entry.family), needs)
    return {
        "name": entry.name,
        "path": entry.path,
        "kind": entry.kind,
        "family": entry.family,
        "summary": entry.summary,
        "folder": entry.folder,
        "bytes": entry.size,
        "missing": [need.description for need in needs],
        "download": supply.name.split() if supply else [],
    }


def _offer(
    offer: Download, contents: Contents, best: Download, memory: int | None
) -> dict[str, Any]:
    return {
        "name": offer.name,
        "title": offer.title,
        "bytes": offer.size,
        "licence": offer.licence,
        "restrictions": offer.restrictions,
        "recommended": offer is best,
        "present": offer.model(contents) is not None,
        "fit": offer.fit(memory) if memory else None,
    }


def _show(report: dict[str, Any]) -> None:
    for title, kinds in _GROUPS.items():
        rows = [_file_row(file) for file in report["files"] if file["kind"] in kinds]
        built_in = [(demo.NAME, "built in; simple landscapes only")] if title == "Models" else []
        _table(title, built_in + rows)
    _table("Left out", [(problem,) for problem in report["problems"]])
    _table("Starter sets, for `calotype download NAME`", map(_offer_row, report["sets"]))
    _table("Single parts", map(_offer_row, report["parts"]))
    limits = (
        text for offer in (*report["sets"], *report["parts"]) for text in offer["restrictions"]
    )
    _table("Licences with limits", [(text,) for text in dict.fromkeys(limits)])
    folders = [(str(folder),) for folder in report["folders"]]
    downloads = (f"{report['download_folder']} (downloads)",)
    _table("Folders; add yours with `calotype models --add FOLDER`", [*folders, downloads])


def _file_row(file: dict[str, Any]) -> tuple[str, ...]:
    missing = file["missing"] and f"needs {' and '.join(file['missing'])}"
    if file["download"]:
        missing += f": calotype download {' '.join(file['download'])}"
    return file["name"], file["summary"], file_size(file["bytes"]), missing or ""


def _offer_row(offer: dict[str, Any]) -> tuple[str, ...]:
    notes = "recommended" * offer["recommended"], _FITS[offer["fit"]]
    note = "you have it" if offer["present"] else ", ".join(filter(None, notes))
    return offer["name"], offer["title"], file_size(offer["bytes"]), offer["licence"], note


def _table(title: str, rows: Iterable[Sequence[str]]) -> None:
    if not (rows := list(rows)):
        return
    columns = range(max(map(len, rows)))
    widths = [max(len(row[column]) for row in rows if column < len(row)) for column in columns]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    show("\n  ".join([title, *lines]) + "\n")
