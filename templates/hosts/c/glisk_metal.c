/* The device, over Metal. It sends Objective-C's messages itself, so that all of the library is C. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "glisk_device.h"

typedef void *Object;
typedef struct Size {
    size_t width, height, depth;
} Size;

void objc_msgSend(void);
void *objc_getClass(const char *name);
void *sel_registerName(const char *name);
void *objc_autoreleasePoolPush(void);
void objc_autoreleasePoolPop(void *pool);
Object MTLCreateSystemDefaultDevice(void);

/* objc_msgSend must be called with the method's own types. */
static volatile const GliskFunction send = objc_msgSend;
#define METHOD(result, ...) ((result(*)(Object, void *, __VA_ARGS__))send)
#define SELECTOR(name) sel_registerName(name)

enum { LANGUAGE_VERSION_2_3 = 2 << 16 | 3, STORAGE_MODE_SHARED = 0 };

/* Commands to a command buffer: enough to spread its cost, few enough that the GPU starts early. */
#define BATCH 32
/* Command buffers that may be unfinished. A queue takes 64 at most. */
#define IN_FLIGHT 16
/* The most that setBytes takes. */
#define INLINE_BYTES 4096

/* Metal's own fill repeats a byte, not a word. */
static const char *const fill_lines[] = {
    "#include <metal_stdlib>\n"
    "using namespace metal;\n"
    "struct Scalars { ulong first; ulong count; uint even; uint odd; };\n"
    "kernel void fill(device uint* words [[buffer(0)]], constant Scalars& scalars [[buffer(1)]],\n"
    "                 uint id [[thread_position_in_grid]], uint threads [[threads_per_grid]]) {\n"
    "    for (ulong k = id; k < scalars.count; k += threads)\n"
    "        words[scalars.first + k] = k % 2 == 0 ? scalars.even : scalars.odd;\n"
    "}\n",
    NULL,
};
static const GliskUniform fill_uniforms[] = {
    {"first", GLISK_U64, 0}, {"count", GLISK_U64, 8}, {"even", GLISK_U32, 16}, {"odd", GLISK_U32, 20}};
static const GliskShader fill_shader = {"fill", "glisk_metal.c", "fill", fill_lines, false, 256, 1, 4, fill_uniforms};

struct GliskPipeline {
    const GliskShader *shader;
    Object state;
    size_t scalar_bytes;
    unsigned char scalars[];
};

struct GliskDevice {
    GliskFailure *failure;
    char title[256];
    Object gpu, queue;
    void *pool;
    GliskPipeline *fill;

    Object batch, encoder;
    bool is_blitting;
    int batched;
    Object in_flight[IN_FLIGHT];
    size_t committed, finished;
};

static Object get(Object object, const char *name) { return ((Object(*)(Object, void *))send)(object, SELECTOR(name)); }
static void tell(Object object, const char *name) { ((void (*)(Object, void *))send)(object, SELECTOR(name)); }

static size_t number(Object object, const char *name) {
    return ((size_t(*)(Object, void *))send)(object, SELECTOR(name));
}

static const char *text_of(Object string) { return string ? get(string, "UTF8String") : "no reason given"; }
static const char *reason(Object error) { return text_of(get(error, "localizedDescription")); }
static char *bytes_of(GliskSpan span) { return (char *)get((Object)span.buffer, "contents") + span.offset; }

static Object string_of(const char *text) {
    return METHOD(Object, const char *)(objc_getClass("NSString"), SELECTOR("stringWithUTF8String:"), text);
}

/* Waits for all but the latest `keep` command buffers. */
static void finish(GliskDevice *device, size_t keep) {
    while (device->committed - device->finished > keep) {
        Object batch = device->in_flight[device->finished++ % IN_FLIGHT], error;
        tell(batch, "waitUntilCompleted");
        if ((error = get(batch, "error")))
            glisk_fail(device->failure, "%s abandoned a kernel: %s", device->title, reason(error));
        tell(batch, "release");
    }
}

static void end_encoding(GliskDevice *device) {
    tell(device->encoder, "endEncoding");
    tell(device->encoder, "release");
    device->encoder = NULL;
}

static void commit(GliskDevice *device) {
    if (!device->batch) return;
    end_encoding(device);
    finish(device, IN_FLIGHT - 1);
    tell(device->batch, "commit");
    device->in_flight[device->committed++ % IN_FLIGHT] = device->batch;
    device->batch = NULL;
    device->batched = 0;
}

static void wait_for_all(GliskDevice *device) {
    commit(device);
    finish(device, 0);
}

