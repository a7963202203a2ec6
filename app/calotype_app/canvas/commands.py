"""The Canvas menu, and what its commands do to a document's layers."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtGui import QAction, QUndoStack
from PySide6.QtWidgets import QMenu, QWidget

from calotype.images.photo import Values
from calotype_app.canvas import edits
from calotype_app.canvas import painting_tools as selecting
from calotype_app.canvas.document import State
from calotype_app.canvas.view import CanvasView
from calotype_app.canvas.workbench import LOOK
from calotype_app.core.watched import watch_all
from calotype_app.core.widgets import dialogs
from calotype_app.core.widgets.basics import add_command, add_switch, offer_step
from calotype_app.session import Session

_TURNS: dict[str, Callable[[Values], Values]] = {
    "Flip horizontally": np.fliplr,
    "Flip vertically": np.flipud,
    "Rotate clockwise": partial(np.rot90, k=-1),
}


class CanvasCommands:
    def __init__(self, stage: QWidget, session: Session, menu: QMenu, view: CanvasView) -> None:
        self._stage, self._session, self._bench = stage, session, session.bench
        self._view = view
        bench, add = session.bench, partial(add_command, menu)
        self.new = add("New blank canvas", bench.begin_blank, "Ctrl+Alt+N")
        self.add_picture = add("Add a picture as a layer…", self._add_picture)
        tool_menu = menu.addMenu("Tool")
        self.tools = {LOOK: add_command(tool_menu, "Hand", partial(bench.take, LOOK), "H")} | {
            each.name: add_command(
                tool_menu, each.title, partial(self._take, each.name), *each.keys
            )
            for each in view.tools.values()
        }
        live = session.live
        self.live = add_switch(
            menu, "Live painting", lambda: live.switch(on=not live.on.value), "Ctrl+Alt+L"
        )
        live.on.watch(self.live.setChecked)
        self.keep_frame = add("Keep the live picture", live.keep, "Ctrl+Alt+K")
        self.keep_frame.setEnabled(False)
        live.frame.changed.connect(lambda: self.keep_frame.setEnabled(bool(live.frame.value)))
        menu.addSeparator()
        self.undo = add("Undo", partial(self._step, QUndoStack.undo))
        self.redo = add("Redo", partial(self._step, QUndoStack.redo), "Ctrl+Shift+Z", "Ctrl+Y")
        stage.addAction(self.undo)  # also while the menu bar is hidden
        menu.addSeparator()
        self.select_menu = menu.addMenu("Select")
        self.layer_menu = menu.addMenu("Layer")
        self._fill_select_menu(partial(add_command, self.select_menu))
        self._fill_layer_menu(partial(add_command, self.layer_menu))
        self.earlier = add("Earlier candidates", self._offer_earlier, "Ctrl+Alt+C")
        self.layers = add("Go to the layers", lambda: None, "F7")
        menu.addSeparator()
        self.done = add("Done", bench.leave, "Ctrl+W")
        watch_all(self._enable, bench.committed, session.page, session.candidates.offered)

    def _fill_select_menu(self, add: Callable[..., QAction]) -> None:
        bench = self._bench
        everything = add("All", partial(selecting.select_all, bench), "Ctrl+A")
        # The gallery has its own.
        everything.setShortcutContext(Qt.ShortcutContext.WidgetWithChildrenShortcut)
        self._stage.addAction(everything)
        add("Nothing", partial(selecting.deselect, bench), "Ctrl+Shift+A")
        add("Invert", partial(selecting.invert_selection, bench), "Ctrl+Shift+I")
        add("Grow", partial(selecting.grow_selection, bench, 1), "Ctrl+Alt+]")
        add("Shrink", partial(selecting.grow_selection, bench, -1), "Ctrl+Alt+[")
        add("The layer's shape", partial(selecting.select_layer, bench))

    def _fill_layer_menu(self, add: Callable[..., QAction]) -> None:
        apply, compute = self._bench.apply, self._bench.compute
        self.new_layer = add("New layer", partial(apply, "New layer", State.with_new_layer))
        copy = partial(compute, "Copy to a layer", edits.copy_of_selection)
        self.copy = add("Copy the selection to a layer", copy, "Ctrl+Alt+J")
        self.fill = add("Fill the selection with the colour", self._fill, "Alt+Backspace")
        self.clear = add("Erase the selection", partial(compute, "Erase the selection", _cleared))
        self.up = add("Raise", partial(apply, "Raise the layer", partial(_moved, 1)), "Ctrl+]")
        self.down = add("Lower", partial(apply, "Lower the layer", partial(_moved, -1)), "Ctrl+[")
        self.turns = [
            add(name, partial(compute, name, partial(edits.turned, turn)))
            for name, turn in _TURNS.items()
        ]
        self.merge = add("Merge down", partial(compute, "Merge down", edits.merged_down))
        self.delete = add("Delete the layer", partial(apply, "Delete the layer", _without_layer))
        self.reuse = add("Reuse its settings", self._reuse)

    def _enable(self) -> None:
        at_work, document = self._session.page.value == "studio", self._bench.document.value
        state = document.committed if document and at_work else None
        for action in (*self.tools.values(), self.new, self.live):
            action.setEnabled(at_work)
        inner = (*self.select_menu.actions(), *self.layer_menu.actions())
        for action in (*inner, self.add_picture, self.done, self.layers):
            action.setEnabled(state is not None)
        self.undo.setShortcut("Ctrl+Z" if document else "")  # or it is the File menu's
        self.earlier.setEnabled(bool(state and document and document.candidates))
        history = document.history if document and state else QUndoStack()
        offer_step(self.undo, "Undo", history.undoText())
        offer_step(self.redo, "Redo", history.redoText())
        if state:
            place = state.layers.index(state.layer) if state.layer else -1
            self.copy.setEnabled(bool(state.selection))
            self.clear.setEnabled(bool(state.selection and state.layer))
            self.up.setEnabled(0 <= place < len(state.layers) - 1)
            self.down.setEnabled(place > 0)
            self.merge.setEnabled(
                place > 0 and all(x.visible for x in state.layers[place - 1 : place + 1])
            )
            for action in (self.delete, *self.turns):
                action.setEnabled(place >= 0)
            self.reuse.setEnabled(bool(state.layer and "parameters" in state.layer.fields))

    def _take(self, tool: str) -> None:
        self._session.candidates.put_away()
        self._bench.take(tool)
        self._view.setFocus()

    def _step(self, step: Callable[[QUndoStack], None]) -> None:
        if (document := self._bench.document.value) and document.state is document.committed:
            step(document.history)

    def _offer_earlier(self) -> None:
        self._session.candidates.offer_earlier()
        self._view.setFocus()

    def _add_picture(self) -> None:
        if files := dialogs.choose_pictures(self._stage, "Add pictures as layers"):
            self._bench.add_pictures(files)

    def _fill(self) -> None:
        def edit(state: State) -> State:
            state = state.for_paint()
            assert state.layer
            mask = state.selection or edits.rectangle(state.frame)
            return state.with_active(
                raster=edits.filled(state.layer.raster, mask, state.space, colour)
            )

        colour = self._bench.colour.value
        self._bench.compute("Fill with colour", edit)

    def _reuse(self) -> None:
        state = self._bench.committed.value
        if state and state.layer:
            self._session.editor.opener.restore_layer(state.layer.fields)


def _cleared(state: State) -> State:
    if state.layer is None:
        return state
    return state.with_active(raster=edits.without(state.layer.raster, state.selection, state.space))


def _moved(places: int, state: State) -> State:
    if state.layer is None:
        return state
    layers, place = list(state.layers), state.layers.index(state.layer)
    layers.insert(max(place + places, 0), layers.pop(place))
    return replace(state, layers=tuple(layers))


def _without_layer(state: State) -> State:
    if state.layer is None:
        return state
    place = state.layers.index(state.layer)
    layers = state.layers[:place] + state.layers[place + 1 :]
    return replace(state, layers=layers, active=layers[max(place - 1, 0)].id if layers else "")
