// Mathematical, integer, relational and geometric functions.
// They are plain overloads, not templates, so that mixed arguments are ambiguous just as they are in Metal.
#define STANDIN_MAP1(R, T, N, name) inline R##N name(T##N x) { R##N r; STANDIN_EACH(N) r[k] = name(T(x[k])); return r; }
#define STANDIN_MAP2(R, T, N, name) inline R##N name(T##N x, T##N y) { STANDIN_EACH(N) x[k] = name(T(x[k]), T(y[k])); return x; }
#define STANDIN_MAP3(R, T, N, name) inline R##N name(T##N x, T##N y, T##N z) { STANDIN_EACH(N) x[k] = name(T(x[k]), T(y[k]), T(z[k])); return x; }
#define STANDIN_WIDEN(MAP, R, T, name) MAP(R, T, 2, name) MAP(R, T, 3, name) MAP(R, T, 4, name)
#define STANDIN_TEST(T, name, value) inline bool name(T x) { return value; } STANDIN_WIDEN(STANDIN_MAP1, bool, T, name)
#define STANDIN_UNARY(T, name, value) inline T name(T x) { return value; } STANDIN_WIDEN(STANDIN_MAP1, T, T, name)
#define STANDIN_BINARY(T, name, value) inline T name(T x, T y) { return value; } STANDIN_WIDEN(STANDIN_MAP2, T, T, name)
#define STANDIN_TERNARY(T, name, value) inline T name(T x, T y, T z) { return value; } STANDIN_WIDEN(STANDIN_MAP3, T, T, name)
#define STANDIN_LIBM(T, name) STANDIN_UNARY(T, name, __builtin_##name##f(x))

