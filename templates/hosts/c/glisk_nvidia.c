/* Large buffers in memory from NVIDIA's libcuda, which comes with the driver and needs no CUDA context.
 *
 * On an H100, random reads from the memory that OpenGL allocates take nearly three times as long.
 * GLISK_CUDA_MEMORY=0 in the environment turns this off.
 */
#include "glisk_opengl.h"

#ifdef __linux__

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Allocations are whole pages, so smaller buffers would waste most of theirs. */
#define SMALLEST ((size_t)1 << 20)
#define PAGE ((size_t)2 << 20)

enum { PINNED = 1, POSIX_FILE_DESCRIPTOR = 1, ON_DEVICE = 1 };

/* CUmemAllocationProp. */
typedef struct Properties {
    int type, handle_types, location_type, device;
    void *windows_attributes;
    uint64_t flags;
} Properties;

struct GliskNvidia {
    Properties properties;
    int (*cuInit)(unsigned flags);
    int (*cuDeviceGetCount)(int *count);
    int (*cuDeviceGet)(int *device, int ordinal);
    int (*cuDeviceGetUuid)(unsigned char *uuid, int device);
    int (*cuMemCreate)(uint64_t *handle, size_t size, const Properties *properties, uint64_t flags);
    int (*cuMemExportToShareableHandle)(int *descriptor, uint64_t handle, int kind, uint64_t flags);
    int (*cuMemRelease)(uint64_t handle);
};

static bool find(void *library, const char *name, void *function) {
    void *address = dlsym(library, name);
    memcpy(function, &address, sizeof address);
    return address != NULL;
}

/* CUDA numbers GPUs in its own way, and CUDA_VISIBLE_DEVICES can hide this one. */
static bool find_same_device(GliskNvidia *cuda, const GliskGL *gl) {
    unsigned char wanted[16] = {0}, found[16];
    int count = 0, device;
    gl->GetUnsignedBytei_vEXT(GL_DEVICE_UUID_EXT, 0, wanted);
    cuda->cuDeviceGetCount(&count);
    for (int ordinal = 0; ordinal < count; ordinal++) {
        if (cuda->cuDeviceGet(&device, ordinal) || cuda->cuDeviceGetUuid(found, device)) continue;
        cuda->properties = (Properties){PINNED, POSIX_FILE_DESCRIPTOR, ON_DEVICE, device, NULL, 0};
        if (!memcmp(found, wanted, sizeof wanted)) return true;
    }
    return false;
}

GliskNvidia *glisk_nvidia_open(const GliskGL *gl) {
    const char *setting = getenv("GLISK_CUDA_MEMORY");
    void *library = setting && !strcmp(setting, "0") ? NULL : dlopen("libcuda.so.1", RTLD_NOW);
    GliskNvidia *cuda = library ? calloc(1, sizeof *cuda) : NULL;
#define FIND(name) find(library, #name, &cuda->name)
    if (cuda && FIND(cuInit) && FIND(cuDeviceGetCount) && FIND(cuDeviceGet) && FIND(cuDeviceGetUuid) &&
        FIND(cuMemCreate) && FIND(cuMemExportToShareableHandle) && FIND(cuMemRelease) && !cuda->cuInit(0) &&
        find_same_device(cuda, gl))
        return cuda;
#undef FIND
    free(cuda);
    return NULL;
}

static unsigned import_memory(const GliskGL *gl, int descriptor, size_t size) {
    unsigned memory = 0, buffer = 0;
    gl->CreateMemoryObjectsEXT(1, &memory);
    gl->ImportMemoryFdEXT(memory, size, GL_HANDLE_TYPE_OPAQUE_FD_EXT, descriptor);
    if (gl->GetError()) {
        close(descriptor); /* OpenGL owns it only after a success */
    } else {
        gl->CreateBuffers(1, &buffer);
        /* All of it: of two buffers that each cover half a page, driver 580 loses the second one's contents. */
        gl->NamedBufferStorageMemEXT(buffer, size, memory, 0);
        if (gl->GetError()) {
            gl->DeleteBuffers(1, &buffer);
            buffer = 0;
        }
    }
    gl->DeleteMemoryObjectsEXT(1, &memory);
    return buffer;
}

unsigned glisk_nvidia_new_buffer(GliskNvidia *cuda, const GliskGL *gl, size_t size) {
    size_t padded = (size + PAGE - 1) / PAGE * PAGE;
    uint64_t handle;
    unsigned buffer = 0;
    int descriptor;
    if (!cuda || size < SMALLEST || cuda->cuMemCreate(&handle, padded, &cuda->properties, 0)) return 0;
    if (!cuda->cuMemExportToShareableHandle(&descriptor, handle, POSIX_FILE_DESCRIPTOR, 0))
        buffer = import_memory(gl, descriptor, padded);
    cuda->cuMemRelease(handle);
    return buffer;
}

#else

GliskNvidia *glisk_nvidia_open(const GliskGL *gl) {
    (void)gl;
    return NULL;
}

unsigned glisk_nvidia_new_buffer(GliskNvidia *cuda, const GliskGL *gl, size_t size) {
    (void)cuda, (void)gl, (void)size;
    return 0;
}

#endif