/* The encoder for one more command. An encoder's commands run in order, and so do encoders. */
static Object encoder_for(GliskDevice *device, bool blitting) {
    if (device->batched >= BATCH) commit(device);
    if (!device->encoder || blitting != device->is_blitting) {
        /* A pool of its own, or a long frame would keep every command buffer until it ends. */
        void *pool = objc_autoreleasePoolPush();
        end_encoding(device);
        if (!device->batch) device->batch = get(get(device->queue, "commandBuffer"), "retain");
        device->encoder = get(get(device->batch, blitting ? "blitCommandEncoder" : "computeCommandEncoder"), "retain");
        device->is_blitting = blitting;
        objc_autoreleasePoolPop(pool);
        if (!device->encoder) glisk_fail(device->failure, "%s cannot take another command", device->title);
    }
    device->batched++;
    return device->encoder;
}

void glisk_device_enter(GliskDevice *device) { device->pool = objc_autoreleasePoolPush(); }

void glisk_device_leave(GliskDevice *device) {
    commit(device);
    objc_autoreleasePoolPop(device->pool);
}

GliskDevice *glisk_device_open(const GliskOptions *options, GliskFailure *failure) {
    GliskDevice *device = glisk_allocate(failure, 1, sizeof *device);
    if (!device) return NULL;
    device->failure = failure;
    glisk_device_enter(device);
    if (!options->metal_queue) {
        device->gpu = MTLCreateSystemDefaultDevice();
        device->queue = get(device->gpu, "newCommandQueue");
    } else {
        device->queue = get(options->metal_queue, "retain");
        device->gpu = get(get(device->queue, "device"), "retain");
    }
    if (device->queue) {
        snprintf(device->title, sizeof device->title, "%s", text_of(get(device->gpu, "name")));
        device->fill = glisk_device_compile(device, &fill_shader);
    } else {
        glisk_fail(failure, "this machine has no Metal device");
    }
    glisk_device_leave(device);
    if (!failure->happened) return device;
    glisk_device_close(device);
    return NULL;
}

void glisk_device_close(GliskDevice *device) {
    glisk_device_enter(device);
    wait_for_all(device);
    if (device->fill) glisk_device_free_pipeline(device, device->fill);
    tell(device->queue, "release");
    tell(device->gpu, "release");
    glisk_device_leave(device);
    free(device);
}

const char *glisk_device_title(const GliskDevice *device) { return device->title; }

uintptr_t glisk_device_new_buffer(GliskDevice *device, size_t size) {
    Object buffer = NULL;
    if (size <= number(device->gpu, "maxBufferLength"))
        buffer = METHOD(Object, size_t, size_t)(device->gpu, SELECTOR("newBufferWithLength:options:"), size,
                                                STORAGE_MODE_SHARED);
    if (!buffer) glisk_fail(device->failure, "%s cannot allocate %zu bytes", device->title, size);
    return (uintptr_t)buffer;
}

/* A command buffer keeps alive the buffers that it uses. */
void glisk_device_free_buffer(GliskDevice *device, uintptr_t buffer) {
    (void)device;
    tell((Object)buffer, "release");
}

static Object source_of(GliskDevice *device, const GliskShader *shader) {
    size_t length = 0;
    char *text, *end;
    Object source;
    for (const char *const *line = shader->lines; *line; line++) length += strlen(*line);
    if (!(end = text = glisk_allocate(device->failure, length + 1, 1))) return NULL;
    for (const char *const *line = shader->lines; *line; end += strlen(*line++)) strcpy(end, *line);
    source = string_of(text);
    free(text);
    return source;
}

static Object state_of(GliskDevice *device, const GliskShader *shader, Object source) {
    Object options = get(objc_getClass("MTLCompileOptions"), "new"), library, function, state = NULL, error = NULL;
    METHOD(void, size_t)(options, SELECTOR("setLanguageVersion:"), LANGUAGE_VERSION_2_3);
    METHOD(void, bool)(options, SELECTOR("setFastMathEnabled:"), shader->fast_math);
    library = METHOD(Object, Object, Object, Object *)(device->gpu, SELECTOR("newLibraryWithSource:options:error:"),
                                                       source, options, &error);
    function = METHOD(Object, Object)(library, SELECTOR("newFunctionWithName:"), string_of(shader->entry));
    if (function)
        state = METHOD(Object, Object, Object *)(device->gpu, SELECTOR("newComputePipelineStateWithFunction:error:"),
                                                 function, &error);
    if (!state)
        glisk_fail(device->failure, "%s: %s cannot compile %s:\n%s", shader->origin, device->title, shader->file,
                   reason(error));
    else if (number(state, "maxTotalThreadsPerThreadgroup") < shader->group_size)
        glisk_fail(device->failure, "%s: %s cannot run %s in groups of %u threads", shader->origin, device->title,
                   shader->file, shader->group_size);
    tell(function, "release");
    tell(library, "release");
    tell(options, "release");
    return state;
}

