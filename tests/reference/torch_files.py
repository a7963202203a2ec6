"""Compares Calotype's reader of torch files with `torch.load(weights_only=True)`.

    python -m tests.reference.torch_files [--check]

It reads files that PyTorch writes here, and the trained ones in ../shared/weights if they are
there. Nothing is stored; with or without --check it checks.
"""

import tempfile
from collections import OrderedDict
from itertools import product
from pathlib import Path

import numpy as np
import torch

from calotype.formats import open_tensors
from tests.reference._options import only_checking

TRAINED = Path(__file__).resolve().parents[3] / "shared" / "weights"


def compare(path, expected):
    found = open_tensors(path).tensors
    assert list(found) == list(expected), path
    for name, tensor in expected.items():
        values = tensor.detach().float().numpy()
        np.testing.assert_array_equal(found[name].array(), values, f"{path} {name}", strict=True)


def state_dict(*, fp8):
    base = torch.randn(4, 6, 3, 3, generator=torch.manual_seed(0)) * 9
    kinds = [torch.float16, torch.bfloat16, torch.float64, torch.int64, torch.int32, torch.bool]
    kinds += [torch.float8_e4m3fn, torch.float8_e5m2] * fp8
    annotated = base.clone()
    annotated.note = "an attribute"
    return OrderedDict(
        {str(kind): base.to(kind) for kind in kinds},
        whole=base,
        shared=base[1:3],
        strided=base[:, ::2, 1].mT,
        channels_last=base.to(memory_format=torch.channels_last),
        expanded=base[0, 0, 0].expand(5, 3),
        scalar=base[3, 5, 2, 2],
        empty=torch.zeros(0, 3),
        parameter=torch.nn.Parameter(base * 2),
        annotated=annotated,
    )


def main():
    only_checking(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.ckpt")
        for as_zip, protocol in product((True, False), (2, 4)):
            options = {"_use_new_zipfile_serialization": as_zip, "pickle_protocol": protocol}
            weights = state_dict(fp8=as_zip)  # PyTorch cannot load fp8 from its older container
            torch.save({"state_dict": weights, "best": np.float64(1), Path: {1}}, path, **options)
            compare(path, weights)
            table = torch.nn.ParameterDict({"*": weights["parameter"]})
            torch.save({"string_to_param": table}, path, **options)
            compare(path, {"string_to_param.*": table["*"]})
    for path in sorted(TRAINED.glob("*.pth")):
        loaded = torch.load(path, "cpu", weights_only=True)
        loaded = loaded.get("params_ema") or loaded.get("params") or loaded
        compare(path, loaded)
        print(f"{path.name}: {len(loaded)} tensors are equal")


if __name__ == "__main__":
    main()
