## The manifest's expressions and scalar types.
extends RefCounted

const NAMED := {"inf": INF, "-inf": -INF, "nan": NAN}
const LARGEST_EXACT := 9007199254740992.0
# Godot's integers are signed, so the upper half of u64 is this much less.
const WORD := 2.0 ** 64

## Why the last expression had no value, or "".
var problem := ""


func value(expression: Variant, variables: Dictionary) -> float:
	if expression is String:
		return variables[expression] if expression in variables else NAMED[expression]
	if not expression is Array:
		return float(expression)
	var a := value(expression[1], variables)
	if expression.size() == 2:
		return _unary(expression[0], a)
	match expression[0]:
		"select": return value(expression[2] if a != 0.0 else expression[3], variables)
		"and": return float(a != 0.0 and value(expression[2], variables) != 0.0)
		"or": return float(a != 0.0 or value(expression[2], variables) != 0.0)
	return _binary(expression[0], a, value(expression[2], variables))


func _unary(operator: String, a: float) -> float:
	match operator:
		"f32": return PackedFloat32Array([a])[0]
		"neg": return -a
		"not": return float(a == 0.0)
		"abs": return absf(a)
		"floor": return floorf(a)
		"ceil": return ceilf(a)
		"trunc": return ceilf(a) if a < 0.0 else floorf(a)
		"round": return 2.0 * roundf(a / 2.0) if absf(fmod(a, 1.0)) == 0.5 else roundf(a)
		"sqrt": return sqrt(a)
		"exp": return exp(a)
		"log": return log(a)
		"sin": return sin(a)
		"cos": return cos(a)
		"tan": return tan(a)
		"asin": return NAN if absf(a) > 1.0 else asin(a)
		"acos": return NAN if absf(a) > 1.0 else acos(a)
		"atan": return atan(a)
		"tanh": return tanh(a)
	if absf(a) > LARGEST_EXACT:
		problem = "an integer has grown to %s, and an export's are exact only up to 2**53" % a
	return a


func _binary(operator: String, a: float, b: float) -> float:
	match operator:
		"+": return a + b
		"-": return a - b
		"*": return a * b
		"/": return a / b
		"<": return float(a < b)
		"<=": return float(a <= b)
		">": return float(a > b)
		">=": return float(a >= b)
		"==": return float(a == b)
		"!=": return float(a != b)
		"min": return b if b < a else a
		"max": return b if b > a else a
		"**": return pow(a, b)
		"//": return a / b if b == 0.0 else roundf((a - fposmod(a, b)) / b)
		"%": return fposmod(a, b)
		"&": return int(a) & int(b)
		"|": return int(a) | int(b)
		"^": return int(a) ^ int(b)
		"<<": return a * pow(2.0, b) if a != 0.0 else 0.0
		">>": return floorf(a / pow(2.0, minf(b, 64.0)))
	return atan2(a, b)


## A number as a kernel's argument of this type holds it. As in Python, an integer must fit.
func narrowed(number: float, dtype: String, what: String) -> float:
	if dtype == "u1":
		return float(number != 0.0)
	if dtype[0] == "f":
		return number if dtype != "f16" else decode(encoded("f16", [number]), 0, "f16")
	var count := pow(2.0, dtype.to_int())
	var least := -count / 2.0 if dtype[0] == "i" else 0.0
	var whole := _unary("trunc", number)
	if not (whole >= least and whole < least + count):
		problem = "%s is %s, out of the range of %s" % [what, String.num(number).trim_suffix(".0"), dtype]
	return whole


static func width(dtype: String) -> int:
	return maxi(dtype.to_int() >> 3, 1)


static func encoded(dtype: String, numbers: Variant) -> PackedByteArray:
	var bytes := PackedByteArray()
	bytes.resize(numbers.size() * width(dtype))
	for k: int in numbers.size():
		encode(bytes, k * width(dtype), dtype, numbers[k])
	return bytes


static func encode(bytes: PackedByteArray, at: int, dtype: String, number: Variant) -> void:
	match dtype:
		"f32": bytes.encode_float(at, number)
		"i32", "u32": bytes.encode_s32(at, int(number))
		"f64": bytes.encode_double(at, number)
		"f16": bytes.encode_half(at, number)
		"i64", "u64": bytes.encode_s64(at, int(number - WORD if number is float and number >= WORD / 2 else number))
		"i16", "u16": bytes.encode_s16(at, int(number))
		_: bytes.encode_s8(at, int(number != 0) if dtype == "u1" else int(number))


static func decode(bytes: PackedByteArray, at: int, dtype: String) -> Variant:
	match dtype:
		"f32": return bytes.decode_float(at)
		"i32": return bytes.decode_s32(at)
		"u32": return bytes.decode_u32(at)
		"f64": return bytes.decode_double(at)
		"f16": return bytes.decode_half(at)
		"i64", "u64": return bytes.decode_s64(at)
		"i16": return bytes.decode_s16(at)
		"u16": return bytes.decode_u16(at)
		"i8": return bytes.decode_s8(at)
	return bytes.decode_u8(at)
