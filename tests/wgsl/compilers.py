"""WGSL's two compilers. Each accepts what the other refuses."""

from pathlib import Path

import wgpu

from tests.export.browser import chromium

# A pipeline is what checks a shader against the device's limits, which are a browser's defaults here.
_IN_CHROMIUM = """async sources => {
    const device = await (await navigator.gpu.requestAdapter()).requestDevice(), complaints = [];
    for (const code of sources) {
        device.pushErrorScope("validation");
        device.createComputePipeline({layout: "auto", compute: {module: device.createShaderModule({code})}});
        complaints.push((await device.popErrorScope())?.message ?? "");
    }
    return complaints;
}"""


def tint_complaints(sources):
    """What Chromium has against each shader, or ""."""
    with chromium() as browser:
        page = browser.new_page()
        page.goto(Path(__file__).parent.as_uri())  # about:blank has no WebGPU
        return page.evaluate(_IN_CHROMIUM, list(sources))


def naga_complaints(sources):
    """What wgpu, with no optional feature, has against each shader, or ""."""
    device, complaints = wgpu.gpu.request_adapter_sync().request_device_sync(), []
    for code in sources:
        try:
            device.create_shader_module(code=code)
            complaints.append("")
        except wgpu.GPUError as error:
            complaints.append(str(error))
    return complaints
