// Runs the drawing shaders. Nothing is a vertex attribute: they fetch their inputs from storage buffers.
import { roundUp } from "../run/scalars.js";
import BASE_SHADER from "./base.wgsl";
import FLAT_SHADER from "./flat.wgsl";
import LIQUID_SHADER from "./liquid.wgsl";
import POOL_SHADER from "./pool.wgsl";
import SCENE_SHADER from "./scene.wgsl";
import SPACE_SHADER from "./space.wgsl";

// Every shader writes premultiplied colour.
const BLEND_FACTORS = { over: "one-minus-src-alpha", sum: "one" };
const INPUTS = ["position", "color", "radius", "indices", "second", "third"];
export const DEPTH_FORMAT = "depth32float";

/** A texture that can be drawn into and sampled. */
export class Target {
  constructor(texture) {
    this.texture = texture;
    this.view = texture.createView();
    this.size = [texture.width, texture.height];
  }
}

export class Renderer {
  #module;
  #layout;
  #fixedBindings;
  #unused;
  #pipelines = new Map();
  #targets = new Map();
  #fields = fieldsOfDraw();

  constructor(commands) {
    const { device } = commands, { VERTEX, FRAGMENT } = GPUShaderStage;
    this.commands = commands;
    const code = [BASE_SHADER, FLAT_SHADER, POOL_SHADER, SPACE_SHADER, SCENE_SHADER, LIQUID_SHADER].join("\n");
    this.#module = device.createShaderModule({ label: "drawing", code });
    const kinds = [
      ...INPUTS.map(() => ({ buffer: { type: "read-only-storage" } })),
      { buffer: { hasDynamicOffset: true } },
      { sampler: {} },
      ...["float", "unfilterable-float", "depth"].map((sampleType) => ({ texture: { sampleType } })),
    ];
    const entries = kinds.map((kind, binding) => ({ binding, visibility: VERTEX | FRAGMENT, ...kind }));
    this.#layout = device.createBindGroupLayout({ entries });
    const sampler = device.createSampler({ minFilter: "linear", magFilter: "linear" });
    this.#fixedBindings = [{ buffer: commands.stagingBuffer, size: this.#fields.bytes }, sampler];
    const [picture, depths] = [this.newTarget([1, 1]), this.newTarget([1, 1], DEPTH_FORMAT)];
    this.#unused = { buffer: commands.storageBuffer(16, "unused"), picture, depths };
  }

  newTarget(size, format = "rgba8unorm") {
    const { device } = this.commands, limit = device.limits.maxTextureDimension2D;
    if (Math.max(...size) > limit) throw new Error(`cannot draw ${size.join(" by ")} pixels: the limit is ${limit} a side`);
    const { RENDER_ATTACHMENT, TEXTURE_BINDING, COPY_SRC, COPY_DST } = GPUTextureUsage;
    const usage = RENDER_ATTACHMENT | TEXTURE_BINDING | (format === DEPTH_FORMAT ? 0 : COPY_SRC | COPY_DST);
    return new Target(device.createTexture({ size, format, usage }));
  }

  /** The target for a purpose, kept until that needs another size. */
  target(purpose, size, format) {
    if (`${this.#targets.get(purpose)?.size}` !== `${size}`) this.#targets.set(purpose, this.newTarget(size, format));
    return this.#targets.get(purpose);
  }

  /** Clears a target to a colour, or one of depths to the farthest. */
  clear(target, clearValue = [0, 0, 0, 0]) {
    const { view } = target;
    const attachments = target.texture.format === DEPTH_FORMAT
      ? { colorAttachments: [], depthStencilAttachment: { view, depthLoadOp: "clear", depthClearValue: 1, depthStoreOp: "store" } }
      : { colorAttachments: [{ view, loadOp: "clear", clearValue, storeOp: "store" }] };
    this.commands.encoder().beginRenderPass(attachments).end();
    return target;
  }

  /** Runs a fragment shader over every pixel. */
  fill(target, fragment, options) {
    this.draw(target, "everywhere", fragment, 3, options);
  }

