"""Tells each notice once, and keeps them for the JSON result."""

from calotype import demo
from calotype.cli.terminal import tell
from calotype.cli.wording import in_command_terms


class Notices:
    def __init__(self) -> None:
        self.told: list[str] = []

    def tell(self, notice: str) -> None:
        if (text := in_command_terms(notice)) in self.told:
            return
        self.told.append(text)
        tell(text)
        if notice == demo.NOTICE:
            examples = " or ".join(f'"{prompt}"' for prompt in demo.EXAMPLE_PROMPTS[:2])
            tell(f"Try {examples}. `calotype models` lists real models, for use with --model.")
