// Work for the GPU, gathered into as few passes and submissions as its order allows.
import { roundUp } from "./scalars.js";

export const OFFSET_ALIGNMENT = 256;
const STAGING_BYTES = 1 << 20;
const GROUPS_IN_A_ROW = 65535;

export class Commands {
  #encoder = null;
  #pass = null;
  #passKey = null;
  #staged = 0;
  #spareDownloads = [];

  constructor(device) {
    this.device = device;
    // Scalars wait in `staging`, and reach `stagingBuffer` in one write as the commands that use them are submitted.
    this.staging = new DataView(new ArrayBuffer(STAGING_BYTES));
    const { UNIFORM, STORAGE, COPY_DST } = GPUBufferUsage;
    this.stagingBuffer = device.createBuffer({ size: STAGING_BYTES, usage: UNIFORM | STORAGE | COPY_DST });
  }

  /** The offset of room in `staging`, for the next command alone: making room may submit the earlier ones. */
  reserve(size) {
    if (this.#staged + size > STAGING_BYTES) this.submit();
    const offset = this.#staged;
    this.#staged += roundUp(size, OFFSET_ALIGNMENT);
    return offset;
  }

  /** The encoder, outside any pass. */
  encoder() {
    this.#pass?.end();
    this.#pass = this.#passKey = null;
    return (this.#encoder ??= this.device.createCommandEncoder());
  }

  /** The open pass, if it was begun with the same key; or else the one that `begin` makes. */
  pass(key, begin) {
    if (this.#passKey !== key) {
      this.#pass = begin(this.encoder());
      this.#passKey = key;
    }
    return this.#pass;
  }

  dispatch(pipeline, bindGroup, offsets, groups, row = GROUPS_IN_A_ROW) {
    const pass = this.pass("compute", (encoder) => encoder.beginComputePass());
    pass.setPipeline(pipeline);
    pass.setBindGroup(0, bindGroup, offsets);
    pass.dispatchWorkgroups(Math.min(groups, row), Math.ceil(groups / row));
  }

  /** Copies between spans, each a `buffer`, an `offset` and a `size`. */
  copy(to, from) {
    this.encoder().copyBufferToBuffer(from.buffer, from.offset, to.buffer, to.offset, from.size);
  }

  submit() {
    if (this.#encoder) {
      const commands = this.encoder().finish(), { queue } = this.device;
      if (this.#staged) queue.writeBuffer(this.stagingBuffer, 0, this.staging.buffer, 0, this.#staged);
      queue.submit([commands]);
    }
    this.#encoder = null;
    this.#staged = 0;
  }

  /** Submits everything at once, and gives an ArrayBuffer for each span when the GPU has got that far. */
  async download(spans) {
    const total = spans.reduce((sum, span) => sum + span.size, 0), isSmall = total <= 4096;
    const usage = GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST;
    const spare = isSmall && this.#spareDownloads.pop();
    const buffer = spare || this.device.createBuffer({ size: Math.max(total, 4096), usage });
    const bounds = [0];
    for (const span of spans) {
      this.copy({ buffer, offset: bounds.at(-1) }, span);
      bounds.push(bounds.at(-1) + span.size);
    }
    this.submit();
    await buffer.mapAsync(GPUMapMode.READ);
    const bytes = buffer.getMappedRange(), parts = spans.map((_, i) => bytes.slice(bounds[i], bounds[i + 1]));
    buffer.unmap();
    if (isSmall) this.#spareDownloads.push(buffer);
    else buffer.destroy();
    return parts;
  }

  storageBuffer(size, label) {
    const { STORAGE, VERTEX, COPY_SRC, COPY_DST } = GPUBufferUsage;
    return this.device.createBuffer({ label, size, usage: STORAGE | VERTEX | COPY_SRC | COPY_DST });
  }

  /**
   * A compute shader with a storage buffer for each entry of `written`, and then `uniformBytes` of `staging`.
   * Its `bind` takes the buffers' spans.
   */
  async shader({ label, code, entryPoint = "main", written, uniformBytes }) {
    const { device } = this, uniforms = uniformBytes ? [{ buffer: this.stagingBuffer, size: uniformBytes }] : [];
    const kinds = [
      ...written.map((isWritten) => ({ type: isWritten ? "storage" : "read-only-storage" })),
      ...uniforms.map(() => ({ type: "uniform", hasDynamicOffset: true })),
    ];
    const entries = kinds.map((buffer, binding) => ({ binding, visibility: GPUShaderStage.COMPUTE, buffer }));
    const layout = device.createBindGroupLayout({ entries }), module = device.createShaderModule({ label, code });
    const bind = (spans) =>
      device.createBindGroup({ layout, entries: [...spans, ...uniforms].map((resource, binding) => ({ binding, resource })) });
    try {
      const pipelineLayout = device.createPipelineLayout({ bindGroupLayouts: [layout] });
      const descriptor = { label, layout: pipelineLayout, compute: { module, entryPoint } };
      return { pipeline: await device.createComputePipelineAsync(descriptor), bind };
    } catch (cause) {
      const errors = (await module.getCompilationInfo()).messages.filter(({ type }) => type === "error");
      const reason = errors.map(({ lineNum, message }) => `line ${lineNum}: ${message}`).join("\n") || cause.message;
      throw new Error(`The browser refused the shader ${label}: ${reason}`, { cause });
    }
  }
}
