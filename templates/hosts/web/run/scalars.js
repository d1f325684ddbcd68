// The manifest's scalar types, as bytes and as JavaScript numbers.

const STORED_AS = {
  u1: Uint8Array, i8: Int8Array, i16: Int16Array, i32: Int32Array, i64: BigInt64Array,
  u8: Uint8Array, u16: Uint16Array, u32: Uint32Array, u64: BigUint64Array,
  f16: Uint16Array, f32: Float32Array, f64: Float64Array,
};

export const bytesOf = (dtype) => STORED_AS[dtype].BYTES_PER_ELEMENT;
export const product = (numbers) => numbers.reduce((total, each) => total * each, 1);
export const roundUp = (size, multiple) => Math.ceil(size / multiple) * multiple;

export function roundToEven(x) {
  const nearest = Math.round(x);
  return nearest - x === 0.5 && nearest % 2 ? nearest - 1 : nearest;
}

/** Numbers, converted to `dtype` and laid out as in a buffer. */
export function encode(dtype, values) {
  const scalars = new STORED_AS[dtype](values.length), convert = CONVERSIONS[dtype];
  if (convert) for (let i = 0; i < values.length; i++) scalars[i] = convert(values[i]);
  else scalars.set(values);
  return new Uint8Array(scalars.buffer);
}

/** The scalars in an ArrayBuffer. Not every browser has Float16Array, so f16 is widened. */
export function decode(dtype, bytes) {
  const scalars = new STORED_AS[dtype](bytes);
  return dtype === "f16" ? Float32Array.from(scalars, fromHalf) : scalars;
}

/** A function that gives a number as an argument of `dtype` would hold it. As in Python, an integer must fit. */
export function narrowing(dtype, what) {
  if (dtype === "u1") return CONVERSIONS.u1;
  if (dtype[0] === "f") return dtype === "f16" ? (x) => fromHalf(toHalf(x)) : Math.fround;
  const count = 2 ** dtype.slice(1), least = dtype[0] === "i" ? -count / 2 : 0;
  return (x) => {
    const whole = Math.trunc(x);
    if (whole >= least && whole < least + count) return whole;
    throw new RangeError(`${what} is ${x}, out of the range of ${dtype}`);
  };
}

const toBigInt = (x) => (typeof x === "bigint" ? x : BigInt(Math.trunc(x)));
const CONVERSIONS = { u1: (x) => +(Number(x) !== 0), i64: toBigInt, u64: toBigInt, f16: toHalf };

function toHalf(x) {
  if (Number.isNaN(x)) return 0x7e00;
  const sign = x < 0 || Object.is(x, -0) ? 0x8000 : 0, size = Math.abs(x);
  if (size >= 65520) return sign | 0x7c00;
  const exponent = Math.max(Math.floor(Math.log2(size)), -14);
  return sign | ((exponent + 14) * 1024 + roundToEven(size * 2 ** (10 - exponent)));
}

function fromHalf(bits) {
  const exponent = (bits >> 10) & 31, fraction = bits & 1023, sign = bits & 0x8000 ? -1 : 1;
  if (exponent === 31) return fraction ? NaN : sign * Infinity;
  return sign * (exponent ? (1024 + fraction) * 2 ** (exponent - 25) : fraction * 2 ** -24);
}
