// The manifest's steps, turned into functions. Only those that read from the GPU return a promise.
import { formatNumber } from "./format.js";
import { encode } from "./scalars.js";

/**
 * `machine` has the `variables`, `memory`, `kernels`, `status` and `data` that steps act on, and a `viewer` or null.
 * Launches use their own seeds while `keepsSeeds()`.
 */
export function compileSteps(steps, machine, keepsSeeds) {
  const { variables, memory, kernels, status, data, viewer } = machine;
  const compile = (expression) => variables.compile(expression);

  const compilers = {
    launch: (step) => kernels.compile(step, variables, keepsSeeds),
    write(step) {
      const array = memory.array(step.write), offset = compile(step.offset), values = step.values?.map(compile);
      if (values) return () => memory.write(array, offset(), encode(array.dtype, values.map((value) => value())));
      if (data.has(step.file)) return () => memory.write(array, offset(), data.get(step.file));
      return () => memory.fill(array, offset(), step.size, new Uint8Array(4));
    },
    fill(step) {
      const array = memory.array(step.fill), offset = compile(step.offset);
      const dtype = "value" in step ? array.dtype : "u32", value = compile(step.value ?? step.word);
      return () => memory.fill(array, offset(), step.size, encode(dtype, [value()]));
    },
    copy(step) {
      const array = memory.array(step.copy), source = memory.array(step.from);
      return () => memory.copy(array, step.offset, step.size, source, step.from_offset);
    },
    set(step) {
      const { values } = variables, place = variables.placeOf(step.set), value = compile(step.to);
      return () => void (values[place] = value());
    },
    read(step) {
      const array = memory.array(step.read), offset = compile(step.offset);
      return async () => {
        const [value] = await Promise.all([memory.readScalar(array, offset()), status.check()]);
        variables.set(step.into, value);
      };
    },
    if(step) {
      const condition = compile(step.if), then = block(step.then), otherwise = block(step.else ?? []);
      return () => (condition() !== 0 ? then() : otherwise());
    },
    while(step) {
      const condition = compile(step.while), body = block(step.do);
      if (!waits(step)) return () => { while (condition() !== 0) body(); };
      return async () => { while (condition() !== 0) await body(); };
    },
    fail: (step) => () => {
      throw new Error(step.fail);
    },
    view(step) {
      if (!viewer) return () => {};
      const getters = Object.entries(step.arguments ?? {}).map(([name, value]) => [name, argument(value)]);
      return () => viewer.view(step.view, Object.fromEntries(getters.map(([name, get]) => [name, get()])));
    },
  };

  /** A view's argument gives a number, a list, a string, or an array with its scale and shift. */
  function argument(value) {
    if (typeof value !== "object" || Array.isArray(value)) return compile(value);
    if (value.items) return all(value.items.map(argument));
    if (value.text) {
      const parts = all(value.text.map(textPart));
      return () => parts().join("");
    }
    const array = memory.array(value.array);
    const scale = all((value.scale ?? [1]).map(compile)), shift = all((value.shift ?? [0]).map(compile));
    return () => ({ array, scale: scale(), shift: shift() });
  }

  function textPart(part) {
    if (typeof part === "string") return () => part;
    const number = compile(part.number);
    return () => formatNumber(number(), part.format ?? "");
  }

  function block(list) {
    const actions = list.map((step) => {
      const kind = Object.keys(compilers).find((name) => name in step);
      if (!kind) throw new Error(`the manifest has an unknown step, ${JSON.stringify(step)}`);
      return compilers[kind](step);
    });
    if (!list.some(waits)) return () => { for (const action of actions) action(); };
    return async () => {
      for (const action of actions) {
        const waiting = action();
        if (waiting) await waiting;
      }
    };
  }

  return block(steps);
}

const all = (getters) => () => getters.map((get) => get());
const waits = (step) => "read" in step || [step.then, step.else, step.do].some((list) => list?.some(waits));
