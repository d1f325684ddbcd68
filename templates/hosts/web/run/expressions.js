// The manifest's expressions, turned into functions. Nothing uses eval, which a page's policy may forbid.
import { roundToEven } from "./scalars.js";

const NAMED_NUMBERS = new Map([["inf", Infinity], ["-inf", -Infinity], ["nan", NaN]]);
const SAME_AS_MATH = "abs floor ceil trunc sqrt exp log sin cos tan asin acos atan atan2 tanh".split(" ");

function remainder(a, b) {
  const rest = a % b;
  if (rest === 0) return b < 0 ? -0 : 0;
  return rest < 0 !== b < 0 ? rest + b : rest;
}

function floorDivide(a, b) {
  if (b === 0) return a / b;
  const rest = a % b;
  return Math.round((a - rest) / b) - (rest !== 0 && rest < 0 !== b < 0);
}

function exact(x) {
  if (Math.abs(x) <= 2 ** 53) return x;
  throw new RangeError(`an integer has grown to ${x}, and an export's are exact only up to 2**53`);
}

const onIntegers = (operate) => (a, b) => Number(operate(BigInt(a), BigInt(b)));

const OPERATORS = {
  ...Object.fromEntries(SAME_AS_MATH.map((name) => [name, Math[name]])),
  "+": (a, b) => a + b,
  "-": (a, b) => a - b,
  "*": (a, b) => a * b,
  "/": (a, b) => a / b,
  "**": (a, b) => (a === 1 || (a === -1 && Math.abs(b) === Infinity) ? 1 : a ** b),
  "//": floorDivide,
  "%": remainder,
  neg: (a) => -a,
  min: (a, b) => (b < a ? b : a),
  max: (a, b) => (b > a ? b : a),
  "<": (a, b) => +(a < b),
  "<=": (a, b) => +(a <= b),
  ">": (a, b) => +(a > b),
  ">=": (a, b) => +(a >= b),
  "==": (a, b) => +(a === b),
  "!=": (a, b) => +(a !== b),
  not: (a) => +(a === 0),
  "&": onIntegers((a, b) => a & b),
  "|": onIntegers((a, b) => a | b),
  "^": onIntegers((a, b) => a ^ b),
  "<<": (a, b) => a && a * 2 ** b, // with no wrapping, so that `exact` sees an overflow
  ">>": onIntegers((a, b) => a >> b),
  round: roundToEven,
  f32: Math.fround,
  exact,
};

/** Named doubles. */
export class Variables {
  constructor(starting) {
    this.places = new Map(Object.keys(starting).map((name, place) => [name, place]));
    this.starting = Float64Array.from(Object.values(starting), (value) => NAMED_NUMBERS.get(value) ?? value);
    this.values = this.starting.slice();
  }

  placeOf(name) {
    if (!this.places.has(name)) throw new Error(`the manifest has no variable called ${name}`);
    return this.places.get(name);
  }

  get(name) {
    return this.values[this.placeOf(name)];
  }

  set(name, value) {
    this.values[this.placeOf(name)] = value;
  }

  reset() {
    this.values.set(this.starting);
  }

  /** A function that gives the expression's present value. */
  compile(expression) {
    if (!Array.isArray(expression)) {
      if (typeof expression !== "string" || NAMED_NUMBERS.has(expression)) {
        const constant = NAMED_NUMBERS.get(expression) ?? Number(expression);
        return () => constant;
      }
      const { values } = this, place = this.placeOf(expression);
      return () => values[place];
    }
    const [operator, ...operands] = expression, [a, b, c] = operands.map((operand) => this.compile(operand));
    if (operator === "select") return () => (a() !== 0 ? b() : c());
    if (operator === "and") return () => +(a() !== 0 && b() !== 0);
    if (operator === "or") return () => +(a() !== 0 || b() !== 0);
    const operate = OPERATORS[operator];
    if (!operate) throw new Error(`the manifest has an unknown operator, ${operator}`);
    return b ? () => operate(a(), b()) : () => operate(a());
  }
}
