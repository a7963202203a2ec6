"""What can be said of a LoRA from headers alone."""

from dataclasses import dataclass

_NAMES_SHOWN = 3


@dataclass(frozen=True, kw_only=True)
class LoraReport:
    name: str
    family: str | None  # None if the file does not show it, or Calotype does not run it
    made_for: str | None  # for people: "FLUX.2 klein 9B", "Qwen-Image"
    kinds: tuple[str, ...]  # commonest first: "LoRA", "LoCon", "LoHa", "LoKr", "DoRA", "full"
    rank: int | None  # the commonest
    layers: int
    layers_matched: int | None  # None without a model to match against
    unmatched: tuple[str, ...]
    trigger_words: tuple[str, ...]
    refusal: str | None  # why it cannot be used, and what to do

    @property
    def summary(self) -> str:
        """Such as "SDXL LoHa, rank 32, 1052 of 1052 layers"."""
        what = " ".join(filter(None, (self.made_for, " + ".join(self.kinds) or "adapter")))
        matched = "" if self.layers_matched is None else f"{self.layers_matched} of "
        layers = f"{matched}{self.layers} layer{'s' * (self.layers != 1)}"
        return ", ".join(filter(None, (what, f"rank {self.rank}" if self.rank else "", layers)))

    @property
    def warning(self) -> str | None:
        """What to tell the user when the LoRA is applied only in part."""
        if self.refusal or not self.unmatched:
            return None
        names = ", ".join(f"{name!r:.120}" for name in self.unmatched[:_NAMES_SHOWN])
        more = len(self.unmatched) - _NAMES_SHOWN
        return (
            f"{self.name}: {self.layers_matched} of {self.layers} layers match this model. "
            f"Left out: {names}{f' and {more} more' if more > 0 else ''}."
        )
