/* The device, in the caller's OpenGL context.
 *
 * NVIDIA's driver moves a buffer that the host has once mapped or read into host memory, where kernels run 20 times
 * slower. So the host touches only two staging buffers, and the GPU copies between them and the arrays.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "glisk_opengl.h"

#define STAGING_BYTES ((size_t)1 << 20)
/* The download buffer ends with room for the words that glisk_device_notice looks at. */
#define NOTICE_BYTES ((size_t)1 << 16)
#define MAX_SLOTS 96

/* From this size, fills and copies are shaders: NVIDIA's own fill reaches a hundredth of the memory's bandwidth. */
#define BULK_SMALLEST ((size_t)1 << 16)
#define BULK_LARGEST ((size_t)1 << 26)
#define BULK_GROUP_WORDS 1024
#define BULK_SOURCE(word) \
    "#version 430\n" \
    "layout(local_size_x = 256) in;\n" \
    "layout(std430, binding = 0) writeonly buffer Target { uint target[]; };\n" \
    "layout(std430, binding = 1) readonly buffer Source { uint source[]; };\n" \
    "uniform uint count, start, argument;\n" \
    "void main() {\n" \
    "    uint first = gl_WorkGroupID.x * 1024u + gl_LocalInvocationID.x;\n" \
    "    uint words[4];\n" \
    "    for (uint k = 0u; k < 4u; k++) {\n" \
    "        uint i = min(first + k * 256u, count - 1u);\n" \
    "        words[k] = " word ";\n" \
    "    }\n" \
    "    for (uint k = 0u; k < 4u; k++) {\n" \
    "        uint i = first + k * 256u;\n" \
    "        if (i < count) target[start + i] = words[k];\n" \
    "    }\n" \
    "}\n"

static const GliskUniform bulk_uniforms[] = {{"count", GLISK_U32, 0}, {"start", GLISK_U32, 0}, {"argument", GLISK_U32, 0}};
static const char *const fill_lines[] = {BULK_SOURCE("argument"), NULL};
static const char *const copy_lines[] = {BULK_SOURCE("source[argument + i]"), NULL};
static const GliskShader fill_shader = {"fill", "glisk_opengl.c", "main", fill_lines, true, 256, 1, 3, bulk_uniforms};
static const GliskShader copy_shader = {"copy", "glisk_opengl.c", "main", copy_lines, true, 256, 2, 3, bulk_uniforms};

typedef struct Uniform {
    /* -1 if the driver found no use for it. */
    int location;
    /* Its value now. OpenGL starts it at zero. */
    uint64_t bits;
} Uniform;

struct GliskPipeline {
    const GliskShader *shader;
    unsigned program;
    Uniform uniforms[];
};

struct GliskDevice {
    GliskGL gl;
    GliskFailure *failure;
    char title[256];
    bool exclusive, is_software;
    size_t largest_binding;
    GliskNvidia *nvidia;
    GliskPipeline *fill, *copy;

    unsigned upload, download;
    const unsigned char *downloaded;
    void *notice_fence;
    size_t notice_count;

    /* Whether a shader has run since the last barrier for transfers, and since the call began. */
    bool unbarred, has_dispatched;
    const GliskPipeline *in_use;
    GliskSpan bound[MAX_SLOTS];

    /* The caller's bindings, as far as they have been replaced. */
    int64_t callers_program, callers_buffer;
    GliskSpan callers_slots[MAX_SLOTS];
    unsigned saved_slots;
};

static int64_t integer(const GliskGL *gl, unsigned name) {
    int64_t value = 0;
    gl->GetInteger64v(name, &value);
    return value;
}

static bool has_extension(const GliskGL *gl, const char *name) {
    for (int64_t k = integer(gl, GL_NUM_EXTENSIONS); k--;)
        if (!strcmp(gl->GetStringi(GL_EXTENSIONS, (unsigned)k), name)) return true;
    return false;
}

/* The first of the errors that OpenGL has recorded. A lost context may repeat its own for ever. */
static unsigned take_errors(const GliskGL *gl) {
    unsigned first = gl->GetError();
    for (int k = 0; first && k < 16 && gl->GetError(); k++) continue;
    return first;
}

static bool check(GliskDevice *device) {
    unsigned error = take_errors(&device->gl);
    if (error == GL_OUT_OF_MEMORY) return glisk_fail(device->failure, "%s is out of memory", device->title);
    if (error == GL_CONTEXT_LOST) return glisk_fail(device->failure, "the OpenGL context was lost, with every array");
    return !error || glisk_fail(device->failure, "OpenGL error 0x%X: %s dropped a command", error, device->title);
}

