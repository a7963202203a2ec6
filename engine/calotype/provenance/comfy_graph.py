"""The graph that ComfyUI stores as `prompt`: which nodes ran, and what values reached them."""

import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from calotype.images.fields import MAX_TEXT_BYTES
from calotype.provenance.settings import real, whole

MAX_DEPTH = 64  # of nodes that compute one value
MAX_NODES = 5000

_VALUE_KEYS = (
    *("populated_text", "value", "text", "string", "prompt", "positive", "negative", "source"),
    *("seed", "noise_seed", "int", "integer", "float", "number", "boolean"),
)
_PIECE = re.compile(r"(?:string|text|prompt)_?(?:[a-z]|\d+)")
_CONDITIONS = ("switch", "boolean", "cond", "condition", "boolean_value")
_BRANCHES = (("on_false", "on_true"), ("ff_value", "tt_value"), ("input_false", "input_true"))
_SELECTORS = ("select", "Input", "index")


@dataclass(frozen=True, eq=False)
class Node:
    kind: str
    inputs: dict[str, Any]


class ComfyGraph:
    def __init__(self, graph: dict[str, Any]) -> None:
        self.nodes = {
            key: Node(str(node.get("class_type"))[:100], node["inputs"])
            for key, node in list(graph.items())[:MAX_NODES]
            if isinstance(node, dict) and isinstance(node.get("inputs"), dict)
        }
        self.passing: set[Node] = set()  # nodes that only hand on a value
        self.understood: set[Node] = set()  # those that a reader has turned into settings
        self.heeded: set[tuple[Node, str]] = set()  # each input whose value was asked for
        #: Those whose result was made at run time, so that a value is missing or a guess.
        self.computing: set[Node] = set()
        self._values: dict[tuple[Node, str], object] = {}
        self._choices: dict[Node, str | None] = {}
        self._depth = 0
        self._text_left = 4 * MAX_TEXT_BYTES

    def linked(self, value: object) -> Node | None:
        match value:
            case [str() | int() as key, int()]:
                return self.nodes.get(str(key))
        return None

    def upstream(self, *starts: Node, skip: Collection[str] = ()) -> list[Node]:
        """`starts` and all that feeds them, nearest first, along the branches that were chosen."""
        found, seen = list(starts), set(starts)
        for node in found:
            choice = self._choice(node)
            for key in [choice] if choice else node.inputs:
                source = self.linked(node.inputs.get(key))
                if source and source not in seen and key not in skip:
                    seen.add(source)
                    found.append(source)
        return found

    def value(self, node: Node, key: str) -> object:
        """The number, text or switch at an input. None if the file does not hold it."""
        given = node.inputs.get(key)
        self.heeded.add((node, key))
        if (source := self.linked(given)) is None:
            return None if isinstance(given, list | dict) else given
        if (source, key) not in self._values and self._depth < MAX_DEPTH:
            self._values[source, key] = None  # so that a cycle ends
            self._depth += 1
            self._values[source, key] = self._output(source, key)
            self._depth -= 1
        return self._values.get((source, key))

    def values(self, nodes: list[Node], *keys: str) -> Iterator[object]:
        found = (self.value(node, key) for node in nodes for key in keys if key in node.inputs)
        return (value for value in found if value is not None)

    def _output(self, node: Node, wanted: str) -> object:
        if choice := self._choice(node):
            # A branch that rewrites a prompt at run time has its original on the other one.
            others = (key for pair in _BRANCHES if choice in pair for key in pair)
            return next(self.values([node], choice, *others), None)
        if (text := self._text(node)) is not None:
            self.passing.add(node)
            return text
        if node.kind == "ResolutionSelector" and (side := self._selected_side(node, wanted)):
            self.passing.add(node)
            return side
        names = {key.lower(): key for key in node.inputs}
        key = next((names[name] for name in (wanted, *_VALUE_KEYS) if name in names), None)
        plain = len(node.inputs) == 1 or key == "populated_text" or node.kind.startswith("ShowText")
        if len(node.inputs) == 1:
            key = next(iter(node.inputs))
        if key and (plain or (key == wanted and not isinstance(node.inputs[key], str | list))):
            self.passing.add(node)
            return self.value(node, key)
        if key == wanted and wanted not in ("text", "prompt"):  # one of a bundle of settings
            return self.value(node, key)
        self.computing.add(node)
        guess = node.inputs.get(key or "")
        return None if isinstance(guess, list | dict) else guess

    def _selected_side(self, node: Node, wanted: str) -> int | None:
        shape = re.match(r"([1-9]\d?):([1-9]\d?)", str(self.value(node, "aspect_ratio")))
        area, multiple = real(self.value(node, "megapixels")), whole(self.value(node, "multiple"))
        if not (shape and area and 0 < area < 1000 and wanted in ("width", "height")):
            return None
        width, height, multiple = int(shape[1]), int(shape[2]), multiple or 8
        unit = math.sqrt(area * 2**20 / (width * height))
        return round((width if wanted == "width" else height) * unit / multiple) * multiple

    def _text(self, node: Node) -> str | None:
        """What a node that joins or replaces text gives."""
        if node.kind == "StringReplace":
            whole, old, new = (self.value(node, key) for key in ("string", "find", "replace"))
            if not (isinstance(whole, str) and isinstance(old, str) and isinstance(new, str)):
                return None
            pieces, glue = whole.split(old) if old else [whole], new
        elif re.search("concat|join", node.kind, re.IGNORECASE):
            keys = sorted(filter(_PIECE.fullmatch, node.inputs), key=lambda key: (len(key), key))
            if not (pieces := [str(piece) for piece in self.values([node], *keys)]):
                return None
            glue = str(next(self.values([node], "delimiter", "separator"), ""))
            if self.value(node, "clean_whitespace") == "true":
                pieces = list(filter(None, map(str.strip, pieces)))
        else:
            return None
        self._text_left -= sum(map(len, pieces)) + len(glue) * len(pieces)
        return glue.join(pieces) if self._text_left > 0 else None

    def _choice(self, node: Node) -> str | None:
        """The input that a switch passes on."""
        if node not in self._choices:
            self._choices[node] = None  # so that a cycle ends
            self._choices[node] = self._chosen_input(node)
            if self._choices[node]:
                self.passing.add(node)
        return self._choices[node]

    def _chosen_input(self, node: Node) -> str | None:
        for pair in _BRANCHES:
            if not node.inputs.keys().isdisjoint(pair):
                condition = next(self.values([node], *_CONDITIONS), None)
                return pair[condition] if isinstance(condition, bool) else None
        if "switch" not in node.kind.lower():
            return None
        numbered = [key for key in node.inputs if key[-1:].isdecimal()]
        if node.kind.startswith("Any Switch"):  # rgthree's takes the first that is connected
            return min(numbered, default=None)
        number = next(self.values([node], *_SELECTORS), None)
        return next(
            (key for key in numbered if re.sub(r"^\D*0*(?=\d)", "", key) == str(number)), None
        )
