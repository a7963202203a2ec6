"""Says what a file is when it is not a model that Calotype reads."""

import re

from calotype.formats.limits import Unusable

_SIGNATURES = {
    rb"\Z": "is empty. Download it again.",
    rb"\x80[\x02-\x05]": (
        "is a Python pickle that PyTorch did not write. Choose a .safetensors or .gguf file."
    ),
    rb"version https://git-lfs": (
        "is a Git LFS pointer, not the model itself. Run `git lfs pull`, or download the file."
    ),
    rb"(\xef\xbb\xbf)?\s*<": (
        "is a web page, not a model; the site probably asked for a login. "
        "Download the file itself, signed in if need be."
    ),
    rb"(\xef\xbb\xbf)?\s*[{\[]": (
        "is JSON text, not a model; it may be a site's error message. "
        "Choose or download the .safetensors or .gguf file."
    ),
    rb"\x89PNG|\xff\xd8\xff|RIFF....WEBP": (
        "is a picture, not a model. Choose a .safetensors or .gguf file."
    ),
    rb"\x00{16}": "begins with only zeros, as an unfinished download does. Download it again.",
}


def not_a_model(start: bytes) -> Unusable:
    for signature, explanation in _SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            return Unusable(explanation)
    return Unusable("is neither a safetensors, a GGUF nor a PyTorch file. Choose one of those.")