static bool load(GliskDevice *device, GliskLoader loader) {
    GliskGL *gl = &device->gl;
    const char *missing = NULL, *version;
    int major = 0, minor = 0;
    if (!loader) return glisk_fail(device->failure, "the options need a `loader`, such as glfwGetProcAddress");
#define LOAD(result, name, parameters) gl->name = (result(GLISK_GL_CALL *) parameters)loader("gl" #name);
#define REQUIRE(result, name, parameters) missing = gl->name ? missing : "gl" #name;
    GLISK_GL_REQUIRED(LOAD)
    GLISK_GL_OPTIONAL(LOAD)
    GLISK_GL_REQUIRED(REQUIRE)
#undef LOAD
#undef REQUIRE
    if (!gl->GetString || !(version = gl->GetString(GL_VERSION)))
        return glisk_fail(device->failure, "no OpenGL context is current on this thread");
    snprintf(device->title, sizeof device->title, "%s", gl->GetString(GL_RENDERER));
    if (sscanf(version, "%d.%d", &major, &minor) != 2 || 10 * major + minor < 43)
        return glisk_fail(device->failure, "kernels need OpenGL 4.3, and this context has %s", version);
    if (missing) return glisk_fail(device->failure, "the loader cannot find %s", missing);
    if (10 * major + minor >= 45) return true;
    if (has_extension(gl, "GL_ARB_buffer_storage") && has_extension(gl, "GL_ARB_direct_state_access")) return true;
    return glisk_fail(device->failure, "%s lacks GL_ARB_buffer_storage or GL_ARB_direct_state_access", device->title);
}

static unsigned immutable_buffer(const GliskGL *gl, size_t size, unsigned flags) {
    unsigned buffer = 0;
    gl->CreateBuffers(1, &buffer);
    gl->NamedBufferStorage(buffer, size, NULL, flags);
    return buffer;
}

GliskDevice *glisk_device_open(const GliskOptions *options, GliskFailure *failure) {
    const unsigned access = GL_MAP_READ_BIT | GL_MAP_PERSISTENT_BIT | GL_MAP_COHERENT_BIT;
    GliskDevice *device = glisk_allocate(failure, 1, sizeof *device);
    const GliskGL *gl;
    if (!device) return NULL;
    device->failure = failure;
    device->exclusive = options->exclusive;
    if (!load(device, options->loader)) {
        free(device);
        return NULL;
    }
    gl = &device->gl;
    device->is_software = strstr(device->title, "llvmpipe") || strstr(device->title, "softpipe");
    device->largest_binding = (size_t)integer(gl, GL_MAX_SHADER_STORAGE_BLOCK_SIZE);
    if (strstr(gl->GetString(GL_VENDOR), "NVIDIA") && has_extension(gl, "GL_EXT_memory_object_fd"))
        device->nvidia = glisk_nvidia_open(gl);
    take_errors(gl);
    device->upload = immutable_buffer(gl, STAGING_BYTES, GL_DYNAMIC_STORAGE_BIT);
    device->download = immutable_buffer(gl, STAGING_BYTES + NOTICE_BYTES, access | GL_CLIENT_STORAGE_BIT);
    device->downloaded = gl->MapNamedBufferRange(device->download, 0, STAGING_BYTES + NOTICE_BYTES, access);
    if (check(device) && !device->downloaded) glisk_fail(failure, "%s cannot map a buffer", device->title);
    if (!device->is_software && !failure->happened) {
        device->fill = glisk_device_compile(device, &fill_shader);
        device->copy = glisk_device_compile(device, &copy_shader);
    }
    if (!failure->happened) return device;
    glisk_device_close(device);
    return NULL;
}

void glisk_device_close(GliskDevice *device) {
    if (device->fill) glisk_device_free_pipeline(device, device->fill);
    if (device->copy) glisk_device_free_pipeline(device, device->copy);
    if (device->notice_fence) device->gl.DeleteSync(device->notice_fence);
    glisk_device_free_buffer(device, device->upload);
    glisk_device_free_buffer(device, device->download);
    free(device->nvidia);
    free(device);
}

const char *glisk_device_title(const GliskDevice *device) { return device->title; }

static void bind(const GliskGL *gl, unsigned slot, GliskSpan span) {
    if (span.size) gl->BindBufferRange(GL_SHADER_STORAGE_BUFFER, slot, (unsigned)span.buffer, span.offset, span.size);
    else gl->BindBufferBase(GL_SHADER_STORAGE_BUFFER, slot, (unsigned)span.buffer);
}

