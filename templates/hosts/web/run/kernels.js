// Launching kernels.
import { arrange } from "./bindings.js";
import { Variables } from "./expressions.js";
import { narrowing, roundUp } from "./scalars.js";

const UNIFORM_SETTERS = { i32: "setInt32", u32: "setUint32", f32: "setFloat32" };

export class Kernels {
  #shaders = new Map();
  #plans = new Map();
  #spares = [];

  static async create(memory, status, manifest, sources) {
    const kernels = new Kernels(memory, status, manifest);
    const tasks = Object.values(manifest.kernels).flatMap((kernel) => kernel.tasks);
    const compile = async (task) => {
      const written = task.bindings.map((binding) => binding.written), uniformBytes = uniformBytesOf(task);
      const options = { label: task.file, code: sources[task.file], entryPoint: task.entry, written, uniformBytes };
      kernels.#shaders.set(task, await memory.commands.shader(options));
    };
    await Promise.all(tasks.map(compile));
    return kernels;
  }

  constructor(memory, status, manifest) {
    this.memory = memory;
    this.status = status;
    this.manifest = manifest;
  }

  /** A function that makes a `launch` step. Its own seeds are used while `keepsSeeds()`, and otherwise new ones. */
  compile(step, variables, keepsSeeds) {
    const kernel = this.manifest.kernels[step.launch], key = JSON.stringify([step.launch, step.arrays]);
    if (!this.#plans.has(key)) this.#plans.set(key, this.#plan(kernel, step.arrays));
    const { scalars, run } = this.#plans.get(key), { values } = scalars, setters = [];
    for (const [name, { dtype, role }] of Object.entries(kernel.scalars)) {
      const place = scalars.placeOf(name), given = name in step.scalars && variables.compile(step.scalars[name]);
      const narrow = narrowing(dtype, `\`${name}\` of \`${step.launch}\``);
      if (role === "seed") setters.push(() => (values[place] = given && keepsSeeds() ? given() : randomWord()));
      else if (given) setters.push(() => (values[place] = narrow(given())));
    }
    return () => {
      for (const set of setters) set();
      run();
    };
  }

  /** All that stays the same between launches of a kernel on the same arrays, bind groups included. */
  #plan(kernel, arrayArguments) {
    const arrayOf = (name) => this.memory.array(arrayArguments[name] ?? kernel.arrays[name].array);
    const scalars = new Variables(Object.fromEntries(Object.keys(kernel.scalars).map((name) => [name, 0])));
    const dispatches = kernel.tasks.map((task) => this.#dispatcher(kernel, task, arrayOf, scalars));
    const log = kernel.status && arrayOf(kernel.status.array);
    const run = () => {
      for (const dispatch of dispatches) dispatch();
      if (log) this.status.watch(kernel, log);
    };
    return { scalars, run };
  }

  #dispatcher(kernel, task, arrayOf, scalars) {
    const { commands } = this.memory, { staging } = commands, { values } = scalars;
    const { spans, offsets, before, after } = arrange(kernel, task, arrayOf, (slot, size) => this.#spare(slot, size));
    const { pipeline, bind } = this.#shaders.get(task), bindGroup = bind(spans);
    const groupCount = scalars.compile(task.groups), uniformBytes = uniformBytesOf(task);
    const uniforms = task.uniforms.map(({ dtype, offset, scalar }) => {
      return { set: staging[UNIFORM_SETTERS[dtype]].bind(staging), offset, place: scalars.placeOf(scalar) };
    });
    return () => {
      const groups = groupCount();
      if (groups <= 0) return;
      for (const [name, value] of offsets) scalars.set(name, value);
      for (const [to, from] of before) commands.copy(to, from);
      const start = commands.reserve(uniformBytes);
      for (const { set, offset, place } of uniforms) set(start + offset, values[place], true);
      commands.dispatch(pipeline, bindGroup, uniformBytes ? [start] : [], groups, this.manifest.max_groups);
      for (const [to, from] of after) commands.copy(to, from);
    };
  }

  #spare(slot, size) {
    if (!(this.#spares[slot]?.size >= size)) this.#spares[slot] = this.memory.commands.storageBuffer(size, "spare");
    return this.#spares[slot];
  }
}

const uniformBytesOf = (task) => roundUp(Math.max(0, ...task.uniforms.map(({ offset }) => offset + 4)), 16);
const randomWord = () => Math.floor(Math.random() * 2 ** 32);
