/* Python's arithmetic, where C's differs. */
#ifndef GLISK_NUMBERS_H
#define GLISK_NUMBERS_H

#include <math.h>
#include <stdint.h>

/* Python rounds after each operation. */
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#endif

static inline double glisk_min(double a, double b) { return b < a ? b : a; }
static inline double glisk_max(double a, double b) { return b > a ? b : a; }
static inline double glisk_f32(double x) { return (float)x; }

static inline double glisk_mod(double a, double b) {
    double rest = fmod(a, b);
    return rest == 0 ? copysign(0.0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

static inline double glisk_floor_div(double a, double b) {
    double rest = fmod(a, b), quotient = (a - rest) / b;
    if (b == 0) return a / b;
    if (rest != 0 && (rest < 0) != (b < 0)) quotient -= 1;
    if (quotient == 0) return copysign(0.0, a / b);
    return floor(quotient) + (quotient - floor(quotient) > 0.5);
}

/* Truncates, and keeps the low 64 bits. */
static inline uint64_t glisk_wrapped(double x) {
    uint64_t magnitude = isfinite(x) ? (uint64_t)fmod(fabs(x), 0x1p64) : 0;
    return x < 0 ? 0 - magnitude : magnitude;
}

static inline double glisk_and(double a, double b) { return (double)(int64_t)(glisk_wrapped(a) & glisk_wrapped(b)); }
static inline double glisk_or(double a, double b) { return (double)(int64_t)(glisk_wrapped(a) | glisk_wrapped(b)); }
static inline double glisk_xor(double a, double b) { return (double)(int64_t)(glisk_wrapped(a) ^ glisk_wrapped(b)); }
static inline double glisk_shift_left(double a, double b) { return ldexp(a, (int)fmax(fmin(b, 1000), -1000)); }
static inline double glisk_shift_right(double a, double b) { return floor(glisk_shift_left(a, -b)); }

/* The bits of the nearest f16, and back. */
static inline uint16_t glisk_to_half(double x) {
    int sign = signbit(x) ? 0x8000 : 0, exponent;
    if (isnan(x)) return 0x7E00;
    if (fabs(x) >= 65520) return (uint16_t)(sign | 0x7C00);
    frexp(fmax(fabs(x), 0x1p-14), &exponent);
    return (uint16_t)(sign | ((exponent + 13) * 1024 + (int)nearbyint(ldexp(fabs(x), 11 - exponent))));
}

static inline double glisk_from_half(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = exponent ? ldexp(fraction + 1024, exponent - 25) : ldexp(fraction, -24);
    if (exponent == 31) size = fraction ? NAN : INFINITY;
    return bits >> 15 ? -size : size;
}

static inline float glisk_f16(double x) { return (float)glisk_from_half(glisk_to_half(x)); }

/* For counting groups. */
static inline int64_t glisk_least(int64_t a, int64_t b) { return b < a ? b : a; }
static inline int64_t glisk_most(int64_t a, int64_t b) { return b > a ? b : a; }
static inline int64_t glisk_quotient(int64_t a, int64_t b) { return b ? a / b - (a % b && (a < 0) != (b < 0)) : 0; }

#endif