void glisk_device_enter(GliskDevice *device) {
    if (device->exclusive) return;
    /* Earlier errors are the caller's, and could not be told from ours. */
    if (take_errors(&device->gl) == GL_CONTEXT_LOST) glisk_fail(device->failure, "the OpenGL context was lost");
    device->unbarred = true; /* the caller's own shaders may have written to the arrays */
}

static void save_callers_bindings(GliskDevice *device, unsigned slots) {
    const GliskGL *gl = &device->gl;
    if (!device->has_dispatched) {
        device->has_dispatched = true;
        device->callers_program = integer(gl, GL_CURRENT_PROGRAM);
        device->callers_buffer = integer(gl, GL_SHADER_STORAGE_BUFFER_BINDING);
    }
    for (; device->saved_slots < slots; device->saved_slots++) {
        unsigned slot = device->saved_slots;
        int64_t buffer = 0, start = 0, size = 0;
        gl->GetInteger64i_v(GL_SHADER_STORAGE_BUFFER_BINDING, slot, &buffer);
        if (buffer) gl->GetInteger64i_v(GL_SHADER_STORAGE_BUFFER_START, slot, &start);
        if (buffer) gl->GetInteger64i_v(GL_SHADER_STORAGE_BUFFER_SIZE, slot, &size);
        device->bound[slot] = device->callers_slots[slot] = (GliskSpan){(uintptr_t)buffer, (size_t)start, (size_t)size};
    }
}

void glisk_device_leave(GliskDevice *device) {
    const GliskGL *gl = &device->gl;
    if (device->exclusive) return;
    if (device->has_dispatched) {
        unsigned program = (unsigned)device->callers_program;
        gl->MemoryBarrier(GL_ALL_BARRIER_BITS);
        for (unsigned slot = 0; slot < device->saved_slots; slot++) bind(gl, slot, device->callers_slots[slot]);
        gl->BindBuffer(GL_SHADER_STORAGE_BUFFER, (unsigned)device->callers_buffer);
        gl->UseProgram(gl->IsProgram(program) ? program : 0); /* one that was deleted while in use is gone by now */
        device->has_dispatched = false;
        device->saved_slots = 0;
        device->in_use = NULL;
    }
    check(device);
}

/* A failed import of NVIDIA's memory gives only zeros. */
static bool keeps_its_contents(GliskDevice *device, unsigned buffer, size_t size) {
    const uint32_t sent = 0xFFFFFFFF;
    uint32_t received[2] = {0, 0};
    const GliskDownload ends[] = {{{buffer, 0, 4}, &received[0]}, {{buffer, size - 4, 4}, &received[1]}};
    glisk_device_write(device, ends[0].from, &sent);
    glisk_device_write(device, ends[1].from, &sent);
    glisk_device_read(device, ends, 2);
    return received[0] == sent && received[1] == sent;
}

uintptr_t glisk_device_new_buffer(GliskDevice *device, size_t size) {
    unsigned buffer = glisk_nvidia_new_buffer(device->nvidia, &device->gl, size);
    if (buffer && keeps_its_contents(device, buffer, size)) return buffer;
    glisk_device_free_buffer(device, buffer);
    buffer = immutable_buffer(&device->gl, size, 0);
    if (take_errors(&device->gl)) glisk_fail(device->failure, "%s cannot allocate %zu bytes", device->title, size);
    return buffer;
}

void glisk_device_free_buffer(GliskDevice *device, uintptr_t buffer) {
    device->gl.DeleteBuffers(1, &(unsigned){(unsigned)buffer});
}

GliskPipeline *glisk_device_compile(GliskDevice *device, const GliskShader *shader) {
    const GliskGL *gl = &device->gl;
    size_t size = sizeof(GliskPipeline) + shader->uniform_count * sizeof(Uniform);
    GliskPipeline *pipeline = glisk_allocate(device->failure, 1, size);
    int line_count = 0, compiled = 0, linked = 0;
    char log[3000] = "it binds too many buffers";
    unsigned stage;
    if (!pipeline) return NULL;
    while (shader->lines[line_count]) line_count++;
    pipeline->shader = shader;
    pipeline->program = gl->CreateProgram();
    stage = gl->CreateShader(GL_COMPUTE_SHADER);
    gl->ShaderSource(stage, line_count, shader->lines, NULL);
    gl->CompileShader(stage);
    gl->GetShaderiv(stage, GL_COMPILE_STATUS, &compiled);
    if (compiled) {
        gl->AttachShader(pipeline->program, stage);
        gl->LinkProgram(pipeline->program);
        gl->GetProgramiv(pipeline->program, GL_LINK_STATUS, &linked);
        if (!linked) gl->GetProgramInfoLog(pipeline->program, sizeof log, NULL, log);
    } else {
        gl->GetShaderInfoLog(stage, sizeof log, NULL, log);
    }
    gl->DeleteShader(stage);
    if (!linked || shader->binding_count > MAX_SLOTS) {
        glisk_fail(device->failure, "%s: %s cannot compile %s:\n%s", shader->origin, device->title, shader->file, log);
        glisk_device_free_pipeline(device, pipeline);
        return NULL;
    }
    for (unsigned k = 0; k < shader->uniform_count; k++)
        pipeline->uniforms[k].location = gl->GetUniformLocation(pipeline->program, shader->uniforms[k].name);
    return pipeline;
}