  /**
   * `options` has any of: the INPUTS, each a source or a constant; the fields of `Draw`; the targets `picture`, `surface`
   * and `depths` to read; a `depth` target to test against, and `keepsDepth`; `blend`, `topology` and `instances`.
   */
  draw(target, vertex, fragment, vertices, options) {
    const { instances = 1, depth } = options, { commands } = this;
    if (vertices <= 0 || instances <= 0) return;
    const uniforms = this.#stage({ ...options, ...describeInputs(options), pixels: target.size });
    const { picture = this.#unused.picture, surface = this.#unused.picture, depths = this.#unused.depths } = options;
    const buffers = INPUTS.map((name) => ({ buffer: options[name]?.buffer ?? this.#unused.buffer }));
    const resources = [...buffers, ...this.#fixedBindings, picture.view, surface.view, depths.view];
    const entries = resources.map((resource, binding) => ({ binding, resource }));
    // A target is always tested against the same depths, or against none.
    const pass = commands.pass(depth ? target.view : target, (encoder) =>
      encoder.beginRenderPass({
        colorAttachments: [{ view: target.view, loadOp: "load", storeOp: "store" }],
        depthStencilAttachment: depth && { view: depth.view, depthLoadOp: "load", depthStoreOp: "store" },
      }),
    );
    pass.setPipeline(this.#pipeline(vertex, fragment, target.texture.format, options));
    pass.setBindGroup(0, commands.device.createBindGroup({ layout: this.#layout, entries }), [uniforms]);
    pass.draw(vertices, instances);
  }

  #stage(values) {
    const { bytes, members } = this.#fields, start = this.commands.reserve(bytes), { buffer } = this.commands.staging;
    new Uint8Array(buffer, start, bytes).fill(0);
    for (const { name, offset, size, Scalars } of members) {
      if (values[name] !== undefined) new Scalars(buffer, start + offset, size / 4).set([values[name]].flat(2));
    }
    return start;
  }

  #pipeline(vertex, fragment, format, { blend, depth, keepsDepth, topology }) {
    const key = [vertex, fragment, format, blend, Boolean(depth), keepsDepth, topology].join();
    if (!this.#pipelines.has(key)) {
      const { device } = this.commands, module = this.#module;
      const mix = { operation: "add", srcFactor: "one", dstFactor: BLEND_FACTORS[blend] };
      const pipeline = device.createRenderPipeline({
        label: key,
        layout: device.createPipelineLayout({ bindGroupLayouts: [this.#layout] }),
        vertex: { module, entryPoint: vertex },
        fragment: { module, entryPoint: fragment, targets: [{ format, blend: blend && { color: mix, alpha: mix } }] },
        primitive: { topology },
        depthStencil: depth && { format: DEPTH_FORMAT, depthCompare: "less-equal", depthWriteEnabled: !keepsDepth },
      });
      this.#pipelines.set(key, pipeline);
    }
    return this.#pipelines.get(key);
  }
}

function describeInputs(options) {
  const inputs = INPUTS.map((name) => options[name] ?? []);
  return {
    constants: inputs.map((input) => [0, 0, 0, 1].map((otherwise, i) => input[i] ?? otherwise)),
    layouts: inputs.map(({ components = 0, count = 0 }) => [components, count, 0, 0]),
  };
}

/** Where each member of the shaders' `Draw` lies. */
function fieldsOfDraw() {
  const sizes = { f32: 4, i32: 4, vec2f: 8, vec3f: 12, mat4x4f: 64 }, members = [];
  let end = 0;
  for (const [, name, length, type] of /struct Draw {[^}]*/.exec(BASE_SHADER)[0].matchAll(/^ +(\w+): (?:array<vec4f, (\d+)>|(\w+))/gm)) {
    const size = length ? 16 * length : sizes[type], offset = roundUp(end, size > 8 ? 16 : size);
    members.push({ name, offset, size, Scalars: type === "i32" ? Int32Array : Float32Array });
    end = offset + size;
  }
  return { members, bytes: roundUp(end, 16) };
}
