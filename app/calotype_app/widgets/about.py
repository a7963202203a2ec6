"""The About box."""

from importlib.metadata import version

from PySide6.QtCore import Qt, qVersion
from PySide6.QtWidgets import QDialog, QWidget

from calotype_app.widgets.basics import Button, Label, column, row
from calotype_app.widgets.logo import Logo


def show_about(parent: QWidget) -> None:
    dialog = QDialog(parent)
    dialog.setWindowTitle("About Calotype")
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    texts = column(
        Label(f"Calotype {version('calotype')}", "subtitle"),
        Label("Pictures made on your own computer, from the model files you already own."),
        Label(f"Uses Qt {qVersion()} through PySide6, under the GNU LGPL, version 3.", "muted"),
        spacing=4,
    )
    close = row(None, Button("Close", dialog.accept))
    dialog.setLayout(column(row(Logo(64), texts, spacing=16), close, margins=(20, 20, 20, 16)))
    dialog.open()
