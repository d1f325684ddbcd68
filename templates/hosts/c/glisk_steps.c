/* The steps that set-up, frames and programs are made of. Each does nothing once the call has failed. */
#include <stdlib.h>
#include <string.h>

#include "glisk_internal.h"

#define MAX_THREADS (INT64_C(1) << 31)

void glisk_dispatch(GliskSimulation *sim, size_t shader, int64_t groups, const GliskSpan *spans,
                    const GliskScalar *scalars) {
    const GliskShader *task = &sim->program->shaders[shader];
    int64_t columns = glisk_least(groups, sim->program->max_groups);
    if (glisk_failed(sim) || groups <= 0) return;
    if (groups > MAX_THREADS / task->group_size) {
        glisk_fail(&sim->failure, "%s: a parallel loop may have at most 2**31 iterations", task->origin);
        return;
    }
    glisk_device_dispatch(sim->device, sim->pipelines[shader], spans, scalars, (uint32_t)columns,
                          (uint32_t)((groups + columns - 1) / columns));
}

/* Finds `size` bytes of the array. False if the call has failed, or there is nothing to do. */
static bool locate(GliskSimulation *sim, const GliskArray *array, double offset, size_t size, GliskSpan *span) {
    if (!(offset >= 0 && offset + (double)size <= (double)array->size && offset == floor(offset)))
        glisk_fail(&sim->failure, "%zu bytes at offset %.17g are not within `%s`", size, offset, array->name);
    if (glisk_failed(sim) || !size) return false;
    *span = (GliskSpan){array->buffer, array->offset + (size_t)offset, size};
    return true;
}

/* Converts as a kernel would: floats truncate, and integers wrap. GPUs and their hosts are little-endian. */
static void encode(double value, GliskType type, unsigned char *bytes) {
    GliskScalar scalar;
    if (type == GLISK_F64) scalar.f64 = value;
    else if (type == GLISK_F32) scalar.f32 = (float)value;
    else if (type == GLISK_F16) scalar.u64 = glisk_to_half(value);
    else if (type == GLISK_U1) scalar.u64 = value != 0;
    else scalar.u64 = glisk_wrapped(value);
    memcpy(bytes, &scalar, glisk_type_size(type));
}

static double decode(GliskScalar scalar, GliskType type) {
    switch (type) {
    case GLISK_F64: return scalar.f64;
    case GLISK_F32: return scalar.f32;
    case GLISK_F16: return glisk_from_half((uint16_t)scalar.u64);
    case GLISK_I64: return (double)scalar.i64;
    case GLISK_I32: return scalar.i32;
    case GLISK_I16: return (int16_t)scalar.u64;
    case GLISK_I8: return (int8_t)scalar.u64;
    default: return (double)scalar.u64;
    }
}

void glisk_store_bytes(GliskSimulation *sim, const GliskArray *to, double offset, size_t size, const void *data) {
    GliskSpan span;
    if (locate(sim, to, offset, size, &span)) glisk_device_write(sim->device, span, data);
}

void glisk_store(GliskSimulation *sim, const GliskArray *to, double offset, size_t count, const double *values) {
    size_t width = glisk_type_size(to->type);
    unsigned char *bytes = glisk_allocate(&sim->failure, count, width);
    if (!bytes) return;
    for (size_t k = 0; k < count; k++) encode(values[k], to->type, bytes + k * width);
    glisk_store_bytes(sim, to, offset, count * width, bytes);
    free(bytes);
}

static void copy(GliskSimulation *sim, GliskSpan to, GliskSpan from) {
    bool overlap = to.buffer == from.buffer && to.offset < from.offset + to.size && from.offset < to.offset + to.size;
    if (overlap || (to.offset | from.offset | to.size) % 4) {
        GliskDownload download = {from, glisk_allocate(&sim->failure, from.size, 1)};
        if (glisk_fetch(sim, &download)) glisk_device_write(sim->device, to, download.to);
        free(download.to);
    } else {
        glisk_device_copy(sim->device, to, from);
    }
}

void glisk_copy(GliskSimulation *sim, const GliskArray *to, double offset, size_t size, const GliskArray *from,
                double from_offset) {
    GliskSpan target, source;
    if (locate(sim, to, offset, size, &target) && locate(sim, from, from_offset, size, &source))
        copy(sim, target, source);
}

void glisk_store_file(GliskSimulation *sim, size_t file, double offset) {
    const GliskFile *plan = &sim->program->files[file];
    GliskSpan target;
    if (locate(sim, &sim->arrays[plan->array], offset, plan->size, &target))
        copy(sim, target, (GliskSpan){sim->file_buffers[file], 0, plan->size});
}

void glisk_fill_words(GliskSimulation *sim, const GliskArray *to, double offset, size_t size, uint32_t even,
                      uint32_t odd) {
    GliskSpan span;
    if (!locate(sim, to, offset, size, &span)) return;
    if ((span.offset | size) % (even == odd ? 4 : 8)) {
        uint32_t *words = glisk_allocate(&sim->failure, size / 4 + 1, 4);
        if (!words) return;
        for (size_t k = 0; k <= size / 4; k++) words[k] = k % 2 ? odd : even;
        glisk_device_write(sim->device, span, words);
        free(words);
    } else {
        glisk_device_fill(sim->device, span, even, odd);
    }
}

void glisk_fill(GliskSimulation *sim, const GliskArray *to, double offset, size_t size, double value) {
    uint32_t words[2];
    for (size_t k = 0; k < sizeof words; k += glisk_type_size(to->type))
        encode(value, to->type, (unsigned char *)words + k);
    glisk_fill_words(sim, to, offset, size, words[0], words[1]);
}

bool glisk_load(GliskSimulation *sim, const GliskArray *from, double offset, double *into) {
    GliskScalar scalar = {.u64 = 0};
    GliskDownload download = {.to = &scalar};
    if (!locate(sim, from, offset, glisk_type_size(from->type), &download.from) || !glisk_fetch(sim, &download))
        return false;
    *into = decode(scalar, from->type);
    return true;
}

void glisk_result(GliskSimulation *sim, const GliskArray *from, void *into) {
    GliskDownload download = {{from->buffer, from->offset, glisk_packed_size(from)}, into};
    if (into) glisk_fetch(sim, &download);
}

/* SplitMix64. */
uint32_t glisk_random(GliskSimulation *sim) {
    uint64_t bits = sim->random += UINT64_C(0x9E3779B97F4A7C15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94D049BB133111EB);
    return (uint32_t)(bits >> 32);
}

double glisk_exact(GliskSimulation *sim, double value) {
    if (fabs(value) <= 0x1p53) return value;
    glisk_fail(&sim->failure, "an integer has reached %.17g, and an export is exact only up to 2**53", value);
    return 0;
}

double glisk_fitted(GliskSimulation *sim, double value, GliskType type, const char *what) {
    double range = ldexp(1, 8 * (int)glisk_type_size(type)), whole = trunc(value);
    double lowest = type >= GLISK_I8 && type <= GLISK_I64 ? -range / 2 : 0;
    if (whole >= lowest && whole < lowest + range) return whole;
    glisk_fail(&sim->failure, "%s is %.17g, out of the range of %s", what, value, glisk_type_name(type));
    return 0;
}
