"""Replaces PyInstaller's hook, to leave out plugins that would bring GTK, QML or networking."""

import re

from PyInstaller.utils.hooks.qt import add_qt6_dependencies

UNUSED = re.compile(r"gtk|egl|vnc|linuxfb|vkkhr|virtualkeyboard|pdf|tuio|evdev|libinput")

hiddenimports, binaries, datas = add_qt6_dependencies(__file__)
binaries = [
    (source, folder)
    for source, folder in binaries
    if not UNUSED.search(source.rpartition("plugins")[2])
]
