"""The LoRAs and embeddings that a request's prompts ask for, and what is ignored in them."""

import re
from collections.abc import Callable
from pathlib import Path

from calotype.adapters.lora import open_embedding
from calotype.errors import InputError, Message, NotInstalled, Remedy
from calotype.formats.shards import display_name
from calotype.library.folders import USUAL_FOLDERS
from calotype.library.lookup import find, left_out
from calotype.library.scanner import known, scan
from calotype.library.walk import files_near
from calotype.models.base import Model
from calotype.prompts import Embedding, LoraTag, check_prompt, mentioned, read_prompt
from calotype.prompts.tags import WILDCARD, Prompts, ignored_markup
from calotype.request import Request
from calotype.request.request import MAX_LORAS

MAX_EMBEDDINGS = 200

_EXPLICIT = re.compile(r"\bembedding:([^\s,:()\[\]|<>]*[^\s,:()\[\]|<>.])", re.IGNORECASE)


class Mentions:
    """Names in a prompt may come from a stranger's picture: they are compared, never opened."""

    def __init__(self, request: Request, model: Model, path: Path) -> None:
        self._model, self._path = model, path
        self._takes_markup, self._like = model.clip_syntax, request.conventions
        prompt, negative = (
            read_prompt(text, self._like) for text in (request.prompt, request.negative)
        )
        regions = [read_prompt(region.prompt, self._like) for region in request.regions]
        for each in (prompt, negative, *regions):
            check_prompt(each.text)
        if any(each.loras for each in regions):
            raise InputError("A LoRA acts on the whole picture. Move its tag out of the region.")
        if (count := len(request.loras) + len(prompt.loras)) > MAX_LORAS:
            raise InputError(
                f"With the prompt's tags there are {count} LoRAs. Use {MAX_LORAS} at most."
            )

        self._ignored = [what for each in (prompt, negative, *regions) for what in each.ignored]
        self._remarks: list[str] = []
        if request.prompt.strip() and not (prompt.text or prompt.loras or prompt.ignored):
            self._remarks.append("The prompt is only a comment, so it is empty.")
        if negative.loras:
            self._ignored.append("LoRA tags in the negative prompt (use a negative strength)")
        self.loras = [(self._lora(tag), tag) for tag in prompt.loras]
        self.embeddings: dict[Path, Embedding] = {}
        texts = [self._with_embeddings(each.text) for each in (prompt, negative, *regions)]
        self.prompts = Prompts(texts[0], texts[1], tuple(texts[2:]))

    def notice(self, bundled: dict[str, Path]) -> str:
        """All that is ignored or guessed. `bundled` has the embeddings that lie inside LoRAs."""
        loaded = {embedding.name.lower() for embedding in self.embeddings.values()}
        unread = [name for name in bundled if name.lower() not in loaded]
        words, texts = [], (*self.prompts.batch, *self.prompts.regions)
        for text in texts:
            for name in mentioned(text, unread):
                words.append(f"{name!r:.80} (an embedding inside {bundled[name].name})")
            words += ignored_markup(text, takes_markup=self._takes_markup, like=self._like)
        lists = {"Ignored in the prompt": self._ignored, "Read as plain words": words}
        said = [f"{title}: {'; '.join(dict.fromkeys(of))}." for title, of in lists.items() if of]
        notice = " ".join(dict.fromkeys([*said, *self._remarks]))
        has_wildcards = any(map(WILDCARD.search, texts))
        return Message(f"{notice} ", Remedy.EXPAND_WILDCARDS) if has_wildcards else notice

    def _lora(self, tag: LoraTag) -> Path:
        found = find(tag.name, "lora", near=self._path, family=self._model.family)
        if found is None:
            contents = scan()  # a file may have been completed in place
            found = find(tag.name, "lora", family=self._model.family, near=self._path)
            if found is None and (problem := left_out(tag.name, contents)):
                raise NotInstalled(problem)
        if found is None:
            raise NotInstalled(
                f"The prompt asks for the LoRA {tag.name!r:.120}, which is neither in your model "
                "folders nor near the model.",
                Remedy.GIVE_LORA,
            )
        self._remarks += filter(None, [found.doubt])
        return found.path

    def _with_embeddings(self, text: str) -> str:
        """Loads them, and leaves each in the text under the name that it answers to."""
        if not self._takes_markup:
            return self._replaced(text, lambda match: self._without(match, "this model takes none"))
        names = self._embedding_names() if text else []

        def explicit(match: re.Match[str]) -> str:
            rest = text[match.start(1) :].lower()
            if any(" " in name and rest.startswith(name.lower()) for name in names):
                return match[0]
            embedding = self._load(match[1])
            return (
                f"embedding:{embedding.name}"
                if embedding
                else self._without(match, "not found, or not usable")
            )

        bare = mentioned(_EXPLICIT.sub(" ", text), names)
        spaced = mentioned(text, [name for name in names if " " in name])
        text = self._replaced(text, explicit)
        for name in (*bare, *spaced):
            if self._load(name):  # InvokeAI's <name>
                text = text.replace(f"<{name}>", name)
        return text

    def _replaced(self, text: str, replacement: Callable[[re.Match[str]], str]) -> str:
        if len(set(_EXPLICIT.findall(text))) > MAX_EMBEDDINGS:
            raise InputError(f"The prompt names more than {MAX_EMBEDDINGS} embeddings.")
        return _EXPLICIT.sub(replacement, text)

    def _without(self, match: re.Match[str], reason: str) -> str:
        self._ignored.append(f"the embedding {match[1]!r:.80} ({reason})")
        return ""

    def _embedding_names(self) -> list[str]:
        """Also of files that cannot be used, so that the user learns why."""
        contents, usual = known(), USUAL_FOLDERS["embedding"]
        files = [entry.path for entry in contents.of("embedding")]
        files += files_near(self._path, "embedding")
        files += [p for p in contents.problems if any(part.lower() in usual for part in p.parts)]
        return list(dict.fromkeys(map(display_name, files)))

    def _load(self, name: str) -> Embedding | None:
        found = find(name, "embedding", near=self._path, family=self._model.family)
        if found is None:
            self._remarks += filter(None, [left_out(name, known())])
            return None
        try:
            if found.path not in self.embeddings:
                self.embeddings[found.path] = open_embedding(found.path, self._model)
        except InputError as error:  # its name may be meant as an ordinary word
            self._remarks.append(error.message)
            return None
        self._remarks += filter(None, [found.doubt])
        return self.embeddings[found.path]
