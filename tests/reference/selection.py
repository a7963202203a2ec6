"""Makes tests/selection/data, and compares the trained SAM 2.1 tiny (156 MB) with transformers'.

transformers has no BiRefNet, so it is written out here as its paper has it, with nothing folded,
and with Swin's windows rolled and masked.
"""

import json
from pathlib import Path

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image
from torch.nn import functional

from calotype import Engine, Request
from calotype.images import load_photo
from calotype.images.pixels import IMAGENET_COLOURS
from calotype.request.marks import Marks
from calotype.system.files import asset
from tests.reference._options import only_checking, quieten
from tests.reference._outputs import save_and_compare
from tests.selection import cases


def seen(pixels, side):
    square = np.array(Image.fromarray(pixels).resize((side, side), Image.Resampling.BILINEAR))
    standard = (square / 255 - IMAGENET_COLOURS[0]) / IMAGENET_COLOURS[1]
    return torch.tensor(standard).float().permute(2, 0, 1)[None]


def sam_logits(network, features, marks, scale, previous=None):
    points, labels = [*marks.at, *marks.not_at], [1] * len(marks.at) + [0] * len(marks.not_at)
    found = network(
        image_embeddings=features,
        input_points=torch.tensor([[points]]) * torch.tensor(scale) if points else None,
        input_labels=torch.tensor([[labels]]) if points else None,
        input_boxes=marks.box and torch.tensor([[marks.box]]) * torch.tensor(scale * 2),
        input_masks=None if previous is None else torch.tensor(previous)[None, None],
        multimask_output=marks.is_ambiguous,
    )
    return found.pred_masks[0, 0, found.iou_scores.argmax()].numpy()


def seeded_sam():
    widths = [12, 24, 48, 96]
    backbone = {"hidden_size": 12, "embed_dim_per_stage": widths, "blocks_per_stage": [1, 2, 3, 2]}
    config = transformers.Sam2Config(
        vision_config={
            "backbone_config": transformers.Sam2HieraDetConfig(**backbone, **cases.HIERA),
            "backbone_channel_list": widths[::-1],
            "backbone_feature_sizes": [[32, 32], [16, 16], [8, 8]],
            "fpn_hidden_size": 32,
        },
        prompt_encoder_config={"hidden_size": 32, "image_size": cases.SIDE},
        mask_decoder_config=cases.SAM_CONFIG["mask_decoder_config"]
        | {"hidden_size": 32, "mlp_dim": 64, "iou_head_hidden_dim": 32},
    )
    network = transformers.Sam2Model(config).eval()
    shapes = {name: list(tensor.shape) for name, tensor in network.state_dict().items()}
    network.load_state_dict({k: torch.tensor(v) for k, v in cases.sam_tensors(shapes).items()})
    features = network.get_image_embeddings(seen(cases.photo(), cases.SIDE))
    scale = [cases.SIDE / side for side in cases.SIZE]
    found = {name: sam_logits(network, features, m, scale) for name, m in cases.MARKS.items()}
    found["refined"] = sam_logits(network, features, cases.MARKS["all"], scale, found["point"])
    return found | {"sam shapes": np.frombuffer(json.dumps(shapes).encode(), np.int8)}


def check_trained_sam(name="facebook/sam2.1-hiera-tiny"):
    photo = load_photo(asset("samples") / "example-1.jpg")
    (width, height), machine = photo.size, Request(device="cpu")
    network = transformers.Sam2Model.from_pretrained(name).eval()
    features = network.get_image_embeddings(seen(photo.srgb(), 1024))
    with Engine() as engine:
        file = Path(hf_hub_download(name, "model.safetensors"))
        encoded = engine.selector().encode(machine, file, photo.srgb())
        for marks in (Marks([(width / 2, height / 8)]), Marks(box=(0, height / 2, width, height))):
            logits = sam_logits(network, features, marks, [1024 / width, 1024 / height])
            theirs = np.array(Image.fromarray(logits).resize(photo.size, Image.BILINEAR)) > 0
            ours = engine.selector().objects(machine, encoded, marks)[0].mask(photo) > 127
            overlap = (ours & theirs).sum() / (ours | theirs).sum()
            print(f"{name}: IoU {overlap:.4f}")
            assert overlap >= 0.98


