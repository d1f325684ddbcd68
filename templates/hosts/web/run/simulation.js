// A running export. simulation.d.ts describes its interface.
import { Commands } from "./commands.js";
import { checkLimits, openDevice } from "./device.js";
import { Variables } from "./expressions.js";
import { Kernels } from "./kernels.js";
import { Memory } from "./memory.js";
import { Parameters } from "./parameters.js";
import { Status } from "./status.js";
import { compileSteps } from "./steps.js";
import { inflate, inflateAll, parseNames } from "./unpack.js";

const FRAMES_BETWEEN_CHECKS = 64;

export class Simulation extends EventTarget {
  #manifest;
  #machine;
  #parameters;
  #setup;
  #frame;
  #ownsDevice;
  #queue = Promise.resolve();
  // Why nothing can run any more.
  #ended = null;
  frame = 0;

  /** `makeViewer`, if given, makes what draws the views, from the commands and the manifest. */
  static async create(exported, { device: givenDevice, makeViewer }) {
    const { manifest, shaders } = parseNames(new TextDecoder().decode(await inflate(exported.program)));
    if (givenDevice) checkLimits(givenDevice, exported.limits);
    const device = givenDevice ?? (await openDevice(exported.limits));
    device.pushErrorScope("out-of-memory");
    const commands = new Commands(device), status = new Status(commands, manifest);
    const allocation = Memory.create(commands, manifest);
    if (await device.popErrorScope()) throw new Error("The GPU has too little memory for this simulation's arrays.");
    const memory = await allocation;
    const [kernels, data, viewer] = await Promise.all([
      Kernels.create(memory, status, manifest, shaders),
      inflateAll(exported.data),
      makeViewer?.(commands, manifest),
    ]);
    const variables = new Variables(manifest.variables ?? {});
    const machine = { commands, variables, memory, kernels, status, data, viewer };
    const simulation = new Simulation(manifest, machine, !givenDevice);
    await simulation.reset();
    return simulation;
  }

  constructor(manifest, machine, ownsDevice) {
    super();
    this.#manifest = manifest;
    this.#machine = machine;
    this.#ownsDevice = ownsDevice;
    this.#parameters = new Parameters(manifest.parameters ?? Object.create(null), machine.variables);
    this.#setup = compileSteps(manifest.setup, machine, () => true);
    this.#frame = compileSteps(manifest.frame, machine, () => manifest.version === 1 && this.frame === 0);
    this.device = machine.commands.device;
    this.arrays = Object.freeze([...new Set([...machine.memory.arrays.keys(), ...Object.keys(manifest.aliases ?? {})])]);
    this.parameters = this.#parameters.properties;
    this.controls = this.#parameters.descriptions;
    this.programs = Object.create(null);
    for (const [name, program] of Object.entries(manifest.programs ?? {})) this.programs[name] = this.#function(name, program);
    this.device.lost.then(({ message }) => {
      if (this.#ended) return;
      this.#ended = new Error(`The WebGPU device was lost, so the simulation has stopped. ${message}`);
      this.#report(this.#ended);
    });
  }

  get(name) {
    return this.#parameters.get(name);
  }

  set(name, value) {
    this.#parameters.set(name, value);
  }

  async step(frames = 1) {
    if (!(Number.isInteger(frames) && frames >= 0)) throw new RangeError(`cannot step ${frames} frames`);
    const { commands, variables, status, viewer } = this.#machine;
    await this.#enqueue(async () => {
      for (let left = frames - 1; left >= 0; left--) {
        this.#parameters.apply();
        // A picture may be begun in the frame before the one that shows it.
        viewer?.startFrame(variables, { isSeen: left <= 1 });
        await this.#frame();
        this.frame++;
        if (left === 0) viewer?.present();
        else if (status.prints || left % FRAMES_BETWEEN_CHECKS === 0) await status.check();
        else commands.submit();
      }
    });
    this.dispatchEvent(new Event("change"));
  }

  async reset() {
    const { variables, memory, data, viewer } = this.#machine;
    await this.#enqueue(async () => {
      this.#parameters.keep();
      variables.reset();
      this.#parameters.apply();
      memory.reset(data);
      viewer?.reset();
      this.frame = 0;
      await this.#setup();
      viewer?.present();
    });
    this.dispatchEvent(new Event("change"));
  }

  async read(name) {
    this.#find(name);
    return this.#enqueue(() => this.#machine.memory.readAll(this.#find(name)));
  }

  async write(name, values) {
    this.#find(name);
    await this.#enqueue(() => this.#machine.memory.writeAll(this.#find(name), values));
  }

  describe(name) {
    const { dtype, shape, element_shape, strides, component_stride, buffer, offset, size } = this.#find(name);
    const layout = { shape, elementShape: element_shape, strides, componentStride: component_stride };
    return { dtype, ...structuredClone(layout), buffer, offset, size };
  }

  destroy() {
    this.#ended ??= new Error("the simulation has been destroyed");
    this.#machine.viewer?.destroy();
    if (this.#ownsDevice) this.device.destroy();
    else for (const buffer of this.#machine.memory.buffers.values()) buffer.destroy();
  }

  /** The array that the program now calls by this name. */
  #find(name) {
    const { variables, memory } = this.#machine, alias = this.#manifest.aliases?.[name];
    return memory.array(alias ? alias.arrays[variables.get(alias.by)] : name);
  }

  #function(name, program) {
    const { variables } = this.#machine, run = compileSteps(program.steps, this.#machine, () => false);
    const { arguments: names = [], results = [] } = program;
    return async (...values) => {
      if (values.length !== names.length || values.some((value) => !["number", "boolean"].includes(typeof value))) {
        throw new TypeError(`${name} takes these numbers: (${names.join(", ")})`);
      }
      return this.#enqueue(async () => {
        this.#parameters.apply();
        names.forEach((variable, i) => variables.set(variable, +values[i]));
        await run();
        const found = results.map((variable) => variables.get(variable));
        return found.length > 1 ? found : found[0];
      });
    };
  }

  /** Jobs are recorded one at a time. The next may start while the GPU is still busy with this one. */
  async #enqueue(job) {
    const recorded = this.#queue.then(() => this.#record(job));
    this.#queue = recorded.catch(() => {});
    try {
      const [result, ...checks] = await recorded;
      // A fault of the device explains whatever else went wrong, so the last of these comes first.
      const failure = (await Promise.allSettled([result, ...checks])).findLast(({ status }) => status === "rejected");
      if (failure) throw failure.reason;
      return await result;
    } catch (error) {
      // The browser rejects what was waiting on a lost device before it says that the device is lost.
      if (error instanceof DOMException) await Promise.race([this.device.lost, new Promise((go) => setTimeout(go, 200))]);
      if (this.#ended) throw this.#ended;
      this.#report(error);
      throw error;
    }
  }

  async #record(job) {
    if (this.#ended) throw this.#ended;
    const { device } = this, { status } = this.#machine;
    device.pushErrorScope("out-of-memory");
    device.pushErrorScope("validation");
    const result = (async () => job())();
    await Promise.allSettled([result]);
    const checks = [status.check(), throwIfAny(device.popErrorScope()), throwIfAny(device.popErrorScope())];
    const checked = Promise.allSettled(checks);
    if (status.prints) await checked;
    return [result, ...checks];
  }

  #report(error) {
    this.dispatchEvent(Object.assign(new Event("error"), { error }));
  }
}

async function throwIfAny(scope) {
  const error = await scope;
  if (error) throw new Error(`WebGPU reported an error: ${error.message}`);
}
