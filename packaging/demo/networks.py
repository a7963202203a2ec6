"""Stable Diffusion 1 in miniature. Attribute paths are the tensor names of an ldm checkpoint."""

import itertools
import math

import torch
from torch import Tensor, nn
from torch.nn import functional

GROUPS = 8
TEXT_WIDTH, TEXT_HEADS, TEXT_LAYERS = 32, 2, 3
VOCABULARY, CONTEXT = 49408, 77
UNET_WIDTHS, UNET_HEADS = (64, 96, 128), 4
TIME_WIDTH = 4 * UNET_WIDTHS[0]
HINT_WIDTHS = (16, 16, 32, 96)
VAE_WIDTHS = (16, 32, 64, 64)
LATENT_SCALE = 0.18215


def named(**children: nn.Module) -> nn.ModuleDict:
    return nn.ModuleDict(children)


def conv(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2)


def zeroed(layer: nn.Conv2d) -> nn.Conv2d:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def attend(q: Tensor, k: Tensor, v: Tensor, heads: int, causal: bool = False) -> Tensor:
    q, k, v = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in (q, k, v))
    mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=causal)
    return mixed.transpose(1, 2).flatten(2)


def to_tokens(x: Tensor) -> Tensor:
    return x.flatten(2).transpose(1, 2).contiguous()


class Norm(nn.GroupNorm):
    """Stays in the input's precision, where autocast would double the memory traffic."""

    def __init__(self, width: int, eps: float = 1e-6) -> None:
        super().__init__(GROUPS, width, eps)

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            weight, bias = self.weight.to(x.dtype), self.bias.to(x.dtype)
            return functional.group_norm(x, GROUPS, weight, bias, self.eps)


class TextLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        width = TEXT_WIDTH
        self.layer_norm1, self.layer_norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.self_attn = named(
            **{f"{name}_proj": nn.Linear(width, width) for name in ("q", "k", "v", "out")}
        )
        self.mlp = named(fc1=nn.Linear(width, 4 * width), fc2=nn.Linear(4 * width, width))

    def forward(self, x: Tensor) -> Tensor:
        h = self.layer_norm1(x)
        q, k, v = (self.self_attn[f"{name}_proj"](h) for name in "qkv")
        x = x + self.self_attn.out_proj(attend(q, k, v, TEXT_HEADS, causal=True))
        h = self.mlp.fc1(self.layer_norm2(x))
        return x + self.mlp.fc2(h * torch.sigmoid(1.702 * h))


class TextEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embeddings = named(
            token_embedding=nn.Embedding(VOCABULARY, TEXT_WIDTH),
            position_embedding=nn.Embedding(CONTEXT, TEXT_WIDTH),
        )
        nn.init.normal_(self.embeddings.position_embedding.weight, std=0.02)
        self.encoder = named(layers=nn.Sequential(*(TextLayer() for _ in range(TEXT_LAYERS))))
        self.final_layer_norm = nn.LayerNorm(TEXT_WIDTH)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.embeddings.token_embedding(ids) + self.embeddings.position_embedding.weight
        return self.final_layer_norm(self.encoder.layers(x))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.in_layers = nn.Sequential(Norm(inputs, 1e-5), nn.SiLU(), conv(inputs, outputs))
        self.emb_layers = nn.Sequential(nn.SiLU(), nn.Linear(TIME_WIDTH, outputs))
        self.out_layers = nn.Sequential(
            Norm(outputs, 1e-5), nn.SiLU(), nn.Identity(), zeroed(conv(outputs, outputs))
        )
        self.skip_connection = nn.Identity() if inputs == outputs else conv(inputs, outputs, 1)

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        h = self.in_layers(x) + self.emb_layers(time)[..., None, None]
        return self.skip_connection(x) + self.out_layers(h)


class Attention(nn.Module):
    def __init__(self, width: int, source_width: int) -> None:
        super().__init__()
        self.to_q = nn.Linear(width, width, bias=False)
        self.to_k = nn.Linear(source_width, width, bias=False)
        self.to_v = nn.Linear(source_width, width, bias=False)
        self.to_out = nn.Sequential(nn.Linear(width, width))

    def forward(self, x: Tensor, source: Tensor) -> Tensor:
        return self.to_out(attend(self.to_q(x), self.to_k(source), self.to_v(source), UNET_HEADS))


