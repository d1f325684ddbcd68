/* Finding arrays, and moving their contents between the GPU, the caller and .npy files. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "glisk_internal.h"

size_t glisk_type_size(GliskType type) {
    static const unsigned char sizes[] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 4, 8};
    return sizes[type];
}

const char *glisk_type_name(GliskType type) {
    static const char *const names[] = {"u1", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f16", "f32", "f64"};
    return names[type];
}

static size_t product(const size_t *extents, int count) {
    size_t total = 1;
    while (count--) total *= extents[count];
    return total;
}

static size_t components(const GliskArray *array) { return product(array->element_shape, array->element_axes); }

size_t glisk_packed_size(const GliskArray *array) {
    return product(array->shape, array->axes) * components(array) * glisk_type_size(array->type);
}

static bool is_packed(const GliskArray *array) {
    size_t stride = components(array);
    if (stride > 1 && array->component_stride != 1) return false;
    for (int axis = array->axes; axis--; stride *= array->shape[axis])
        if (array->shape[axis] > 1 && array->strides[axis] != stride) return false;
    return true;
}

/* Copies every scalar from the array's own layout to NumPy's, or the other way. */
static void rearrange(const GliskArray *array, char *to, const char *from, bool packing) {
    size_t width = glisk_type_size(array->type), elements = product(array->shape, array->axes), packed = 0;
    for (size_t element = 0; element < elements; element++) {
        size_t first = 0, rest = element;
        for (int axis = array->axes; axis--; rest /= array->shape[axis])
            first += rest % array->shape[axis] * array->strides[axis];
        for (size_t component = 0; component < components(array); component++, packed += width) {
            size_t own = (first + component * array->component_stride) * width;
            memcpy(to + (packing ? packed : own), from + (packing ? own : packed), width);
        }
    }
}

static const GliskAlias *alias_named(const GliskProgram *program, const char *name) {
    for (size_t k = 0; k < program->alias_count; k++)
        if (!strcmp(program->aliases[k].name, name)) return &program->aliases[k];
    return NULL;
}

const char *glisk_array_name(const GliskSimulation *sim, size_t index) {
    if (!sim) return NULL;
    for (size_t k = 0; k < sim->program->array_count; k++) {
        const char *name = sim->program->arrays[k].array.name;
        if (!alias_named(sim->program, name) && !index--) return name;
    }
    return index < sim->program->alias_count ? sim->program->aliases[index].name : NULL;
}

const GliskArray *glisk_array(GliskSimulation *sim, const char *name) {
    const GliskAlias *alias;
    if (!glisk_check(sim)) return NULL;
    if ((alias = alias_named(sim->program, name))) {
        double place = sim->variables[alias->variable];
        if (place >= 0 && place < (double)alias->count) return &sim->arrays[alias->arrays[(size_t)place]];
    }
    for (size_t k = 0; k < sim->program->array_count && !alias; k++)
        if (!strcmp(sim->arrays[k].name, name)) return &sim->arrays[k];
    glisk_fail(&sim->failure, "there is no array `%s`", name);
    return NULL;
}

/* Begins a call that moves all of an array. */
static const GliskArray *begin_transfer(GliskSimulation *sim, const char *name, size_t size) {
    const GliskArray *array = glisk_array(sim, name);
    if (array && size != glisk_packed_size(array)) {
        glisk_fail(&sim->failure, "`%s` holds %zu bytes, not %zu", name, glisk_packed_size(array), size);
        return NULL;
    }
    return array && glisk_begin(sim, NULL) ? array : NULL;
}

bool glisk_read(GliskSimulation *sim, const char *name, void *data, size_t size) {
    const GliskArray *array = begin_transfer(sim, name, size);
    if (!array) return false;
    if (is_packed(array)) {
        glisk_fetch(sim, &(GliskDownload){{array->buffer, array->offset, size}, data});
    } else {
        char *own = glisk_allocate(&sim->failure, array->size, 1);
        if (glisk_fetch(sim, &(GliskDownload){glisk_span(array), own})) rearrange(array, data, own, true);
        free(own);
    }
    return glisk_end(sim);
}

