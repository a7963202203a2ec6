"""Quantise a checkpoint, a denoiser, T5, Qwen or Mistral into GGUF, or into int8 safetensors."""

import re
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tqdm import tqdm

from calotype import library
from calotype.cli.terminal import show, tell
from calotype.errors import InputError
from calotype.library.conversion import TYPES, plan_conversion
from calotype.models import identify
from calotype.system.files import expanded

_NUMBER_FORMAT = re.compile(
    r"[-_.](bf16|fp?16|fp?32|fp8\w*|int8\w*|(nv|mx)fp\d|i?q\d(_\w+)?)$", re.IGNORECASE
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="FILE|FOLDER|NAME")
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="a file or folder (default: NAME-TYPE.gguf)"
    )
    parser.add_argument(
        "--type",
        type=str.upper,
        choices=TYPES,
        default="Q8_0",
        metavar="TYPE",
        help=f"{', '.join(TYPES)} (default: Q8_0); INT8 is ConvRot, in .safetensors",
    )
    parser.add_argument(
        "--denoiser-only", action="store_true", help="leave out a checkpoint's encoders and VAE"
    )
    parser.add_argument(
        "--fold",
        action="store_true",
        help="quantise a UNet's convolutions too; stable-diffusion.cpp cannot open the result",
    )
    parser.add_argument("--force", action="store_true", help="replace an existing file")


def run(args: Namespace) -> int:
    source = library.resolve(args.model)
    conversion = plan_conversion(
        source, args.type, denoiser_only=args.denoiser_only, fold=args.fold
    )
    try:
        output = _output(source, conversion.suffix, args)
    except OSError as error:
        raise InputError(f"-o {args.output}: {error.strerror}. Choose another place.") from None
    for notice in conversion.notices:
        tell(notice)
    with tqdm(total=conversion.size, unit="B", unit_scale=True, leave=False, disable=None) as bar:
        conversion.write(output, bar.update)
    before, after = identify(source).variant, identify(output).variant
    if before != after:
        tell(f"Only its name says that this model is {before}. Keep that in the new file's name.")
    show(str(output))
    return 0


def _output(source: Path, suffix: str, args: Namespace) -> Path:
    output = expanded(args.output or ".")
    if output.is_dir():
        output /= f"{_NUMBER_FORMAT.sub('', library.display_name(source))}-{args.type}{suffix}"
    if output.suffix.lower() != suffix:
        raise InputError(
            f"-o {output} is neither a folder nor a {suffix} file. End it in {suffix}."
        )
    if output.exists() and output.samefile(source):
        raise InputError(f"{output} is the file being converted. Choose another name with -o.")
    if output.exists() and not args.force:
        raise InputError(f"{output} exists. Choose another name with -o, or add --force.")
    return output
