// The program's arrays on the GPU, and the changes that a host makes to them.
import BYTES_SHADER from "./bytes.wgsl";
import { bytesOf, decode, encode, product, roundUp } from "./scalars.js";

const JOB_BYTES = 16;
// Up to this size, a change is worth less than the break in the pass that WebGPU's own commands would need.
const SMALL_CHANGE = 1 << 16;

export class Memory {
  #setter;
  #bindGroups = new WeakMap();
  #spare = null;

  static async create(commands, manifest) {
    const memory = new Memory(commands, manifest), written = [true, false];
    memory.#setter = await commands.shader({ label: "bytes", code: BYTES_SHADER, written, uniformBytes: JOB_BYTES });
    return memory;
  }

  constructor(commands, manifest) {
    this.commands = commands;
    const sizes = Object.entries(manifest.buffers);
    this.buffers = new Map(sizes.map(([name, size]) => [name, commands.storageBuffer(size, name)]));
    // Each is the manifest's entry, and also a span.
    this.arrays = new Map();
    for (const [name, array] of Object.entries(manifest.arrays)) {
      this.arrays.set(name, { ...array, name, buffer: this.buffers.get(array.buffer) });
    }
  }

  array(name) {
    if (this.arrays.has(name)) return this.arrays.get(name);
    throw new RangeError(`there is no array called ${name}; there are ${[...this.arrays.keys()].join(", ")}`);
  }

  /** Gives every array its starting contents. `data` has the bytes of each file that is not all zeros. */
  reset(data) {
    for (const buffer of this.buffers.values()) this.commands.encoder().clearBuffer(buffer);
    for (const array of this.arrays.values()) {
      if (data.has(array.contents)) this.write(array, 0, data.get(array.contents));
    }
  }

  write(array, offset, bytes) {
    this.#checkRange(array, offset, bytes.length);
    if (bytes.length <= SMALL_CHANGE) return this.fill(array, offset, bytes.length, bytes);
    const head = -offset & 3, body = (bytes.length - head) & ~3;
    this.commands.submit(); // the queue's write would overtake what is waiting
    this.commands.device.queue.writeBuffer(array.buffer, array.offset + offset + head, bytes, head, body);
    this.write(array, offset, bytes.subarray(0, head));
    this.write(array, offset + head + body, bytes.subarray(head + body));
  }

  /** Repeats the bytes of `pattern`. */
  fill(array, offset, size, pattern) {
    this.#checkRange(array, offset, size);
    if (size === 0) return;
    const { commands } = this;
    if (size > SMALL_CHANGE && (offset | size) % 4 === 0 && !pattern.some(Boolean)) {
      return commands.encoder().clearBuffer(array.buffer, array.offset + offset, size);
    }
    const job = commands.reserve(JOB_BYTES + pattern.length);
    new Uint8Array(commands.staging.buffer).set(pattern, job + JOB_BYTES);
    this.#setBytes(array, commands.stagingBuffer, job, [offset, size, job + JOB_BYTES, pattern.length]);
  }

  copy(array, offset, size, source, sourceOffset) {
    this.#checkRange(array, offset, size);
    if (size === 0) return;
    const { commands } = this, words = wordsAround(source, sourceOffset, size);
    if ((offset | size | sourceOffset) % 4 === 0 && array.buffer !== source.buffer) {
      return commands.copy({ buffer: array.buffer, offset: array.offset + offset }, words);
    }
    // WebGPU copies neither within one buffer nor parts of words.
    if (!(this.#spare?.size >= words.size)) this.#spare = commands.storageBuffer(words.size, "spare");
    commands.copy({ buffer: this.#spare, offset: 0 }, words);
    this.#setBytes(array, this.#spare, commands.reserve(JOB_BYTES), [offset, size, sourceOffset % 4, size]);
  }

  async readScalar(array, offset) {
    const size = bytesOf(array.dtype), start = offset % 4;
    this.#checkRange(array, offset, size);
    const [bytes] = await this.commands.download([wordsAround(array, offset, size)]);
    return Number(decode(array.dtype, bytes.slice(start, start + size))[0]);
  }

  /** The array's scalars, in NumPy's order. */
  async readAll(array) {
    const stored = decode(array.dtype, (await this.commands.download([array]))[0]);
    const ordered = new stored.constructor(scalarCount(array));
    forEachScalar(array, (index, place) => (ordered[index] = stored[place]));
    return ordered;
  }

  writeAll(array, values) {
    const count = scalarCount(array), size = bytesOf(array.dtype);
    if (values?.length !== count) throw new RangeError(`${array.name} takes ${count} numbers, not ${values?.length}`);
    const ordered = encode(array.dtype, values), stored = new Uint8Array(array.size);
    forEachScalar(array, (index, place) => {
      for (let byte = 0; byte < size; byte++) stored[place * size + byte] = ordered[index * size + byte];
    });
    this.write(array, 0, stored);
  }

  #checkRange(array, offset, size) {
    if (!(Number.isInteger(offset) && offset >= 0 && offset + size <= array.size)) {
      throw new RangeError(`${size} bytes at offset ${offset} are not within \`${array.name}\``);
    }
  }

  #setBytes(array, source, job, numbers) {
    const { commands } = this, [offset, size] = numbers;
    numbers.forEach((number, i) => commands.staging.setUint32(job + 4 * i, number, true));
    if (!this.#bindGroups.has(source)) this.#bindGroups.set(source, new Map());
    const known = this.#bindGroups.get(source);
    if (!known.has(array)) known.set(array, this.#setter.bind([array, { buffer: source }]));
    commands.dispatch(this.#setter.pipeline, known.get(array), [job], Math.ceil(((offset % 4) + size) / 256));
  }
}

export const scalarCount = (array) => product(array.shape) * product(array.element_shape);

/** The extents and strides of an array's scalars, with its components as one more axis. */
export function axesOf(array) {
  return { extents: [...array.shape, product(array.element_shape)], strides: [...array.strides, array.component_stride] };
}

/** Calls `visit` with each scalar's index in NumPy's order and its place in memory. */
function forEachScalar(array, visit) {
  const { extents, strides } = axesOf(array);
  let index = 0;
  (function walk(axis, start) {
    for (let i = 0, place = start; i < extents[axis]; i++, place += strides[axis]) {
      if (axis === extents.length - 1) visit(index++, place);
      else walk(axis + 1, place);
    }
  })(0, 0);
}

function wordsAround(array, offset, size) {
  return { buffer: array.buffer, offset: array.offset + offset - (offset % 4), size: roundUp((offset % 4) + size, 4) };
}
