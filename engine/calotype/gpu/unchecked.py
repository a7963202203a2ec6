"""Compiles a kernel on `wgpu` without bounds checks, which cost a tenth of a product's speed.

The library exports the call but does not wrap it, so this leans on names that are private to the
pinned release.
"""

from typing import Any


def shader_module(device: Any, code: str) -> Any:
    from wgpu.backends.wgpu_native import _api as api

    text = api.new_struct_p("WGPUShaderSourceWGSL *", code=api.to_c_string_view(code))
    text.chain.sType = api.lib.WGPUSType_ShaderSourceWGSL
    chain = api.ffi.cast("WGPUChainedStruct *", text)
    descriptor = api.new_struct_p("WGPUShaderModuleDescriptor *", nextInChain=chain)
    no_checks = 0
    handle = api.libf.wgpuDeviceCreateShaderModuleTrusted(device._internal, descriptor, no_checks)
    return api.GPUShaderModule("", handle, device)
