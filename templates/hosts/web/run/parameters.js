// The values that a page may set. They reach the program between frames, never while one waits for the GPU.

export class Parameters {
  #waiting = new Map();
  #everSet = new Set();

  constructor(descriptions, variables) {
    this.descriptions = descriptions;
    this.variables = variables;
    // Each as a property. A misspelt name is an error in strict code.
    this.properties = Object.create(null);
    for (const name of Object.keys(descriptions)) {
      const access = { get: () => this.get(name), set: (value) => this.set(name, value), enumerable: true };
      Object.defineProperty(this.properties, name, access);
    }
    Object.freeze(this.properties);
  }

  get(name) {
    const { kind } = this.#describe(name), value = this.#waiting.get(name) ?? this.variables.get(name);
    return kind === "bool" || kind === "button" ? value !== 0 : value;
  }

  set(name, value) {
    const { kind, options } = this.#describe(name), number = typeof value === "boolean" ? +value : value;
    const refuse = (expected) => {
      throw new TypeError(`${name} takes ${expected}, not ${typeof value === "string" ? `"${value}"` : value}`);
    };
    if (kind === "float") {
      if (typeof number !== "number" || Number.isNaN(number)) refuse("a number");
    } else if (kind === "int") {
      if (!Number.isSafeInteger(number)) refuse("an integer");
    } else if (kind === "choice") {
      if (!(Number.isInteger(number) && number in options)) refuse(`an integer from 0 to ${options.length - 1}`);
    } else if (number !== 0 && number !== 1) {
      refuse("true or false");
    }
    this.#waiting.set(name, number);
    if (kind !== "button") this.#everSet.add(name);
  }

  apply() {
    for (const [name, value] of this.#waiting) this.variables.set(name, value);
    this.#waiting.clear();
  }

  /** Makes the values that the page chose outlast a reset of the variables. */
  keep() {
    for (const name of this.#everSet) this.#waiting.set(name, +this.get(name));
  }

  #describe(name) {
    if (name in this.descriptions) return this.descriptions[name];
    const names = Object.keys(this.descriptions).join(", ") || "none";
    throw new RangeError(`there is no parameter called ${name}; there are ${names}`);
  }
}
