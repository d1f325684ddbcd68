// What a view is given, as floats that a drawing shader can read. Arrays are copied at once, since the picture is drawn
// later, and again when the camera moves during a pause.
import { axesOf, scalarCount } from "../run/memory.js";
import { bytesOf, product, roundUp } from "../run/scalars.js";
import GATHER_SHADER from "./gather.wgsl";

const GATHER_BYTES = 544, AXES_START = 32, CHANGES_START = 288;

export class Sources {
  #gatherer;
  // Buffers, each with its bind groups: those of the picture being declared, of the one on show, and of neither.
  #declared = [];
  #shown = [];
  #free = [];

  static async create(commands) {
    const sources = new Sources(commands), written = [true, false];
    sources.#gatherer = await commands.shader({ label: "gather", code: GATHER_SHADER, written, uniformBytes: GATHER_BYTES });
    return sources;
  }

  constructor(commands) {
    this.commands = commands;
  }

  /** The picture that was being declared is now the one on show. */
  show() {
    this.#free = this.#shown;
    this.#shown = this.#declared;
    this.#declared = [];
  }

  /** A list of `count` elements, whose number of `components` is one of `sizes`. */
  elements(value, sizes = [1], options = {}) {
    const { shape, components: own } = shapeOf(value);
    let components = own;
    if (!sizes.includes(own) && own === 1 && shape.length > 1) {
      const areMatrices = shape.length > 2 && (sizes.includes(16) || shape.at(-1) === 1);
      components = product(shape.slice(areMatrices ? -2 : -1));
    }
    const scalars = product(shape) * own;
    if (scalars && !sizes.includes(components)) {
      throw new Error(`cannot draw elements of ${components} numbers where ${sizes.join(" or ")} are expected`);
    }
    return { buffer: this.#floats(value, options), components, count: scalars && scalars / components };
  }

  /** Integers, read in order whether they are stored singly or in vectors. */
  indices(value) {
    if (value === undefined) return undefined;
    const { shape, components } = shapeOf(value);
    return { buffer: this.#floats(value, {}), components: 1, count: product(shape) * components };
  }

  /** One number for all, or one each. */
  numbers(value, options) {
    return typeof value === "number" ? [value] : this.elements(value, [1], options);
  }

  /** Colours written 0xRRGGBB, which is as many bits as a float holds. */
  packedColours(value) {
    const lowBits = (each) => (Array.isArray(each) ? each.map(lowBits) : each.array ? each : each & 0xffffff);
    return this.numbers(lowBits(value), { mask: 0xffffff });
  }

  image(value) {
    const { shape, components } = shapeOf(value), dtype = value.array?.dtype ?? "f32";
    const white = dtype[0] === "u" ? 2 ** dtype.slice(1) - 1 : 1;
    const buffer = this.#floats(value, { factor: 1 / white });
    return { buffer, components: components * (shape[2] ?? 1), size: shape.slice(0, 2) };
  }

  #floats(value, { factor = 1, mask = 0xffffffff }) {
    const { commands } = this, { staging } = commands;
    if (Array.isArray(value)) {
      const floats = Float32Array.from(value.flat(Infinity)), { buffer } = this.#take(floats.byteLength, false);
      commands.device.queue.writeBuffer(buffer, 0, floats);
      return buffer;
    }
    const { array, scale, shift } = value, count = scalarCount(array), axes = mergedAxes(array);
    const { buffer, bindGroups } = this.#take(4 * count, true), job = commands.reserve(GATHER_BYTES);
    const kind = "fiu".indexOf(array.dtype[0]), bits = 8 * bytesOf(array.dtype);
    const setWords = (start, words) => words.forEach((word, i) => staging.setUint32(job + start + 4 * i, word, true));
    setWords(0, [count, axes.length, kind, bits, scale.length, shift.length, mask]);
    axes.forEach((axis, i) => setWords(AXES_START + 16 * i, axis));
    scale.forEach((each, i) => staging.setFloat32(job + CHANGES_START + 16 * i, each * factor, true));
    shift.forEach((each, i) => staging.setFloat32(job + CHANGES_START + 16 * i + 4, each * factor, true));
    if (!bindGroups.has(array)) bindGroups.set(array, this.#gatherer.bind([{ buffer }, array]));
    if (count) commands.dispatch(this.#gatherer.pipeline, bindGroups.get(array), [job], Math.ceil(count / 64));
    return buffer;
  }

  /** A buffer is filled always by the queue or always by a shader, so that neither overtakes the other. */
  #take(bytes, isGathered) {
    const size = roundUp(bytes || 1, 1024), limit = this.commands.device.limits.maxStorageBufferBindingSize;
    if (size > limit) throw new Error(`cannot draw an array that takes ${size} bytes as floats: the limit is ${limit}`);
    const place = this.#free.findIndex((each) => each.buffer.size === size && each.isGathered === isGathered);
    const [found] = place < 0 ? [] : this.#free.splice(place, 1);
    this.#declared.push(found ?? { buffer: this.commands.storageBuffer(size, "drawn"), bindGroups: new Map(), isGathered });
    return this.#declared.at(-1);
  }
}

/** A few numbers, such as a position or a colour. */
export function vector(value) {
  if (!Array.isArray(value)) throw new Error("a position or a colour in a drawing call must be numbers, not an array");
  return value.flat(Infinity);
}

function shapeOf(value) {
  if (value.array) return { shape: value.array.shape, components: product(value.array.element_shape) };
  const shape = [];
  for (let inner = value; Array.isArray(inner); inner = inner[0]) shape.push(inner.length);
  return { shape, components: 1 };
}

/** Pairs of an extent and a stride, as few as describe the array, since each costs the shader a division. */
function mergedAxes(array) {
  const { extents, strides } = axesOf(array), axes = [[1, 0]];
  extents.forEach((extent, i) => {
    const [outerExtent, outerStride] = axes.at(-1);
    if (extent === 1) return;
    if (outerExtent === 1 || outerStride === extent * strides[i]) axes.splice(-1, 1, [outerExtent * extent, strides[i]]);
    else axes.push([extent, strides[i]]);
  });
  return axes;
}
