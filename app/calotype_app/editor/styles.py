"""The styles that there are, and which of them the draft uses."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from calotype import Style, explore
from calotype_app.core.phrases import counted
from calotype_app.core.services import Services
from calotype_app.core.watched import Watched
from calotype_app.editor.draft import Draft


@dataclass(frozen=True)
class KnownStyles:
    styles: Mapping[str, Style] = field(default_factory=dict)  # by name, sorted
    own: Mapping[str, Style] = field(default_factory=dict)  # those that the user can delete
    problems: tuple[str, ...] = ()


def read_known() -> KnownStyles:
    found = explore.all_styles()
    styles, own = ({each.name: each for each in of} for of in (found.styles, found.own))
    return KnownStyles(styles, own, tuple(found.problems))


class Styles:
    """The draft holds a style's text. It follows the user's edits here, and queued jobs do not."""

    def __init__(self, services: Services, draft: Draft) -> None:
        self.known = Watched(KnownStyles())
        self._draft, self._messages = draft, services.messages
        self._worker = services.new_worker("styles")

    @property
    def chosen(self) -> tuple[Style, ...]:
        return self._draft.request.value.styles

    def refresh(self) -> None:
        self._worker.submit(read_known, self.known.set)

    def switch(self, style: Style, *, on: bool) -> None:
        others = [each for each in self.chosen if each.name != style.name]
        self._draft.edit(styles=[*others, style] if on else others)

    def save(self, style: Style, *, instead_of: str = "", use: bool = False) -> None:
        def follow() -> None:
            names = (style.name, instead_of)
            styles = [style if each.name in names else each for each in self.chosen]
            self._draft.edit(styles=list(dict.fromkeys([*styles, *[style] * use])))

        is_taken = style.name.casefold() in map(str.casefold, self.known.value.own)
        verb = "Replaced" if is_taken and style.name != instead_of else "Saved"
        self._change(f"{verb} the style {style.name}.", [style], [instead_of], follow)

    def delete(self, style: Style) -> None:
        said = f"Deleted the style {style.name}."
        self._change(said, [], [style.name], lambda: self.switch(style, on=False))

    def import_file(self, file: Path) -> None:
        def tell(added: explore.StyleList) -> None:
            names = [style.name for style in added.styles]
            said = f"Added {counted(len(names), 'style')} from {file.name}."
            said = " ".join([said, *added.problems])
            if names:
                self._messages.offer_undo(said, lambda: self._write([], names))
            else:
                self._messages.tell(f"You have those styles already. {' '.join(added.problems)}")

        self._worker.submit(lambda: explore.import_styles(file), tell)
        self.refresh()

    def _change(
        self, said: str, styles: Sequence[Style], gone: Sequence[str], then: Callable[[], object]
    ) -> None:
        def offer(replaced: list[Style]) -> None:
            chosen = self.chosen

            def undo() -> None:
                self._write(replaced, [style.name for style in styles])
                self._draft.edit(styles=chosen)

            then()
            self._messages.offer_undo(said, undo)

        self._write(styles, gone, offer)

    def _write(
        self,
        styles: Sequence[Style],
        gone: Sequence[str],
        done: Callable[[list[Style]], object] | None = None,
    ) -> None:
        self._worker.submit(lambda: explore.save_styles(styles, without=gone), done)
        self.refresh()