class BiRefNet:
    def __init__(self, tensors):
        self.w = {name: torch.tensor(values) for name, values in tensors.items()}

    def __call__(self, image):
        half = resized(image, image.shape[-1] // 2)
        pairs = zip(self.swin(image), self.swin(half), strict=True)
        levels = [torch.cat([x, resized(y, x.shape[-1])], 1) for x, y in pairs]
        x = torch.cat([resized(level, levels[3].shape[-1]) for level in levels], 1)
        x = self.block("squeeze_module.0", x)
        for n in (4, 3, 2, 1):
            x = self.block(f"decoder.decoder_block{n}", self.with_tiles(n + 1, x, image))
            if n > 1:
                gate = self.conv(f"decoder.gdt_convs_{n}.0", x)
                gate = self.activated(f"decoder.gdt_convs_{n}.1", gate)
                x = x * self.conv(f"decoder.gdt_convs_attn_{n}.0", gate).sigmoid()
                lateral = self.conv(f"decoder.lateral_block{n}.conv", levels[n - 2])
                x = resized(x, lateral.shape[-1]) + lateral
        x = self.with_tiles(1, resized(x, image.shape[-1]), image)
        return self.conv("decoder.conv_out1.0", x)[0, 0].numpy()

    def of(self, name):
        return self.w[f"{name}.weight"], self.w.get(f"{name}.bias")

    def conv(self, name, x):
        return functional.conv2d(x, *self.of(name), padding="same")

    def norm(self, name, x):
        return functional.layer_norm(x, x.shape[-1:], *self.of(name))

    def linear(self, name, x):
        return functional.linear(x, *self.of(name))

    def batch_norm(self, name, x):
        statistics = (self.w[f"{name}.running_{each}"] for each in ("mean", "var"))
        return functional.batch_norm(x, *statistics, *self.of(name))

    def activated(self, name, x):
        return self.batch_norm(name, x).relu()

    def with_tiles(self, number, x, image):
        side, name = x.shape[-1], f"decoder.ipt_blk{number}"
        tiles = image.unfold(2, side, side).unfold(3, side, side).reshape(1, -1, side, side)
        return torch.cat([x, self.conv(f"{name}.conv_out", self.conv(f"{name}.conv1", tiles))], 1)

    def block(self, name, x):
        x, pyramid = (
            self.activated(f"{name}.bn_in", self.conv(f"{name}.conv_in", x)),
            f"{name}.dec_att",
        )
        names = [f"{pyramid}.aspp1", *(f"{pyramid}.aspp_deforms.{n}" for n in range(3))]
        parts = [self.activated(f"{n}.bn", self.deformable(f"{n}.atrous_conv", x)) for n in names]
        mean = self.conv(f"{pyramid}.global_avg_pool.1", x.mean((2, 3), keepdim=True))
        parts.append(self.activated(f"{pyramid}.global_avg_pool.2", mean).expand_as(parts[0]))
        x = self.activated(f"{pyramid}.bn1", self.conv(f"{pyramid}.conv1", torch.cat(parts, 1)))
        return self.batch_norm(f"{name}.bn_out", self.conv(f"{name}.conv_out", x))

    def deformable(self, name, x):
        kernel, size = self.w[f"{name}.regular_conv.weight"], x.shape[-1]
        offsets = self.conv(f"{name}.offset_conv", x)[0].unflatten(0, (-1, 2))
        gains, total = 2 * self.conv(f"{name}.modulator_conv", x).sigmoid(), 0
        for tap, corner in enumerate(np.ndindex(kernel.shape[2:])):
            grid = np.indices((size, size)) + np.reshape(corner, (2, 1, 1)) - kernel.shape[2] // 2
            places = (offsets[tap] + torch.tensor(grid)).flip(0).permute(1, 2, 0)[None]
            read = functional.grid_sample(x, (2 * places + 1) / size - 1, align_corners=False)
            total += torch.einsum("oc,bcyx->boyx", kernel[(..., *corner)], read * gains[:, tap])
        return total

    def swin(self, image):
        x = functional.conv2d(image, *self.of("bb.patch_embed.proj"), stride=4)[0].permute(1, 2, 0)
        x = self.norm("bb.patch_embed.norm", x)
        for level in range(4):
            stage = f"bb.layers.{level}"
            for shift in (0, 1):
                name = f"{stage}.blocks.{shift}"
                x = x + self.attention(f"{name}.attn", self.norm(f"{name}.norm1", x), shift)
                hidden = self.linear(f"{name}.mlp.fc1", self.norm(f"{name}.norm2", x))
                x = x + self.linear(f"{name}.mlp.fc2", functional.gelu(hidden))
            yield self.norm(f"bb.norm{level}", x).permute(2, 0, 1)[None]
            if level < 3:
                x = torch.cat([x[::2, ::2], x[1::2, ::2], x[::2, 1::2], x[1::2, 1::2]], -1)
                x = self.linear(
                    f"{stage}.downsample.reduction", self.norm(f"{stage}.downsample.norm", x)
                )

    def attention(self, name, x, shift, side=3):
        size, table = len(x), self.w[f"{name}.relative_position_bias_table"]
        count = -(-size // side)

        def windows(image):
            rolled = image.roll((-shift, -shift), (0, 1))
            return rolled.reshape(count, side, count, side, -1).transpose(1, 2).flatten(2, 3)

        x = windows(functional.pad(x, (0, 0, 0, -size % side, 0, -size % side)))
        wraps = windows(torch.tensor(np.indices((count * side,) * 2) < shift).permute(1, 2, 0))
        apart = (wraps[:, :, :, None] != wraps[:, :, None]).any(-1)[:, :, None]
        cells = np.indices((side, side)).reshape(2, -1, 1)
        down, across = cells - cells.swapaxes(1, 2) + side - 1
        bias = table[down * (2 * side - 1) + across].permute(2, 0, 1) - 100 * apart
        qkv = self.linear(f"{name}.qkv", x).unflatten(-1, (3, table.shape[1], -1))
        x = functional.scaled_dot_product_attention(*qkv.permute(3, 0, 1, 4, 2, 5), bias)
        x = x.transpose(2, 3).reshape(count, count, side, side, -1).transpose(1, 2)
        x = x.reshape(count * side, count * side, -1).roll((shift, shift), (0, 1))
        return self.linear(f"{name}.proj", x[:size, :size])


def resized(x, side):
    return functional.interpolate(x, (side, side), mode="bilinear", align_corners=True)


@torch.no_grad()
def main():
    check = only_checking(__doc__)
    quieten(transformers)
    subject = BiRefNet(cases.birefnet_tensors())(seen(cases.photo(), cases.SIDE))
    save_and_compare(seeded_sam() | {"subject": subject}, cases.STORED, check=check)
    check_trained_sam()


if __name__ == "__main__":
    main()
