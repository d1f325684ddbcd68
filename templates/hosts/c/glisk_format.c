/* The text of a kernel's message, with its numbers as Python's `format` writes them. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "glisk_internal.h"

/* Enough for the largest double in full, before its decimals. */
#define DIGITS 400

static void write_integer(char *out, uint64_t value, char style) {
    unsigned base = style == 'b' ? 2 : style == 'o' ? 8 : style == 'x' ? 16 : 10;
    size_t length = 1;
    for (uint64_t rest = value; rest >= base; rest /= base) length++;
    for (out[length] = '\0'; length--; value /= base) out[length] = "0123456789abcdef"[value % base];
}

static void write_character(char *out, uint32_t code) {
    static const unsigned char leads[] = {0, 0xC0, 0xE0, 0xF0};
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *out++ = (char)(leads[more] | code >> 6 * more);
    while (more--) *out++ = (char)(0x80 | (code >> 6 * more & 63));
    *out = '\0';
}

/* With no style, a float is written as for 'g', but never looks like an integer. */
static void write_unstyled(char *out, size_t room, double value, int precision) {
    int digits = precision < 0 ? 1 : precision ? precision : 1, exponent;
    char *mark, *end;
    do snprintf(out, room, "%.*e", digits - 1, value);
    while (precision < 0 && strtod(out, NULL) != value && ++digits <= 17);
    exponent = atoi(strchr(out, 'e') + 1);
    if (exponent >= -4 && exponent < (precision < 0 ? 16 : digits - 1))
        snprintf(out, room, "%.*f", digits - 1 > exponent ? digits - 1 - exponent : 1, value);
    end = mark = out + strcspn(out, "e");
    while (strchr(out, '.') && end[-1] == '0' && (*mark || end[-2] != '.')) end--;
    memmove(end - (end[-1] == '.'), mark, strlen(mark) + 1);
}

static void write_float(char *out, size_t room, double value, char style, const GliskPart *part) {
    int precision = part->precision < 0 ? 6 : part->precision;
    if (style == '%') value *= 100;
    if (!isfinite(value)) strcpy(out, isnan(value) ? "nan" : "inf");
    else if (!style) write_unstyled(out, room, value, part->precision);
    else if (style == 'e') snprintf(out, room, part->alternate ? "%#.*e" : "%.*e", precision, value);
    else if (style == 'g' || style == 'n') snprintf(out, room, part->alternate ? "%#.*g" : "%.*g", precision, value);
    else snprintf(out, room, part->alternate ? "%#.*f" : "%.*f", precision, value);
    if (style == '%') strcat(out, "%");
}

/* Writes the value without its sign, and says whether it is negative. */
static bool write_magnitude(char *out, size_t room, const GliskPart *part, const uint32_t *words, char style) {
    GliskScalar scalar = {.u64 = 0};
    bool negative;
    memcpy(&scalar, words + part->word, glisk_type_size(part->type));
    if (part->type == GLISK_F32 || part->type == GLISK_F64) {
        double value = part->type == GLISK_F32 ? scalar.f32 : scalar.f64;
        write_float(out, room, fabs(value), style, part);
        negative = signbit(value) && !isnan(value);
        return negative && !(part->no_minus_zero && strspn(out, "0.") >= strcspn(out, "e%"));
    }
    if (part->type == GLISK_I32) scalar = (GliskScalar){.i64 = scalar.i32};
    negative = (part->type == GLISK_I32 || part->type == GLISK_I64) && scalar.i64 < 0;
    if (negative) scalar.u64 = 0 - scalar.u64;
    if (style && strchr("efg%", style)) write_float(out, room, (double)scalar.u64, style, part);
    else if (style == 'c') write_character(out, scalar.u32);
    else write_integer(out, scalar.u64, style);
    return negative;
}

/* Puts separators into the leading digits, and zeros before them until the whole is `width` long. */
static void group(char *text, char separator, bool is_decimal, int width) {
    int run = 0, at = (int)strspn(text, is_decimal ? "0123456789" : "0123456789abcdef");
    if (!at) return;
    for (; at || (int)strlen(text) < width; run++) {
        if (run && run % (is_decimal ? 3 : 4) == 0) {
            memmove(text + at + 1, text + at, strlen(text + at) + 1);
            text[at] = separator;
        }
        if (at) {
            at--;
        } else {
            memmove(text + 1, text, strlen(text) + 1);
            text[0] = '0';
        }
    }
}

static size_t room_for(const GliskPart *part) {
    if (part->text) return strlen(part->text);
    return 2 * DIGITS + 4 * (size_t)part->width + (size_t)(part->precision > 0 ? part->precision : 0);
}

static void repeat(char *out, const char *fill, int count) {
    while (count-- > 0) strcat(out, fill);
}

static void write_number(char *out, char *body, const GliskPart *part, const uint32_t *words) {
    char style = (char)tolower(part->style), lead[4] = "";
    bool is_decimal = !style || !strchr("box", style);
    int spare, before;
    if (write_magnitude(body, room_for(part), part, words, style)) lead[0] = '-';
    else if (part->sign != '-') lead[0] = part->sign;
    if (part->alternate && !is_decimal) sprintf(lead + strlen(lead), "0%c", part->style);
    spare = part->width - (int)strlen(lead);
    if (part->grouping) group(body, part->grouping, is_decimal, part->align == '=' && *part->fill == '0' ? spare : 0);
    for (char *letter = body; *letter && style != part->style; letter++) *letter = (char)toupper(*letter);
    spare -= style == 'c' ? 1 : (int)strlen(body);
    before = part->align == '<' ? 0 : part->align == '^' ? spare / 2 : spare;
    repeat(out, part->fill, part->align == '=' ? 0 : before);
    strcat(out, lead);
    repeat(out, part->fill, part->align == '=' ? before : 0);
    strcat(out, body);
    repeat(out, part->fill, spare - before);
}

char *glisk_format(GliskFailure *failure, const GliskMessage *message, const uint32_t *words) {
    size_t room = 1;
    char *text, *end;
    for (size_t k = 0; k < message->part_count; k++) room += room_for(&message->parts[k]);
    /* The second half is for a number on its way to the first. */
    if (!(end = text = glisk_allocate(failure, 2, room))) return NULL;
    for (size_t k = 0; k < message->part_count; k++, end += strlen(end)) {
        if (message->parts[k].text) strcpy(end, message->parts[k].text);
        else write_number(end, text + room, &message->parts[k], words);
    }
    return text;
}
