"""Checks WGSL with both of its compilers, since each accepts what the other refuses.

`python -m tests.wgsl.compilers FILE...` checks files.
"""

import importlib.util
import shutil
import sys
from functools import cache
from pathlib import Path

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
_FLAGS = ["--enable-unsafe-webgpu", "--disable-dawn-features=allow_unsafe_apis"]


def tint_is_missing():
    if not shutil.which("chromium") or not importlib.util.find_spec("playwright"):
        return "Tint needs Chromium and Playwright"
    return None


def tint_complaints(sources):
    """What Chromium has against each shader, or ""."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_FLAGS).new_page()
        page.goto(Path(__file__).parent.as_uri())  # about:blank has no WebGPU
        return page.evaluate(_IN_CHROMIUM, list(sources))


@cache
def _plain_device():
    import wgpu

    return wgpu.gpu.request_adapter_sync().request_device_sync()


def naga_complaints(sources):
    """What wgpu, with no optional feature, has against each shader, or ""."""
    import wgpu

    complaints = []
    for code in sources:
        try:
            _plain_device().create_shader_module(code=code)
            complaints.append("")
        except wgpu.GPUError as error:
            complaints.append(str(error))
    return complaints


if __name__ == "__main__":
    texts = [Path(name).read_text() for name in sys.argv[1:]]
    found = zip(sys.argv[1:] * 2, naga_complaints(texts) + tint_complaints(texts), strict=True)
    refused = [f"{name}: {complaint}" for name, complaint in found if complaint]
    print(*refused, f"{len(texts)} shaders, {len(refused)} refusals", sep="\n")
    sys.exit(bool(refused))
