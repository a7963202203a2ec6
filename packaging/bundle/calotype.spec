"""PyInstaller's recipe for all three systems. build.py runs it, with Calotype installed."""

import re
import sys
from importlib.metadata import version
from pathlib import Path

from PyInstaller.utils.hooks import collect_data_files, collect_submodules, copy_metadata

sys.path.insert(0, SPECPATH)
from extras import draw_icon, gather_licences

PACKAGES = ("calotype", "calotype_app", "calotype_assets")

# Graphics drivers are loaded into this process, and need the system's own C++ runtime and X11
# libraries, which may be newer than the builder's. Fonts and GLib read the system's configuration.
SYSTEM_LIBRARIES = re.compile(
    r"lib(stdc\+\+|gcc_s|X11(-xcb)?|xcb-(glx|randr|shm|sync|xfixes)"
    r"|fontconfig|freetype|g(lib|thread)-2\.0)\.so"
)
# OpenCV's video codecs and face cascades, and Qt's networking and software OpenGL.
UNUSED = re.compile(r"opencv_videoio|haarcascade|plugins.(tls|networkinformation)|opengl32sw")
# imagecodecs imports each codec by its name when it is first used. These are all that we use.
CODECS = ("_cms", "_png", "_tiff", "_zstd", "_shared", "_shared_cython")

draw_icon(Path(workpath, "calotype.png"), 512)
analysis = Analysis(
    ["entry.py"],
    datas=[file for package in PACKAGES for file in collect_data_files(package)]
    # wgpudawn reads this as a file when it is imported, and its own hook leaves it out.
    + collect_data_files("wgpudawn", include_py_files=True, includes=["_static_version.py"])
    + collect_data_files("imagecodecs", includes=["licenses/*"])
    + [(str(Path(SPECPATH).parents[1] / "docs"), "calotype_assets/manual")]
    + copy_metadata("calotype", recursive=True),  # licences, and versions for `calotype devices`
    hiddenimports=[
        *(module for package in PACKAGES for module in collect_submodules(package)),
        *(f"imagecodecs.{module}" for module in CODECS),
        "ml_dtypes",
        "wgpu.backends.wgpu_native.extras",
        "wgpudawn.backends.dawn.extras",
    ],
    hookspath=[SPECPATH],
    excludes=[
        *("hypothesis", "pytest", "readline", "rendercanvas", "setuptools", "tkinter"),
        "pillow_heif",  # its encoder is under the GPL
    ],
)
analysis.binaries = [file for file in analysis.binaries if not SYSTEM_LIBRARIES.match(file[0])]
analysis.binaries = [file for file in analysis.binaries if not UNUSED.search(file[0])]
analysis.datas = [file for file in analysis.datas if not UNUSED.search(file[0])]
analysis.datas += gather_licences(Path(workpath, "licences"), analysis.binaries)
modules = PYZ(analysis.pure)


def program(name, console):
    icon = None if sys.platform == "linux" else str(Path(workpath, "calotype.png"))
    return EXE(
        modules, analysis.scripts, exclude_binaries=True, name=name, console=console, icon=icon
    )


# Only on Linux can one program be both a command and a window without a terminal.
programs = [program("calotype", console=True)]
if sys.platform != "linux":
    programs.append(program("calotype-window", console=False))
folder = COLLECT(*programs, analysis.binaries, analysis.datas, name="calotype")

if sys.platform == "darwin":
    BUNDLE(
        folder,
        name="Calotype.app",
        icon=str(Path(workpath, "calotype.png")),
        version=version("calotype"),
        info_plist={"CFBundleExecutable": "calotype-window", "LSBackgroundOnly": False},
    )
