"""CPU seconds of a first and a second scan of 2,000 files with real headers and no weights.

    python -m benchmarks.scan

It needs the manifests of real files that tests/support/manifests.py reads.
"""

import json
import os
import random
import tempfile
import threading
import time
from argparse import ArgumentParser
from pathlib import Path

from calotype import library
from tests.support import manifests

FILES = 2000
LORA_SHARE = 0.85
TAGS = json.dumps({"10_a": {f"tag {number}": 1 for number in range(1000)}})


def write_collection(folder, tables):
    """Every LoRA has notes of its own. Each real LoRA header comes in `tables` different forms."""
    choose = random.Random(0)
    loras, others = (
        manifests.names("loras"),
        manifests.names("checkpoints") + manifests.names("parts"),
    )
    originals = {}
    for name in (*loras, *others):
        with manifests.sparse_file(name, folder / ".original").open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            header, size = json.loads(file.read(length)), file.seek(0, os.SEEK_END)
        originals[name] = header.pop("__metadata__"), json.dumps(header), size - 8 - length
    for number in range(FILES):
        is_lora = choose.random() < LORA_SHARE
        notes, table, size = originals[choose.choice(loras if is_lora else others)]
        if is_lora:
            notes = notes | {"ss_output_name": f"lora {number}", "ss_tag_frequency": TAGS}
        form = " " * choose.randrange(tables)  # as another rank would, it changes the table's bytes
        text = f'{{"__metadata__":{json.dumps(notes)},{form}{table[1:]}'.encode()
        with (folder / f"{number}.safetensors").open("wb") as file:
            file.write(len(text).to_bytes(8, "little") + text)
            file.truncate(8 + len(text) + size)


def timed_scan():
    """Another thread ticks meanwhile, as a window's would."""
    reports, gaps, done = [], [0.0], threading.Event()

    def tick():
        while True:
            before = time.process_time()
            if done.wait(0.002):
                return
            gaps.append(time.process_time() - before)

    threading.Thread(target=tick).start()
    started = time.thread_time()
    contents = library.scan(found=reports.append)
    done.set()
    print(
        f"{time.thread_time() - started:.1f} s for {len(contents.entries)} entries and "
        f"{len(contents.problems)} refusals; {len(reports)} reports on the way; "
        f"another thread waited at most {max(gaps) * 1000:.0f} ms of CPU time"
    )


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=8, help="forms of each LoRA's tensor table")
    tables = parser.parse_args().tables
    with tempfile.TemporaryDirectory() as home:
        os.environ["CALOTYPE_HOME"] = home
        folder = Path(home, "models")
        folder.mkdir()
        write_collection(folder, tables)
        timed_scan()
        timed_scan()


if __name__ == "__main__":
    main()
