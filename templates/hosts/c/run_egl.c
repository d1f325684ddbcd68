/* An OpenGL context with no window, for the example. It needs libEGL.so.1 when it runs, and nothing to build. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "run_egl.h"

enum {
    EGL_NONE = 0x3038, EGL_PLATFORM_DEVICE_EXT = 0x313F, EGL_OPENGL_API = 0x30A2,
    EGL_SURFACE_TYPE = 0x3033, EGL_PBUFFER_BIT = 0x1, EGL_RENDERABLE_TYPE = 0x3040, EGL_OPENGL_BIT = 0x8,
    EGL_MAJOR_VERSION = 0x3098, EGL_MINOR_VERSION = 0x30FB, EGL_PROFILE_MASK = 0x30FD, EGL_CORE_PROFILE_BIT = 0x1,
    EGL_ROBUST_ACCESS = 0x31B2, EGL_RESET_NOTIFICATION = 0x31BD, EGL_LOSE_CONTEXT_ON_RESET = 0x31BF
};

#define MAX_DEVICES 64

static GliskLoader find;
#define EGL(result, name, ...) ((result(*)(__VA_ARGS__))find("egl" #name))

static void *new_context(void *display, void *config, bool robust) {
    const int32_t attributes[] = {
        EGL_MAJOR_VERSION, 4, EGL_MINOR_VERSION, 3, EGL_PROFILE_MASK, EGL_CORE_PROFILE_BIT,
        robust ? EGL_ROBUST_ACCESS : EGL_NONE, 1, EGL_RESET_NOTIFICATION, EGL_LOSE_CONTEXT_ON_RESET, EGL_NONE,
    };
    return EGL(void *, CreateContext, void *, void *, void *, const int32_t *)(display, config, NULL, attributes);
}

static bool use_device(void *device) {
    const int32_t wanted[] = {EGL_SURFACE_TYPE, EGL_PBUFFER_BIT, EGL_RENDERABLE_TYPE, EGL_OPENGL_BIT, EGL_NONE};
    const char *robust = getenv("GLISK_ROBUST");
    void *display, *config, *context;
    int32_t count = 0;
    display = EGL(void *, GetPlatformDisplayEXT, unsigned, void *, void *)(EGL_PLATFORM_DEVICE_EXT, device, NULL);
    if (!display || !EGL(unsigned, Initialize, void *, void *, void *)(display, NULL, NULL)) return false;
    EGL(unsigned, ChooseConfig, void *, const int32_t *, void **, int32_t, int32_t *)(display, wanted, &config, 1, &count);
    if (!count || !EGL(unsigned, BindAPI, unsigned)(EGL_OPENGL_API)) return false;
    /* A robust context survives bad indices, and reports resets. */
    context = new_context(display, config, !robust || strcmp(robust, "0"));
    if (!context) context = new_context(display, config, false);
    return context && EGL(unsigned, MakeCurrent, void *, void *, void *, void *)(display, NULL, NULL, context);
}

GliskLoader open_context(int device, const char **error) {
    void *library = dlopen("libEGL.so.1", RTLD_NOW), *address = library ? dlsym(library, "eglGetProcAddress") : NULL;
    void *devices[MAX_DEVICES];
    int32_t count = 0;
    *error = "cannot load libEGL.so.1: install your GPU's driver, or libegl1 and libgl1-mesa-dri";
    if (!address) return NULL;
    memcpy(&find, &address, sizeof find);
    if (find("eglQueryDevicesEXT")) EGL(unsigned, QueryDevicesEXT, int32_t, void **, int32_t *)(MAX_DEVICES, devices, &count);
    for (int k = 0; k < count; k++) /* EGL lists GPUs first */
        if ((device < 0 || device == k) && use_device(devices[k])) return find;
    *error = device < 0 ? "no EGL device has OpenGL 4.3" : "there is no such EGL device, or it lacks OpenGL 4.3";
    return NULL;
}