#define STANDIN_GEOMETRY(T, N) \
    inline T dot(T##N x, T##N y) { T sum = x[0] * y[0]; STANDIN_EACH(N - 1) sum += x[k + 1] * y[k + 1]; return sum; } \
    inline T length_squared(T##N x) { return dot(x, x); } \
    inline T length(T##N x) { return sqrt(dot(x, x)); } \
    inline T distance(T##N x, T##N y) { return length(x - y); } \
    inline T##N normalize(T##N x) { return x / length(x); }

// These have `precise` and `fast` variants.
#define STANDIN_MATH(T) \
    STANDIN_LIBM(T, sin) STANDIN_LIBM(T, cos) STANDIN_LIBM(T, tan) STANDIN_LIBM(T, asin) STANDIN_LIBM(T, acos) STANDIN_LIBM(T, atan) \
    STANDIN_LIBM(T, sinh) STANDIN_LIBM(T, cosh) STANDIN_LIBM(T, tanh) STANDIN_LIBM(T, exp) STANDIN_LIBM(T, exp2) STANDIN_LIBM(T, log) \
    STANDIN_LIBM(T, log2) STANDIN_LIBM(T, log10) STANDIN_LIBM(T, sqrt) STANDIN_LIBM(T, floor) STANDIN_LIBM(T, ceil) STANDIN_LIBM(T, trunc) \
    STANDIN_LIBM(T, round) STANDIN_LIBM(T, rint) STANDIN_LIBM(T, fabs) \
    STANDIN_UNARY(T, abs, __builtin_fabsf(x)) \
    STANDIN_UNARY(T, rsqrt, 1 / __builtin_sqrtf(x)) \
    STANDIN_UNARY(T, fract, __builtin_fminf(x - __builtin_floorf(x), 0x1.fffffep-1f)) \
    STANDIN_BINARY(T, atan2, __builtin_atan2f(x, y)) \
    STANDIN_BINARY(T, pow, __builtin_powf(x, y)) \
    STANDIN_BINARY(T, powr, x < 0 ? NAN : __builtin_powf(x, y)) \
    STANDIN_BINARY(T, fmod, __builtin_fmodf(x, y)) \
    STANDIN_BINARY(T, divide, x / y) \
    STANDIN_BINARY(T, copysign, __builtin_copysignf(x, y)) \
    STANDIN_BINARY(T, min, __builtin_fminf(x, y)) STANDIN_BINARY(T, fmin, __builtin_fminf(x, y)) \
    STANDIN_BINARY(T, max, __builtin_fmaxf(x, y)) STANDIN_BINARY(T, fmax, __builtin_fmaxf(x, y)) \
    STANDIN_TERNARY(T, clamp, min(max(x, y), z)) \
    STANDIN_TERNARY(T, fma, __builtin_fmaf(x, y, z)) \
    inline T ldexp(T x, int exponent) { return __builtin_ldexpf(x, exponent); } \
    inline T frexp(T x, thread int& exponent) { return standin_frexp(x, &exponent); } \
    STANDIN_GEOMETRY(T, 2) STANDIN_GEOMETRY(T, 3) STANDIN_GEOMETRY(T, 4)

#define STANDIN_COMMON(T) \
    STANDIN_TEST(T, isnan, __builtin_isnan(float(x))) STANDIN_TEST(T, isinf, __builtin_isinf(float(x))) \
    STANDIN_TEST(T, isfinite, __builtin_isfinite(float(x))) STANDIN_TEST(T, signbit, __builtin_signbit(float(x))) \
    STANDIN_UNARY(T, sign, x > 0 ? T(1) : x < 0 ? T(-1) : x == 0 ? x : T(0)) \
    STANDIN_UNARY(T, saturate, clamp(x, T(0), T(1))) \
    STANDIN_BINARY(T, step, y < x ? 0 : 1) \
    STANDIN_TERNARY(T, mix, x + (y - x) * z) \
    inline T##3 cross(T##3 x, T##3 y) { return x.yzx * y.zxy - x.zxy * y.yzx; }

#define STANDIN_BITS(T, x) (ulong(x) & (~0ul >> (64 - 8 * sizeof(T))))
#define STANDIN_INTEGER(T) \
    STANDIN_UNARY(T, abs, x < 0 ? -x : x) \
    STANDIN_UNARY(T, popcount, __builtin_popcountl(STANDIN_BITS(T, x))) \
    STANDIN_UNARY(T, clz, x ? __builtin_clzl(STANDIN_BITS(T, x)) - (64 - 8 * sizeof(T)) : 8 * sizeof(T)) \
    STANDIN_UNARY(T, ctz, x ? __builtin_ctzl(x) : 8 * sizeof(T)) \
    STANDIN_BINARY(T, min, x < y ? x : y) STANDIN_BINARY(T, max, x > y ? x : y) \
    STANDIN_TERNARY(T, clamp, min(max(x, y), z)) \
    inline T mulhi(T x, T y) { return (__int128(x) * y) >> (8 * sizeof(T)); } \
    inline T extract_bits(T x, uint offset, uint bits) { return bits ? T(x << (8 * sizeof(T) - offset - bits)) >> (8 * sizeof(T) - bits) : 0; } \
    inline T insert_bits(T x, T y, uint offset, uint bits) { ulong mask = bits ? ~0ul >> (64 - bits) << offset : 0; return (x & ~mask) | (ulong(y) << offset & mask); }

#define STANDIN_SELECT_EACH(T, N) inline T##N select(T##N x, T##N y, bool##N take) { STANDIN_EACH(N) if (take[k]) x[k] = y[k]; return x; }
#define STANDIN_SELECT(T) \
    inline T select(T x, T y, bool take) { return take ? y : x; } \
    STANDIN_SELECT_EACH(T, 2) STANDIN_SELECT_EACH(T, 3) STANDIN_SELECT_EACH(T, 4)

extern "C" float standin_frexp(float x, thread int* exponent);

namespace metal {
STANDIN_FLOATS(STANDIN_MATH) STANDIN_FLOATS(STANDIN_COMMON) STANDIN_INTEGERS(STANDIN_INTEGER)
STANDIN_FLOATS(STANDIN_SELECT) STANDIN_INTEGERS(STANDIN_SELECT) STANDIN_SELECT(bool)
namespace precise { STANDIN_MATH(float) }
namespace fast = precise;

inline bool all(bool x) { return x; }
inline bool any(bool x) { return x; }
template <int N> bool all(standin::flags<N> x) { STANDIN_EACH(N) if (!x[k]) return false; return true; }
template <int N> bool any(standin::flags<N> x) { return !all(!x); }

template <class T, int C, int R> matrix<T, R, C> transpose(matrix<T, C, R> m) {
    matrix<T, R, C> t;
    STANDIN_EACH(C) for (int r = 0; r < R; r++) t[r][k] = m[k][r];
    return t;
}
template <class T> T determinant(matrix<T, 2, 2> m) { return m[0][0] * m[1][1] - m[0][1] * m[1][0]; }
template <class T> T determinant(matrix<T, 3, 3> m) { return dot(m[0], cross(m[1], m[2])); }
template <class T> T determinant(matrix<T, 4, 4> m) {
    auto ab = cross(m[0].xyz, m[1].xyz), cd = cross(m[2].xyz, m[3].xyz);
    return dot(ab, m[2].xyz * m[3].w - m[3].xyz * m[2].w) + dot(cd, m[0].xyz * m[1].w - m[1].xyz * m[0].w);
}
}