void glisk_device_free_pipeline(GliskDevice *device, GliskPipeline *pipeline) {
    if (device->in_use == pipeline) {
        device->in_use = NULL;
        device->gl.UseProgram(0);
    }
    device->gl.DeleteProgram(pipeline->program);
    free(pipeline);
}

static void set_uniform(const GliskGL *gl, Uniform *uniform, GliskType type, const GliskScalar *value) {
    uint64_t bits = type == GLISK_F32 || type == GLISK_I32 || type == GLISK_U32 ? value->u32 : value->u64;
    if (uniform->location < 0 || bits == uniform->bits) return;
    uniform->bits = bits;
    switch (type) {
    case GLISK_F32: gl->Uniform1f(uniform->location, value->f32); break;
    case GLISK_I32: gl->Uniform1i(uniform->location, value->i32); break;
    case GLISK_U32: gl->Uniform1ui(uniform->location, value->u32); break;
    case GLISK_F64: gl->Uniform1d(uniform->location, value->f64); break;
    case GLISK_I64: gl->Uniform1i64ARB(uniform->location, value->i64); break;
    default: gl->Uniform1ui64ARB(uniform->location, value->u64); break;
    }
}

void glisk_device_dispatch(GliskDevice *device, GliskPipeline *pipeline, const GliskSpan *spans,
                           const GliskScalar *scalars, uint32_t columns, uint32_t rows) {
    const GliskGL *gl = &device->gl;
    const GliskShader *shader = pipeline->shader;
    if (!device->exclusive) save_callers_bindings(device, shader->binding_count);
    if (device->in_use != pipeline) gl->UseProgram(pipeline->program);
    device->in_use = pipeline;
    for (unsigned slot = 0; slot < shader->binding_count; slot++) {
        GliskSpan span = spans[slot], *bound = &device->bound[slot];
        if (span.buffer == bound->buffer && span.offset == bound->offset && span.size == bound->size) continue;
        if (span.size > device->largest_binding) {
            glisk_fail(device->failure, "%s: an array has %zu bytes, and %s binds at most %zu", shader->origin,
                       span.size, device->title, device->largest_binding);
            return;
        }
        bind(gl, slot, *bound = span);
    }
    for (unsigned k = 0; k < shader->uniform_count; k++)
        set_uniform(gl, &pipeline->uniforms[k], shader->uniforms[k].type, &scalars[k]);
    gl->MemoryBarrier(GL_SHADER_STORAGE_BARRIER_BIT); /* before, so that it also follows a draw that read the arrays */
    gl->DispatchCompute(columns, rows, 1);
    device->unbarred = true;
}

/* Lets a transfer see what shaders have written. */
static void bar(GliskDevice *device) {
    if (device->unbarred) device->gl.MemoryBarrier(GL_BUFFER_UPDATE_BARRIER_BIT | GL_SHADER_STORAGE_BARRIER_BIT);
    device->unbarred = false;
}

static void transfer(GliskDevice *device, uintptr_t to, size_t offset, uintptr_t from, size_t start, size_t size) {
    bar(device);
    device->gl.CopyNamedBufferSubData((unsigned)from, (unsigned)to, start, offset, size);
}

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

/* Part of a span, begun where a binding may begin. `lead` is how many words too early that is. */
static GliskSpan bindable(GliskSpan span, size_t done, size_t size, uint32_t *lead) {
    size_t start = span.offset + done, early = start % 256;
    *lead = (uint32_t)early / 4;
    return (GliskSpan){span.buffer, start - early, size + early};
}

static void run_bulk(GliskDevice *device, GliskSpan to, const GliskSpan *from, uint32_t word) {
    for (size_t done = 0; done < to.size; done += BULK_LARGEST) {
        size_t size = smaller(to.size - done, BULK_LARGEST);
        GliskScalar scalars[] = {{.u32 = (uint32_t)(size / 4)}, {.u32 = 0}, {.u32 = word}};
        GliskSpan spans[2] = {bindable(to, done, size, &scalars[1].u32)};
        if (from) spans[1] = bindable(*from, done, size, &scalars[2].u32);
        glisk_device_dispatch(device, from ? device->copy : device->fill, spans, scalars,
                              (scalars[0].u32 + BULK_GROUP_WORDS - 1) / BULK_GROUP_WORDS, 1);
    }
}

