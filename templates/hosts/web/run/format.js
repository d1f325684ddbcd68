// Python's format(), for numbers.

const SPECIFICATION = /^(?:(.)?([<>=^]))?([-+ ])?(z)?(#)?(0)?(\d+)?([,_])?(?:\.(\d+))?([a-zA-Z%])?$/su;
const RADIXES = { d: 10, b: 2, o: 8, x: 16 };

/** With no type in the specification, the number is written as a float. */
export function formatNumber(value, specification) {
  const [, fill, align, sign, noMinusZero, prefixed, zero, width, separator, precision, type = ""] =
    SPECIFICATION.exec(specification) ?? [];
  const kind = type.toLowerCase();
  let digits = digitsOf(Math.abs(value), kind, precision === undefined ? undefined : Math.min(precision, 60));
  if (kind === "c") digits = String.fromCodePoint(value);
  const showsZero = !/[1-9a-z]/.test(digits.replace(/e[-+]\d+/, ""));
  const negative = (value < 0 || Object.is(value, -0)) && !(showsZero && (noMinusZero || kind in RADIXES));
  let lead = negative ? "-" : sign === "+" || sign === " " ? sign : "";
  if (prefixed && kind in RADIXES && kind !== "d") lead += `0${kind}`;
  if (separator && Number.isFinite(value)) {
    const zeroFilled = (fill ?? zero) === "0" && (align ?? "=") === "=" ? (width ?? 0) - lead.length : 0;
    digits = grouped(digits, separator, "box".includes(kind || "?") ? 4 : 3, zeroFilled);
  }
  if (type !== kind) [lead, digits] = [lead.toUpperCase(), digits.toUpperCase()];

  const room = Math.max((width ?? 0) - lead.length - digits.length, 0);
  const padding = (count) => (fill ?? zero ?? " ").repeat(count);
  const side = align ?? (zero ? "=" : ">");
  if (side === "=") return lead + padding(room) + digits;
  const before = { ">": room, "<": 0, "^": room >> 1 }[side];
  return padding(before) + lead + digits + padding(room - before);
}

/** The zeros that fill it out to `width` are grouped too. */
function grouped(digits, separator, group, width) {
  const [, whole, rest] = (group === 4 ? /^(.*)()$/ : /^(\d*)(.*)$/).exec(digits);
  for (let length = whole.length; ; length++) {
    const text = whole.padStart(length, "0").replace(new RegExp(`\\B(?=(.{${group}})+$)`, "g"), separator) + rest;
    if (text.length >= width) return text;
  }
}

function digitsOf(size, kind, precision) {
  if (kind === "%") return `${digitsOf(size * 100, "f", precision)}%`;
  if (!Number.isFinite(size)) return Number.isNaN(size) ? "nan" : "inf";
  if (kind in RADIXES) return BigInt(Math.trunc(size)).toString(RADIXES[kind]);
  if (kind === "f") return fixed(size, precision ?? 6);
  if (kind === "e") return scientific(size, precision ?? 6);
  if (kind === "" && precision === undefined) {
    if (size !== 0 && (size < 1e-4 || size >= 1e16)) return padExponent(size.toExponential());
    return Number.isInteger(size) ? `${size}.0` : `${size}`;
  }
  const figures = Math.max(precision ?? 6, 1), exponent = Number(scientific(size, figures - 1).split("e")[1]);
  const isPlain = exponent >= -4 && exponent < figures - (kind === "");
  const text = isPlain ? fixed(size, figures - 1 - exponent) : scientific(size, figures - 1);
  const trimmed = text.replace(/(\.\d*?)0*(?=e|$)/, "$1").replace(/\.(?=e|$)/, "");
  return kind === "" && /^\d+$/.test(trimmed) ? `${trimmed}.0` : trimmed;
}

// JavaScript rounds an exact half up, and Python to the even digit. This matches those where the two differ.
const HALF_ABOVE_EVEN = /[02468]\.?50{39}(e|$)/;
const padExponent = (text) => text.replace(/e([-+])(\d)$/, (_, sign, digit) => `e${sign}0${digit}`);

function fixed(size, places) {
  if (size >= 1e21) return BigInt(size) + (0).toFixed(places).slice(1);
  const long = size.toFixed(Math.min(places + 40, 100));
  return HALF_ABOVE_EVEN.test(long) ? long.replace(/\.?50{39}$/, "") : size.toFixed(places);
}

function scientific(size, places) {
  const long = size.toExponential(places + 40);
  return padExponent(HALF_ABOVE_EVEN.test(long) ? long.replace(/\.?50{39}e/, "e") : size.toExponential(places));
}
