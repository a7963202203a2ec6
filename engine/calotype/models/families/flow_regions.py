"""Regional prompts in a transformer's sequence: the inputs of several prompts, joined as one."""

from collections.abc import Mapping, Sequence

import numpy as np

from calotype.networks.regions import NOBODY, Numbers, mask_inputs
from calotype.system.arrays import Floats

_OF_TEXT = ("text", "text_present")
_OF_ALL_TOKENS = ("cos", "sin", "key_bias")


def joined(
    plain: Mapping[str, Floats],
    parts: Sequence[Mapping[str, Floats]],
    lengths: Sequence[int],
    owners: Numbers,
    *,
    text_last: bool,
) -> dict[str, Floats]:
    """Each prompt keeps the positions that it has alone. `plain` gives what belongs to no token.

    `owners` are the prompts of the picture's tokens, which its references' follow.
    """
    inputs = dict(plain)

    def in_order(text: Sequence[Floats | Numbers], rest: Floats | Numbers) -> Floats:
        return np.concatenate([rest, *text] if text_last else [*text, rest])

    for name in filter(plain.__contains__, _OF_TEXT):
        inputs[name] = np.concatenate([part[name] for part in parts], int(len(plain[name]) == 1))
    longest = int(np.argmax(lengths))  # a picture's positions may follow the text's
    for name in filter(plain.__contains__, _OF_ALL_TOKENS):
        cuts = [[-length if text_last else length] for length in lengths]
        halves = [np.split(part[name], cut) for part, cut in zip(parts, cuts, strict=True)]
        inputs[name] = in_order([h[text_last] for h in halves], halves[longest][not text_last])

    queries = len(inputs["cos"])
    others = queries - sum(lengths) + len(plain.get("reference_cos", ()))
    of_text = np.repeat(np.arange(len(lengths)), lengths)
    of_others = np.pad(owners, (0, others - len(owners)), constant_values=NOBODY)
    is_text = in_order([np.ones_like(of_text)], np.zeros_like(of_others)) > 0
    all_owners = in_order([of_text], of_others).astype(int)
    return inputs | mask_inputs(all_owners, is_text, inputs.get("key_bias", 0), slice(queries))


def apart(parts: Sequence[Mapping[str, Floats]]) -> dict[str, Floats]:
    """For a network that reads each prompt alone: their inputs under the names of `scope`."""
    return {scope(n) + name: each for n, part in enumerate(parts) for name, each in part.items()}


def scope(number: int) -> str:
    return f"region{number}." if number else ""
