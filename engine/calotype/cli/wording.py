"""The engine's messages in the command line's terms."""

from calotype.errors import OptionName, Remedy, Term, worded
from calotype.request import OPTIONS
from calotype.request.options import Several

REMEDIES = {
    Remedy.USE_CPU: "Try --device cpu.",
    Remedy.RETRY_GPU: "Run `calotype devices --retry` to try it again.",
    Remedy.CHOOSE_DEVICE: "See `calotype devices`.",
    Remedy.CHOOSE_MODEL: "`calotype models` lists them.",
    Remedy.DOWNLOAD: "Get it with `calotype download`; `calotype models` lists the names.",
    Remedy.GIVE_PART: "Put what is missing beside the model, or add it with --part.",
    Remedy.GIVE_LORA: "Put it there, or remove the tag and give the file with --lora.",
    Remedy.GIVE_IMAGE: "Give one with --image.",
}


def flag(name: str) -> str:
    """A flag that may be repeated gives one item of its list."""
    if name == "upscale":
        return "`calotype upscale`"
    if name in OPTIONS and isinstance(OPTIONS[name].kind, Several):
        name = name.removesuffix("s")
    return "--" + name.replace("_", "-")


def in_command_terms(message: str) -> str:
    return worded(message, _words_for)


def _words_for(term: Term) -> str:
    if isinstance(term, OptionName):
        return "the prompt" if term.name == "prompt" else flag(term.name)
    return REMEDIES[term]