class Transformer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = Norm(width)
        self.proj_in, self.proj_out = conv(width, width, 1), zeroed(conv(width, width, 1))
        gated = named(proj=nn.Linear(width, 8 * width))
        block = named(
            **{f"norm{index}": nn.LayerNorm(width) for index in (1, 2, 3)},
            attn1=Attention(width, width),
            attn2=Attention(width, TEXT_WIDTH),
            ff=named(net=nn.ModuleList([gated, nn.Identity(), nn.Linear(4 * width, width)])),
        )
        self.transformer_blocks = nn.ModuleList([block])

    def forward(self, x: Tensor, text: Tensor) -> Tensor:
        block = self.transformer_blocks[0]
        h = to_tokens(self.proj_in(self.norm(x)))
        normed = block.norm1(h)
        h = h + block.attn1(normed, normed)
        h = h + block.attn2(block.norm2(h), text)
        value, gate = block.ff.net[0].proj(block.norm3(h)).chunk(2, -1)
        h = h + block.ff.net[2](value * functional.gelu(gate))
        return x + self.proj_out(h.transpose(1, 2).reshape(x.shape))


class Downsample(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.op = conv(width, width, stride=2)

    def forward(self, x: Tensor) -> Tensor:
        return self.op(x)


class Upsample(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = conv(width, width)

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            x = functional.interpolate(x, scale_factor=2.0)
        return self.conv(x)


class Block(nn.ModuleList):
    def forward(self, x: Tensor, time: Tensor, text: Tensor) -> Tensor:
        for layer in self:
            if isinstance(layer, Residual):
                x = layer(x, time)
            elif isinstance(layer, Transformer):
                x = layer(x, text)
            else:
                x = layer(x)
        return x


class Descent(nn.Module):
    """The UNet's first half: one residual block a level, and attention on all but the finest."""

    def __init__(self) -> None:
        super().__init__()
        fine, middle, coarse = UNET_WIDTHS
        self.time_embed = nn.Sequential(
            nn.Linear(fine, TIME_WIDTH), nn.SiLU(), nn.Linear(TIME_WIDTH, TIME_WIDTH)
        )
        down = [
            [conv(4, fine)],
            [Residual(fine, fine)],
            [Downsample(fine)],
            [Residual(fine, middle), Transformer(middle)],
            [Downsample(middle)],
            [Residual(middle, coarse), Transformer(coarse)],
        ]
        self.input_blocks = nn.ModuleList(map(Block, down))
        self.middle_block = Block(
            [Residual(coarse, coarse), Transformer(coarse), Residual(coarse, coarse)]
        )

    def embed(self, timestep: Tensor) -> Tensor:
        half = UNET_WIDTHS[0] // 2
        rates = torch.exp(torch.arange(half, device=timestep.device) * (-math.log(10000) / half))
        angles = timestep[:, None] * rates
        return self.time_embed(torch.cat([angles.cos(), angles.sin()], 1))

    def descend(
        self, x: Tensor, time: Tensor, text: Tensor, hint: Tensor | float = 0
    ) -> list[Tensor]:
        """The skips, and last the middle block's output."""
        first, *blocks = self.input_blocks
        outputs = [first(x, time, text) + hint]
        for block in (*blocks, self.middle_block):
            outputs.append(block(outputs[-1], time, text))
        return outputs


class UNet(Descent):
    def __init__(self) -> None:
        super().__init__()
        fine, middle, coarse = UNET_WIDTHS
        up = [
            [Residual(coarse + coarse, coarse), Transformer(coarse)],
            [Residual(coarse + middle, coarse), Transformer(coarse), Upsample(coarse)],
            [Residual(coarse + middle, middle), Transformer(middle)],
            [Residual(middle + fine, middle), Transformer(middle), Upsample(middle)],
            [Residual(middle + fine, fine)],
            [Residual(fine + fine, fine)],
        ]
        self.output_blocks = nn.ModuleList(map(Block, up))
        self.out = nn.Sequential(Norm(fine, 1e-5), nn.SiLU(), zeroed(conv(fine, 4)))

    def forward(
        self, x: Tensor, timestep: Tensor, text: Tensor, control: list[Tensor] | None = None
    ) -> Tensor:
        time = self.embed(timestep)
        skips = self.descend(x, time, text)
        if control:
            skips = [skip + added for skip, added in zip(skips, control, strict=True)]
        x = skips.pop()
        for block in self.output_blocks:
            x = block(torch.cat([x, skips.pop()], 1), time, text)
        return self.out(x)


class ControlNet(Descent):
    def __init__(self) -> None:
        super().__init__()
        fine, middle, coarse = UNET_WIDTHS
        layers = [conv(3, HINT_WIDTHS[0]), nn.SiLU()]
        for narrow, wide in itertools.pairwise(HINT_WIDTHS):
            layers += [conv(narrow, narrow), nn.SiLU(), conv(narrow, wide, stride=2), nn.SiLU()]
        self.input_hint_block = nn.Sequential(*layers, conv(HINT_WIDTHS[-1], fine))
        # With PyTorch's smaller default, a thin line would fade away before the last layer.
        for layer in self.input_hint_block[::2]:
            nn.init.normal_(layer.weight, std=(3 / layer.weight[0].numel()) ** 0.5)
            nn.init.zeros_(layer.bias)
        *exits, self.middle_block_out = (
            nn.Sequential(zeroed(conv(width, width, 1)))
            for width in (fine, fine, fine, middle, middle, coarse, coarse)
        )
        self.zero_convs = nn.ModuleList(exits)

    def forward(self, x: Tensor, timestep: Tensor, text: Tensor, hint: Tensor) -> list[Tensor]:
        embedded = self.input_hint_block(hint).contiguous()
        outputs = self.descend(x, self.embed(timestep), text, embedded)
        layers = (*self.zero_convs, self.middle_block_out)
        return [layer(output) for layer, output in zip(layers, outputs, strict=True)]


class CodecResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.norm1, self.conv1 = Norm(inputs), conv(inputs, outputs)
        self.norm2, self.conv2 = Norm(outputs), zeroed(conv(outputs, outputs))
        self.nin_shortcut = nn.Identity() if inputs == outputs else conv(inputs, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        h = self.conv1(functional.silu(self.norm1(x)))
        return self.nin_shortcut(x) + self.conv2(functional.silu(self.norm2(h)))


class CodecMiddle(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.block_1, self.block_2 = CodecResidual(width, width), CodecResidual(width, width)
        self.attn_1 = named(
            norm=Norm(width),
            **{name: conv(width, width, 1) for name in "qkv"},
            proj_out=zeroed(conv(width, width, 1)),
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.block_1(x)
        normed = self.attn_1.norm(x)
        q, k, v = (to_tokens(self.attn_1[name](normed)) for name in "qkv")
        mixed = attend(q, k, v, heads=1).transpose(1, 2).reshape(x.shape).contiguous()
        return self.block_2(x + self.attn_1.proj_out(mixed))


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        previous = VAE_WIDTHS[0]
        self.conv_in = conv(3, previous)
        self.down = nn.ModuleList()
        for index, width in enumerate(VAE_WIDTHS):
            level = named(block=nn.Sequential(CodecResidual(previous, width)))
            if index < len(VAE_WIDTHS) - 1:
                level["downsample"] = named(conv=nn.Conv2d(width, width, 3, stride=2))
            self.down.append(level)
            previous = width
        self.mid = CodecMiddle(previous)
        self.norm_out, self.conv_out = Norm(previous), conv(previous, 8)

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv_in(x)
        for level in self.down:
            x = level.block(x)
            if "downsample" in level:
                x = level.downsample.conv(functional.pad(x, (0, 1, 0, 1)))
        return self.conv_out(functional.silu(self.norm_out(self.mid(x))))


class Decoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        coarse = VAE_WIDTHS[-1]
        self.conv_in = conv(4, coarse)
        self.mid = CodecMiddle(coarse)
        self.up = nn.ModuleList()
        for width, previous in zip(VAE_WIDTHS, (*VAE_WIDTHS[1:], coarse), strict=True):
            blocks = nn.Sequential(CodecResidual(previous, width), CodecResidual(width, width))
            self.up.append(
                named(block=blocks, upsample=Upsample(width)) if self.up else named(block=blocks)
            )
        self.norm_out, self.conv_out = Norm(VAE_WIDTHS[0]), conv(VAE_WIDTHS[0], 3)

    def forward(self, x: Tensor) -> Tensor:
        x = self.mid(self.conv_in(x))
        for level in self.up[::-1]:
            x = level.block(x)
            if "upsample" in level:
                x = level.upsample(x)
        return self.conv_out(functional.silu(self.norm_out(x)))


class Autoencoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.decoder = Encoder(), Decoder()
        self.quant_conv, self.post_quant_conv = conv(8, 8, 1), conv(4, 4, 1)
        for layer in (self.quant_conv, self.post_quant_conv):
            nn.init.dirac_(zeroed(layer).weight)

    def encode(self, pixels: Tensor) -> Tensor:
        return self.quant_conv(self.encoder(pixels))[:, :4].float()

    def decode(self, latent: Tensor) -> Tensor:
        return self.decoder(self.post_quant_conv(latent)).float()

    @torch.no_grad()
    def adopt_convention(self) -> None:
        """Training used the denoiser's scale and no variance; a checkpoint's VAE has its own."""
        self.quant_conv.weight /= LATENT_SCALE
        self.quant_conv.bias /= LATENT_SCALE
        self.post_quant_conv.weight *= LATENT_SCALE
        self.quant_conv.weight[4:], self.quant_conv.bias[4:] = 0, -20


class Checkpoint(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.cond_stage_model = named(transformer=named(text_model=TextEncoder()))
        self.model = named(diffusion_model=UNet())
        self.first_stage_model = Autoencoder()

    @property
    def text_encoder(self) -> TextEncoder:
        return self.cond_stage_model.transformer.text_model

    def forward(self, noisy: Tensor, timestep: Tensor, ids: Tensor) -> Tensor:
        """The velocity."""
        return self.model.diffusion_model(noisy, timestep, self.text_encoder(ids)).float()
