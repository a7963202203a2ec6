"""ControlNets and IP-Adapters: files that steer a denoiser towards a picture."""

from pathlib import Path

from calotype.adapters.control.base import (
    ControlFile,
    ControlInputs,
    ControlStage,
    Prepared,
    strength_at,
)
from calotype.adapters.control.flux1 import Flux1ControlNet
from calotype.adapters.control.ip_adapter import IpAdapter
from calotype.adapters.control.unet import UNetControlNet
from calotype.adapters.control.z_image import ZImageControlNet
from calotype.formats import TensorFile
from calotype.models.loading.identity import open_tool
from calotype.models.loading.tool import kept_while_unchanged

__all__ = [
    "ControlFile",
    "ControlInputs",
    "ControlStage",
    "IpAdapter",
    "Prepared",
    "open_control",
    "strength_at",
]


@kept_while_unchanged
def open_control(source: Path | TensorFile) -> ControlFile:
    tool = open_tool(source, "controlnet", "ip-adapter")
    with tool.reporting_file_errors():
        if tool.kind == "ip-adapter":
            return IpAdapter(tool)
        if tool.family == "flux1":
            return Flux1ControlNet(tool)
        return ZImageControlNet(tool) if tool.family == "z-image" else UNetControlNet(tool)
