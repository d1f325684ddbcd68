/* What every simulation exported by Glisk can do. Its own header adds its frame, kernels and programs.
 *
 * A function that returns bool returns false when it fails, and glisk_error then says why.
 * Use a simulation from one thread at a time; with OpenGL, while the context that it was made in is current.
 */
#ifndef GLISK_H
#define GLISK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct GliskSimulation GliskSimulation;

typedef void (*GliskFunction)(void);
/* glfwGetProcAddress and eglGetProcAddress have this type. */
typedef GliskFunction (*GliskLoader)(const char *name);

/* Zero it, and then set what you need. */
typedef struct GliskOptions {
    /* Where the export's .npy files are. NULL means the current folder. */
    const char *data_folder;
    /* OpenGL: required. */
    GliskLoader loader;
    /* OpenGL: nothing else uses the context, so its bindings need not be saved and restored. */
    bool exclusive;
    /* Metal: your id<MTLCommandQueue>. NULL means a new queue on the default device. */
    void *metal_queue;
    /* Chooses the random numbers that kernels draw. */
    uint64_t seed;
    /* Takes what kernels print, in place of stdout. It must not use the simulation. */
    void (*print)(const char *text, void *user);
    void *user;
} GliskOptions;

typedef enum GliskType {
    GLISK_U1, /* a byte, 0 or 1 */
    GLISK_I8, GLISK_I16, GLISK_I32, GLISK_I64,
    GLISK_U8, GLISK_U16, GLISK_U32, GLISK_U64,
    GLISK_F16, GLISK_F32, GLISK_F64
} GliskType;

#define GLISK_MAX_AXES 12

/* Row-major component c of element (i, j) is scalar i * strides[0] + j * strides[1] + c * component_stride. */
typedef struct GliskArray {
    const char *name;
    /* An OpenGL buffer's name, or an id<MTLBuffer>; and the array's bytes in it, padding included. */
    uintptr_t buffer;
    size_t offset, size;
    GliskType type;
    int axes, element_axes;
    size_t shape[GLISK_MAX_AXES], element_shape[2];
    size_t strides[GLISK_MAX_AXES], component_stride;
} GliskArray;

typedef enum GliskKind { GLISK_FLOAT, GLISK_INT, GLISK_BOOL, GLISK_BUTTON, GLISK_CHOICE } GliskKind;

typedef struct GliskParameter {
    const char *name, *label;
    GliskKind kind;
    /* Infinite where there is no limit. A choice's value is a place in `options`, from 0 to `maximum`. */
    double minimum, maximum;
    const char *const *options;
} GliskParameter;

/* Why the latest call failed. The text lasts until the next call. */
const char *glisk_error(const GliskSimulation *sim);
const char *glisk_device_name(const GliskSimulation *sim);
/* Goes back to the start: arrays, parameters and all. The arrays keep their buffers. */
bool glisk_reset(GliskSimulation *sim);
/* Waits for the GPU, and fails if a kernel has. */
bool glisk_wait(GliskSimulation *sim);
void glisk_destroy(GliskSimulation *sim);

/* The name of each array in turn, and then NULL. */
const char *glisk_array_name(const GliskSimulation *sim, size_t index);
/* What the program now calls `name`, or NULL. Ask again after each frame if the program swaps arrays. */
const GliskArray *glisk_array(GliskSimulation *sim, const char *name);
size_t glisk_type_size(GliskType type);
/* How many bytes glisk_read and glisk_write take. */
size_t glisk_packed_size(const GliskArray *array);
/* These two take the scalars in NumPy's order, whatever the array's layout. Reading waits, as glisk_wait does. */
bool glisk_read(GliskSimulation *sim, const char *name, void *data, size_t size);
bool glisk_write(GliskSimulation *sim, const char *name, const void *data, size_t size);

/* Each parameter in turn, and then NULL. */
const GliskParameter *glisk_parameter(const GliskSimulation *sim, size_t index);
/* Refuses a value that is not of the parameter's kind, or not within its limits. */
bool glisk_set(GliskSimulation *sim, const char *parameter, double value);
/* A parameter, or any other variable of the program. */
bool glisk_get(GliskSimulation *sim, const char *name, double *value);

/* Tell these what happens in your window. Each does nothing if the program does not ask. */
/* From 0 to 1, from the bottom left. */
void glisk_cursor(GliskSimulation *sim, double x, double y);
/* A press or a release of "a", " ", "Left", "Shift", "Escape", "LMB" and so on. */
void glisk_key(GliskSimulation *sim, const char *key, bool down);
/* The ray from the camera through the cursor. */
void glisk_ray(GliskSimulation *sim, const double origin[3], const double direction[3]);

#ifdef __cplusplus
}
#endif

#endif