void glisk_device_copy(GliskDevice *device, GliskSpan to, GliskSpan from) {
    if (device->copy && to.size >= BULK_SMALLEST) run_bulk(device, to, &from, 0);
    else transfer(device, to.buffer, to.offset, from.buffer, from.offset, to.size);
}

void glisk_device_fill(GliskDevice *device, GliskSpan to, uint32_t even, uint32_t odd) {
    if (device->fill && to.size >= BULK_SMALLEST && even == odd) {
        run_bulk(device, to, NULL, even);
        return;
    }
    bar(device);
    device->gl.ClearNamedBufferSubData((unsigned)to.buffer, even == odd ? GL_R32UI : GL_RG32UI, to.offset, to.size,
                                       even == odd ? GL_RED_INTEGER : GL_RG_INTEGER, GL_UNSIGNED_INT,
                                       (const uint32_t[]){even, odd});
}

void glisk_device_write(GliskDevice *device, GliskSpan to, const void *data) {
    for (size_t done = 0; done < to.size; done += STAGING_BYTES) {
        size_t size = smaller(to.size - done, STAGING_BYTES);
        device->gl.NamedBufferSubData(device->upload, 0, size, (const char *)data + done);
        transfer(device, to.buffer, to.offset + done, device->upload, 0, size);
    }
}

static size_t padded(size_t size) { return (size + 15) / 16 * 16; }

/* After glFinish, NVIDIA's driver gives up its command buffers, and takes 0.4 ms to get one back. */
static void finish(const GliskGL *gl) {
    void *fence = gl->FenceSync(GL_SYNC_GPU_COMMANDS_COMPLETE, 0);
    gl->Flush();
    while (gl->ClientWaitSync(fence, 0, 1000000000) == GL_TIMEOUT_EXPIRED) continue;
    gl->DeleteSync(fence);
}

static void read_large(GliskDevice *device, const GliskDownload *download) {
    for (size_t done = 0; done < download->from.size; done += STAGING_BYTES) {
        size_t size = smaller(download->from.size - done, STAGING_BYTES);
        transfer(device, device->download, 0, download->from.buffer, download->from.offset + done, size);
        finish(&device->gl);
        memcpy((char *)download->to + done, device->downloaded, size);
    }
}

/* Reads, with one wait, as many as fit the staging buffer. Returns how many that is. */
static size_t read_together(GliskDevice *device, const GliskDownload *downloads, size_t count) {
    size_t taken = 0, used = 0;
    for (; taken < count && used + downloads[taken].from.size <= STAGING_BYTES; taken++) {
        GliskSpan from = downloads[taken].from;
        if (from.size) transfer(device, device->download, used, from.buffer, from.offset, from.size);
        used += padded(from.size);
    }
    finish(&device->gl);
    used = 0;
    for (size_t k = 0; k < taken; used += padded(downloads[k++].from.size))
        if (downloads[k].from.size) memcpy(downloads[k].to, device->downloaded + used, downloads[k].from.size);
    return taken;
}

void glisk_device_read(GliskDevice *device, const GliskDownload *downloads, size_t count) {
    size_t done = 0;
    do {
        if (done < count && downloads[done].from.size > STAGING_BYTES) read_large(device, &downloads[done++]);
        else done += read_together(device, downloads + done, count - done);
    } while (done < count);
    check(device);
}

bool glisk_device_notice(GliskDevice *device, const GliskSpan *words, size_t count) {
    const GliskGL *gl = &device->gl;
    if (device->notice_fence) {
        if (gl->ClientWaitSync(device->notice_fence, 0, 0) == GL_TIMEOUT_EXPIRED) return false;
        gl->DeleteSync(device->notice_fence);
        device->notice_fence = NULL;
        for (size_t k = 0; k < 4 * device->notice_count; k++)
            if (device->downloaded[STAGING_BYTES + k]) return true;
    }
    if (!check(device) || !count) return false;
    device->notice_count = smaller(count, NOTICE_BYTES / 4);
    for (size_t k = 0; k < device->notice_count; k++)
        transfer(device, device->download, STAGING_BYTES + 4 * k, words[k].buffer, words[k].offset, 4);
    device->notice_fence = gl->FenceSync(GL_SYNC_GPU_COMMANDS_COMPLETE, 0);
    gl->Flush();
    return false;
}
