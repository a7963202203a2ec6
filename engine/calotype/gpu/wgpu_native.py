"""Calls that `wgpu` exports but does not wrap. They use names private to the pinned release."""

from typing import Any


def unchecked_shader_module(device: Any, code: str) -> Any:
    """Bounds checks cost a tenth of a matmul's speed."""
    api = _api()
    text = api.new_struct_p("WGPUShaderSourceWGSL *", code=api.to_c_string_view(code))
    text.chain.sType = api.lib.WGPUSType_ShaderSourceWGSL
    chain = api.ffi.cast("WGPUChainedStruct *", text)
    descriptor = api.new_struct_p("WGPUShaderModuleDescriptor *", nextInChain=chain)
    no_checks = 0
    handle = api.libf.wgpuDeviceCreateShaderModuleTrusted(device._internal, descriptor, no_checks)
    return api.GPUShaderModule("", handle, device)


def nanoseconds_a_tick(device: Any) -> float:
    """Its timestamps are the GPU's own ticks, where Dawn's are nanoseconds."""
    return float(_api().libf.wgpuQueueGetTimestampPeriod(device.queue._internal))


def _api() -> Any:
    from wgpu.backends.wgpu_native import _api

    return _api
