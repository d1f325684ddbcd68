/* What a simulation needs of a GPU. glisk_opengl.c or glisk_metal.c provides it. */
#ifndef GLISK_DEVICE_H
#define GLISK_DEVICE_H

#include "glisk.h"

#ifdef __GNUC__
#define GLISK_PRINTF(format_at) __attribute__((format(printf, format_at, format_at + 1)))
#else
#define GLISK_PRINTF(format_at)
#endif

/* The first error of a call. Once there is one, the rest of the call does nothing. */
typedef struct GliskFailure {
    bool happened;
    char text[4096];
} GliskFailure;

/* Returns false. */
bool glisk_fail(GliskFailure *failure, const char *format, ...) GLISK_PRINTF(2);
/* Zeroed memory, or NULL and a failure. */
void *glisk_allocate(GliskFailure *failure, size_t count, size_t size);

/* As a binding, a size of 0 means the whole buffer. */
typedef struct GliskSpan {
    uintptr_t buffer;
    size_t offset, size;
} GliskSpan;

typedef struct GliskDownload {
    GliskSpan from;
    void *to;
} GliskDownload;

typedef union GliskScalar {
    int32_t i32;
    uint32_t u32;
    float f32;
    int64_t i64;
    uint64_t u64;
    double f64;
} GliskScalar;

typedef struct GliskUniform {
    const char *name;
    GliskType type;
    /* For Metal: bytes into the struct of scalars. */
    size_t offset;
} GliskUniform;

typedef struct GliskShader {
    const char *file, *origin, *entry;
    /* Ends with NULL. C limits the length of a string, so the text comes in pieces. */
    const char *const *lines;
    bool fast_math;
    unsigned group_size, binding_count, uniform_count;
    const GliskUniform *uniforms;
} GliskShader;

typedef struct GliskDevice GliskDevice;
typedef struct GliskPipeline GliskPipeline;

/* The device reports every error to `failure`. */
GliskDevice *glisk_device_open(const GliskOptions *options, GliskFailure *failure);
void glisk_device_close(GliskDevice *device);
const char *glisk_device_title(const GliskDevice *device);

/* All that follows is called between these two. */
void glisk_device_enter(GliskDevice *device);
void glisk_device_leave(GliskDevice *device);

/* Its contents are undefined. */
uintptr_t glisk_device_new_buffer(GliskDevice *device, size_t size);
void glisk_device_free_buffer(GliskDevice *device, uintptr_t buffer);
GliskPipeline *glisk_device_compile(GliskDevice *device, const GliskShader *shader);
void glisk_device_free_pipeline(GliskDevice *device, GliskPipeline *pipeline);

/* Commands take effect in the order that they are given. */
void glisk_device_dispatch(GliskDevice *device, GliskPipeline *pipeline, const GliskSpan *spans,
                           const GliskScalar *scalars, uint32_t columns, uint32_t rows);
void glisk_device_write(GliskDevice *device, GliskSpan to, const void *data);
/* Whole words, which do not overlap. */
void glisk_device_copy(GliskDevice *device, GliskSpan to, GliskSpan from);
/* Whole words, `even` and `odd` by turns. If they differ, whole pairs. */
void glisk_device_fill(GliskDevice *device, GliskSpan to, uint32_t even, uint32_t odd);
/* Waits for every command, even when there is nothing to download. */
void glisk_device_read(GliskDevice *device, const GliskDownload *downloads, size_t count);
/* Never waits. A word that is not zero and stays so makes this true, at this call or a later one. */
bool glisk_device_notice(GliskDevice *device, const GliskSpan *words, size_t count);

#endif