bool glisk_write(GliskSimulation *sim, const char *name, const void *data, size_t size) {
    const GliskArray *array = begin_transfer(sim, name, size);
    if (!array) return false;
    if (is_packed(array)) {
        glisk_store_bytes(sim, array, 0, size, data);
    } else {
        char *own = glisk_allocate(&sim->failure, array->size, 1);
        if (own) rearrange(array, own, data, false);
        glisk_store_bytes(sim, array, 0, array->size, own);
        free(own);
    }
    return glisk_end(sim);
}

/* Whether the file's header says that it holds scalars of this type, in C's order. */
static bool read_header(FILE *stream, GliskType type) {
    unsigned char start[10];
    char header[1024], wanted[8];
    size_t length;
    if (fread(start, 1, sizeof start, stream) != sizeof start || memcmp(start, "\x93NUMPY\x01", 7)) return false;
    length = start[8] + 256u * start[9];
    if (length >= sizeof header || fread(header, 1, length, stream) != length) return false;
    header[length] = '\0';
    snprintf(wanted, sizeof wanted, "'%c%c%d'", glisk_type_size(type) == 1 ? '|' : '<',
             type == GLISK_U1 ? 'b' : glisk_type_name(type)[0], (int)glisk_type_size(type));
    return strstr(header, wanted) && strstr(header, "'fortran_order': False");
}

void glisk_load_file(GliskSimulation *sim, const GliskFile *file, GliskSpan to) {
    GliskType type = sim->arrays[file->array].type;
    size_t length = strlen(sim->data_folder) + strlen(file->name) + 2;
    char *path = glisk_allocate(&sim->failure, length, 1), *data = glisk_allocate(&sim->failure, file->size + 1, 1);
    if (!glisk_failed(sim)) {
        FILE *stream;
        snprintf(path, length, "%s/%s", sim->data_folder, file->name);
        if (!(stream = fopen(path, "rb")))
            glisk_fail(&sim->failure, "cannot open %s: %s", path, strerror(errno));
        else if (!read_header(stream, type) || fread(data, 1, file->size + 1, stream) != file->size)
            glisk_fail(&sim->failure, "%s is not a .npy file of %zu scalars of type %s, in C's order", path,
                       file->size / glisk_type_size(type), glisk_type_name(type));
        else if (file->size)
            glisk_device_write(sim->device, to, data);
        if (stream) fclose(stream);
    }
    free(path);
    free(data);
}

bool glisk_suits(GliskSimulation *sim, const GliskArray *array, const char *what, GliskType type, int axes,
                 size_t rows, size_t columns) {
    if (!array) return glisk_fail(&sim->failure, "%s is NULL", what);
    if (array->type != type || array->axes != axes || array->element_axes != !!rows + !!columns ||
        (rows && array->element_shape[0] != rows) || (columns && array->element_shape[1] != columns))
        return glisk_fail(&sim->failure, "%s must have %d axes, and elements of %zu x %zu %s", what, axes,
                          rows ? rows : 1, columns ? columns : 1, glisk_type_name(type));
    if (!is_packed(array) || array->size < glisk_packed_size(array) || !array->size || array->size % 16)
        return glisk_fail(&sim->failure, "%s must be laid out as in NumPy, and padded to a multiple of 16 bytes", what);
    return true;
}

static const char *name_of(const GliskArray *array) { return array->name ? array->name : "an array"; }

bool glisk_apart(GliskSimulation *sim, const GliskArray *written, const GliskArray *other) {
    if (written->buffer != other->buffer || written->offset >= other->offset + other->size ||
        other->offset >= written->offset + written->size)
        return true;
    return glisk_fail(&sim->failure, "the kernel writes `%s`, so it cannot be given it twice", name_of(written));
}

bool glisk_together(GliskSimulation *sim, const GliskArray *one, const GliskArray *other) {
    if (one->buffer == other->buffer) return true;
    return glisk_fail(&sim->failure, "the kernel has more arrays than slots, so `%s` and `%s` must lie in one buffer",
                      name_of(one), name_of(other));
}
