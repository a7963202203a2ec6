"""Model files put together byte by byte, so that they can be wrong."""

import json
import struct


def safetensors(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(shape=(1,), dtype="F32", offsets=(0, 4)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def string(text):
    return struct.pack("<Q", len(text)) + text


def row(name=b"w", dimensions=(1,), kind=0, offset=0):
    rank = len(dimensions)
    return string(name) + struct.pack(f"<I{rank}QIQ", rank, *dimensions, kind, offset)


def array(key, kind, count, items=b""):
    return string(key) + struct.pack("<IIQ", 9, kind, count) + items


def gguf(rows=(), entries=(), data=bytes(256), version=3, counts=None):
    counts = counts or (len(rows), len(entries))
    header = struct.pack("<4sIQQ", b"GGUF", version, *counts) + b"".join([*entries, *rows])
    return header + bytes(-len(header) % 32) + data
