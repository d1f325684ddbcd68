// What kernels report: failed checks, which become errors, and prints, which go to the console.
import { formatNumber } from "./format.js";
import { product } from "./scalars.js";

const FAILED = 0, PRINTED = 1, FIRST_ERROR = 2;

export class Status {
  // The log array of each kernel that has been launched since the last check.
  #launched = new Map();
  #unfinishedLine = "";

  constructor(commands, manifest) {
    this.commands = commands;
    this.prints = Object.values(manifest.kernels).some((kernel) => kernel.status && printsAnything(kernel));
  }

  watch(kernel, log) {
    this.#launched.set(kernel, log);
  }

  /** Submits everything, waits for the GPU, and throws the first failure. If `prints`, launch nothing meanwhile. */
  async check() {
    const { commands } = this, launched = [...this.#launched];
    this.#launched.clear();
    const heads = launched.map(([kernel, { buffer, offset }]) => ({ buffer, offset, size: 4 * kernel.status.prints_start }));
    const download = commands.download(heads);
    for (const { buffer, offset, size } of heads) commands.encoder().clearBuffer(buffer, offset, size);
    const records = (await download).map((bytes) => new Uint32Array(bytes));
    for (const [i, [kernel, log]] of launched.entries()) {
      if (records[i][PRINTED]) await this.#print(kernel, log, records[i][PRINTED]);
    }
    const failed = records.findIndex((words) => words[FAILED]);
    if (failed < 0) return;
    const [kernel] = launched[failed], { message, text } = readRecord(kernel, records[failed], FIRST_ERROR);
    throw new Error(`${message.source ?? kernel.source}: ${text}`);
  }

  async #print(kernel, log, claimed) {
    const start = 4 * kernel.status.prints_start, size = Math.min(4 * claimed, log.size - start);
    const span = { buffer: log.buffer, offset: log.offset + start, size };
    const words = new Uint32Array((await this.commands.download([span]))[0]);
    this.commands.encoder().clearBuffer(span.buffer, span.offset, size);
    let printed = this.#unfinishedLine;
    for (let at = 0; words[at]; ) {
      const { text, end } = readRecord(kernel, words, at);
      printed += text;
      at = end;
    }
    const lines = printed.split("\n");
    this.#unfinishedLine = lines.pop();
    if (lines.length) console.log(lines.join("\n"));
    if (size < 4 * claimed) console.warn(`${kernel.source} printed more than there is room for`);
  }
}

const printsAnything = (kernel) => kernel.status.messages.some(({ kind }) => kind === "print");

function readRecord(kernel, words, at) {
  const message = kernel.status.messages[words[at] - 1];
  let end = at + 1;
  const values = message.values.map(({ dtype, shape }) => {
    const Carrier = dtype[0] === "f" ? Float32Array : dtype === "u32" ? Uint32Array : Int32Array;
    const scalars = [...new Carrier(words.slice(end, (end += product(shape))).buffer)];
    return (format) => nested(scalars.map((x) => formatNumber(x, withType(format, dtype))), shape);
  });
  const text = message.parts.map((part) => (typeof part === "string" ? part : values[part[0]](part[1]))).join("");
  return { message, text, end };
}

function withType(format, dtype) {
  if (dtype[0] === "f") return format || "f";
  return /[a-zA-Z%]$/.test(format) ? format : `${format}d`;
}

function nested(texts, [rows, ...rest]) {
  if (rows === undefined) return texts[0];
  const row = (_, i) => nested(texts.slice(i * product(rest)), rest);
  return `[${Array.from({ length: rows }, row).join(", ")}]`;
}
