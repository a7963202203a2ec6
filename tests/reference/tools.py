"""What spandrel makes of the tiny and the trained upscalers, and transformers of the depth network.

It also compares the depth network's backbone on the trained weights of facebook/dinov2-small.
"""

import json
import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image

from calotype.formats import open_tensors
from calotype.formats.writers import write_safetensors
from calotype.graph.tensor import Graph, placeholder
from calotype.graph.weights import Weights
from calotype.images.pixels import patches
from calotype.models.tools.maps import resized_positions
from calotype.networks import vision
from calotype.runtime import Runtime
from tests.reference._options import only_checking, quieten
from tests.support import manifests
from tests.support.pictures import psnr
from tests.tools import cases

# spandrel imports torchvision for two architectures that are not compared here.
TORCHVISION = ("", ".transforms", ".transforms.functional")
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
RRDB_NAMES = {  # in the order of the old names' numbers
    "real-esrgan": (r"body.\1.rdb\2.conv\3", "conv_body", "conv_up", "conv_hr"),
    "bsrgan": (r"RRDB_trunk.\1.RDB\2.conv\3", "trunk_conv", "upconv", "HRconv"),
}


def layout_of(network):
    return {name: list(tensor.shape) for name, tensor in network.state_dict().items()}


def as_torch(tensors):
    return {name: torch.from_numpy(values) for name, values in tensors.items()}


def channels_first(pixels):
    return torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255


def rrdb_layout(architectures, name, scale):
    naming = name.rpartition("-")[0]
    fold = 4 // scale if naming == "real-esrgan" else 1
    features = 12 if name == "old-esrgan-1" else 16
    network = architectures.ESRGAN.ESRGAN(
        in_nc=3 * fold**2, num_filters=features, num_blocks=2, scale=scale * fold
    )
    if naming not in RRDB_NAMES:
        return layout_of(network)
    dense, body, up, large = RRDB_NAMES[naming]
    doublings = (scale * fold).bit_length() - 1
    ends = {0: "conv_first", 3 * doublings + 2: large, 3 * doublings + 4: "conv_last"}
    ends |= {3 * number: f"{up}{number}" for number in range(1, doublings + 1)}
    renamed = {}
    for key, shape in layout_of(network).items():
        key = re.sub(r"model\.1\.sub\.(\d+)\.RDB(\d)\.conv(\d)\.0", dense, key)
        key = re.sub(r"model\.1\.sub\.\d+", body, key)
        renamed[re.sub(r"model\.(\d+)", lambda number: ends[int(number[1])], key)] = shape
    return renamed


def upscaler_layout(architectures, name, scale):
    if name == "compact":
        return layout_of(architectures.Compact.Compact(num_feat=24, num_conv=3, upscale=scale))
    if name.startswith("span"):
        sizes = {"num_in_ch": 3, "num_out_ch": 3, "feature_channels": 16, "upscale": scale}
        return layout_of(architectures.SPAN.SPAN(**sizes, norm=name == "span"))
    return rrdb_layout(architectures, name, scale)


def folded_span(spandrel, path):
    """spandrel opens no file of folded layers alone, so they are put into its network."""
    state = spandrel.ModelLoader().load_state_dict_from_file(path)
    network = spandrel.architectures.SPAN.SPAN(
        num_in_ch=3, num_out_ch=3, feature_channels=28
    ).eval()
    network.conv_cat = torch.nn.Conv2d(112, 20, 1)
    network.upsampler[0] = torch.nn.Conv2d(20, 48, 3, padding=1)
    for layer in network.modules():
        layer.update_params = lambda: None
    assert not network.load_state_dict(state, strict=False).unexpected_keys
    return network