GliskPipeline *glisk_device_compile(GliskDevice *device, const GliskShader *shader) {
    const GliskUniform *last = shader->uniform_count ? &shader->uniforms[shader->uniform_count - 1] : NULL;
    size_t scalar_bytes = last ? (last->offset + glisk_type_size(last->type) + 7) / 8 * 8 : 0;
    Object source = source_of(device, shader);
    GliskPipeline *pipeline = source ? glisk_allocate(device->failure, 1, sizeof *pipeline + scalar_bytes) : NULL;
    if (!source) glisk_fail(device->failure, "%s is not UTF-8", shader->file);
    if (!pipeline) return NULL;
    pipeline->shader = shader;
    pipeline->scalar_bytes = scalar_bytes;
    pipeline->state = state_of(device, shader, source);
    return pipeline;
}

void glisk_device_free_pipeline(GliskDevice *device, GliskPipeline *pipeline) {
    (void)device;
    tell(pipeline->state, "release");
    free(pipeline);
}

/* A new buffer that holds a copy of the data. */
static GliskSpan carrier_of(GliskDevice *device, const void *data, size_t size) {
    GliskSpan carrier = {glisk_device_new_buffer(device, size), 0, size};
    if (carrier.buffer) memcpy(bytes_of(carrier), data, size);
    return carrier;
}

static void bind(Object encoder, size_t slot, GliskSpan span) {
    METHOD(void, Object, size_t, size_t)
    (encoder, SELECTOR("setBuffer:offset:atIndex:"), (Object)span.buffer, span.offset, slot);
}

void glisk_device_dispatch(GliskDevice *device, GliskPipeline *pipeline, const GliskSpan *spans,
                           const GliskScalar *scalars, uint32_t columns, uint32_t rows) {
    const GliskShader *shader = pipeline->shader;
    Object encoder = encoder_for(device, false);
    METHOD(void, Object)(encoder, SELECTOR("setComputePipelineState:"), pipeline->state);
    for (unsigned slot = 0; slot < shader->binding_count; slot++) bind(encoder, slot, spans[slot]);
    for (unsigned k = 0; k < shader->uniform_count; k++)
        memcpy(pipeline->scalars + shader->uniforms[k].offset, &scalars[k], glisk_type_size(shader->uniforms[k].type));
    if (pipeline->scalar_bytes > INLINE_BYTES) {
        GliskSpan carrier = carrier_of(device, pipeline->scalars, pipeline->scalar_bytes);
        if (!carrier.buffer) return;
        bind(encoder, shader->binding_count, carrier);
        glisk_device_free_buffer(device, carrier.buffer);
    } else if (pipeline->scalar_bytes) {
        METHOD(void, const void *, size_t, size_t)
        (encoder, SELECTOR("setBytes:length:atIndex:"), pipeline->scalars, pipeline->scalar_bytes, shader->binding_count);
    }
    METHOD(void, Size, Size)
    (encoder, SELECTOR("dispatchThreadgroups:threadsPerThreadgroup:"), (Size){columns, rows, 1},
     (Size){shader->group_size, 1, 1});
}

void glisk_device_copy(GliskDevice *device, GliskSpan to, GliskSpan from) {
    Object encoder = encoder_for(device, true);
    METHOD(void, Object, size_t, Object, size_t, size_t)
    (encoder, SELECTOR("copyFromBuffer:sourceOffset:toBuffer:destinationOffset:size:"), (Object)from.buffer,
     from.offset, (Object)to.buffer, to.offset, to.size);
}

void glisk_device_fill(GliskDevice *device, GliskSpan to, uint32_t even, uint32_t odd) {
    const GliskScalar scalars[] = {{.u64 = to.offset / 4}, {.u64 = to.size / 4}, {.u32 = even}, {.u32 = odd}};
    size_t groups = to.size / 4 / fill_shader.group_size + 1;
    to.offset = 0;
    glisk_device_dispatch(device, device->fill, &to, scalars, groups < 65535 ? (uint32_t)groups : 65535, 1);
}

void glisk_device_write(GliskDevice *device, GliskSpan to, const void *data) {
    if ((to.offset | to.size) % 4) { /* the GPU copies whole words only */
        wait_for_all(device);
        memcpy(bytes_of(to), data, to.size);
    } else {
        GliskSpan carrier = carrier_of(device, data, to.size);
        if (carrier.buffer) glisk_device_copy(device, to, carrier);
        glisk_device_free_buffer(device, carrier.buffer);
    }
}

void glisk_device_read(GliskDevice *device, const GliskDownload *downloads, size_t count) {
    wait_for_all(device);
    for (size_t k = 0; k < count; k++)
        if (downloads[k].from.size) memcpy(downloads[k].to, bytes_of(downloads[k].from), downloads[k].from.size);
}

bool glisk_device_notice(GliskDevice *device, const GliskSpan *words, size_t count) {
    (void)device;
    for (size_t k = 0; k < count; k++)
        if (*(volatile const uint32_t *)(void *)bytes_of(words[k])) return true;
    return false;
}
