// Finding a GPU.

/** A device with the default limits, raised only where `limits` says that the program must have more. */
export async function openDevice(limits) {
  if (!globalThis.navigator?.gpu) {
    const cure = globalThis.isSecureContext === false
      ? "Browsers offer it only to pages that come by https, from localhost or from a file."
      : "Open it in a browser that has WebGPU, such as a recent Chrome, Edge, Firefox or Safari.";
    throw new Error(`This simulation needs WebGPU, which is not available here. ${cure}`);
  }
  const adapter = await navigator.gpu.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) {
    throw new Error(
      "This simulation needs WebGPU, and the browser found no GPU that it can use for that. " +
        "Turn on hardware acceleration or WebGPU in its settings, or try another browser.",
    );
  }
  checkLimits(adapter, limits);
  return adapter.requestDevice({ requiredLimits: limits });
}

export function checkLimits({ limits }, needed) {
  for (const [name, least] of Object.entries(needed)) {
    if (limits[name] < least) {
      throw new Error(`This simulation needs WebGPU's ${name} to be ${least}, and here it is ${limits[name]}.`);
    }
  }
}