def upscaled(layouts):
    sys.modules |= {f"torchvision{name}": mock.MagicMock() for name in TORCHVISION}
    import spandrel

    loader, networks = spandrel.ModelLoader(), {}
    for name, scale in cases.UPSCALERS.items():
        layouts[name] = upscaler_layout(spandrel.architectures, name, scale)
        networks[name] = loader.load_from_state_dict(as_torch(cases.seeded(name, layouts[name])))
        assert networks[name].scale == scale
    networks = {name: described.model for name, described in networks.items()}
    if manifests.FOLDER.is_dir():
        for name in ("trained-rrdb", "trained-compact"):
            networks[name] = loader.load_from_file(cases.file(name)).model
        networks["trained-span"] = folded_span(spandrel, cases.file("trained-span"))
    pixels = channels_first(cases.picture(23, 18))
    outputs = {
        name: network.eval()(pixels)[0].permute(1, 2, 0) for name, network in networks.items()
    }
    return {name: (each.clamp(0, 1) * 255).round().byte().numpy() for name, each in outputs.items()}


def standardised(pixels):
    mean, deviation = (torch.tensor(each).view(3, 1, 1) for each in IMAGENET)
    return (channels_first(pixels) - mean) / deviation


def depth(layouts):
    backbone = transformers.Dinov2Config(
        hidden_size=32,
        num_hidden_layers=8,
        image_size=56,
        patch_size=14,
        out_indices=[2, 4, 6, 8],
        reshape_hidden_states=False,
        **cases.DEPTH_CONFIG["backbone_config"],
    )
    sizes = {"neck_hidden_sizes": [8, 16, 16, 24], "fusion_hidden_size": 16, "head_hidden_size": 8}
    config = transformers.DepthAnythingConfig(
        backbone_config=backbone, reassemble_hidden_size=32, **sizes
    )
    network = transformers.DepthAnythingForDepthEstimation(config)
    with TemporaryDirectory() as folder:  # only saving gives the names of the published file
        network.save_pretrained(folder)
        saved = open_tensors(Path(folder) / "model.safetensors").tensors
        layouts["depth"] = {name: list(tensor.shape) for name, tensor in saved.items()}
        write_safetensors(
            Path(folder) / "model.safetensors", cases.seeded("depth", layouts["depth"])
        )
        network = network.from_pretrained(folder).eval()
        picture = Image.fromarray(cases.picture(*cases.DEPTH_SIZE))
        seen = np.array(picture.resize((98, 56), Image.Resampling.BICUBIC))
        near = network(standardised(seen)).predicted_depth[0].numpy()
    near = np.asarray(Image.fromarray(near).resize(picture.size, Image.Resampling.BICUBIC))
    return ((near - near.min()) / np.ptp(near) * 255).round().astype(np.uint8)


def check_trained_backbone(model="facebook/dinov2-small"):
    rows, columns = 9, 13
    pixels = cases.picture(14 * columns, 14 * rows)
    expected = transformers.Dinov2Model.from_pretrained(model)(standardised(pixels))[0].numpy()
    w = Weights(open_tensors(hf_hub_download(model, "model.safetensors")).tensors)
    table = w.stored("embeddings.position_embeddings").array()
    inputs = {
        "patches": patches(pixels, 14, *IMAGENET),
        "positions": resized_positions(table, rows, columns),
    }
    states = vision.dinov2(w, *(placeholder(name, x.shape) for name, x in inputs.items()), heads=6)
    error = Runtime(device="cpu").run(Graph(model, {"x": states[-1]}), inputs)["x"] - expected
    ratio = 10 * np.log10(np.sum(expected**2) / np.sum(error**2))
    print(f"{model}: {ratio:.1f} dB")
    assert ratio >= 60


def store_or_compare(group, check, layouts, pictures):
    if not check:
        np.savez_compressed(cases.DATA / f"{group}.npz", layouts=json.dumps(layouts), **pictures)
    assert json.loads(str(cases.stored(group)["layouts"])) == layouts
    for name, pixels in pictures.items():
        assert psnr(pixels, cases.stored(group)[name]) > 60, f"{name} in {group} is out of date"


@torch.no_grad()
def main():
    check = only_checking(__doc__)
    quieten(transformers)
    check_trained_backbone()
    layouts = {}
    store_or_compare("tools", check, layouts, {"depth": depth(layouts)} | upscaled(layouts))


if __name__ == "__main__":
    main()
