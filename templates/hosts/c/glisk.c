/* The life of a simulation, and of each call to it. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "glisk_internal.h"

/* An application that only draws never waits, so a frame looks for failed kernels this often. */
#define FRAMES_BETWEEN_LOOKS 16

bool glisk_fail(GliskFailure *failure, const char *format, ...) {
    va_list arguments;
    if (failure->happened) return false;
    failure->happened = true;
    va_start(arguments, format);
    vsnprintf(failure->text, sizeof failure->text, format, arguments);
    va_end(arguments);
    return false;
}

void *glisk_allocate(GliskFailure *failure, size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory) glisk_fail(failure, "out of memory");
    return memory;
}

static void allocate_tables(GliskSimulation *sim) {
    const GliskProgram *program = sim->program;
    const char *folder = sim->options.data_folder && *sim->options.data_folder ? sim->options.data_folder : ".";
    size_t header_words = 0;
    for (size_t k = 0; k < program->status_count; k++) header_words += program->statuses[k].prints_start;
#define ALLOCATE(member, count) sim->member = glisk_allocate(&sim->failure, count, sizeof *sim->member)
    ALLOCATE(data_folder, strlen(folder) + 1);
    ALLOCATE(buffers, program->buffer_count);
    ALLOCATE(arrays, program->array_count);
    ALLOCATE(file_buffers, program->file_count);
    ALLOCATE(pipelines, program->shader_count);
    ALLOCATE(variables, program->variable_count);
    ALLOCATE(unread, program->status_count);
    ALLOCATE(is_unread, program->status_count);
    ALLOCATE(downloads, program->status_count + 1);
    ALLOCATE(failure_words, program->status_count);
    ALLOCATE(headers, header_words);
    ALLOCATE(key_states, program->input_count);
#undef ALLOCATE
    if (sim->data_folder) strcpy(sim->data_folder, folder);
}

static void fill_device(GliskSimulation *sim) {
    const GliskProgram *program = sim->program;
    for (size_t k = 0; k < program->buffer_count && !glisk_failed(sim); k++)
        sim->buffers[k] = glisk_device_new_buffer(sim->device, program->buffer_sizes[k]);
    for (size_t k = 0; k < program->array_count; k++) {
        sim->arrays[k] = program->arrays[k].array;
        sim->arrays[k].buffer = sim->buffers[program->arrays[k].buffer];
    }
    for (size_t k = 0; k < program->file_count && !glisk_failed(sim); k++) {
        const GliskFile *file = &program->files[k];
        if (file->is_start) continue;
        sim->file_buffers[k] = glisk_device_new_buffer(sim->device, file->size / 16 * 16 + 16);
        glisk_load_file(sim, file, (GliskSpan){sim->file_buffers[k], 0, file->size});
    }
    for (size_t k = 0; k < program->shader_count && !glisk_failed(sim); k++)
        sim->pipelines[k] = glisk_device_compile(sim->device, &program->shaders[k]);
}

static void start(GliskSimulation *sim) {
    const GliskProgram *program = sim->program;
    sim->frames = 0;
    sim->random = sim->options.seed;
    sim->event_count = 0;
    glisk_forget_statuses(sim);
    for (size_t k = 0; k < program->variable_count; k++) sim->variables[k] = program->variables[k].start;
    for (size_t k = 0; k < program->buffer_count && !glisk_failed(sim); k++)
        glisk_device_fill(sim->device, (GliskSpan){sim->buffers[k], 0, program->buffer_sizes[k]}, 0, 0);
    for (size_t k = 0; k < program->file_count; k++) {
        const GliskFile *file = &program->files[k];
        const GliskArray *array = &sim->arrays[file->array];
        if (file->is_start) glisk_load_file(sim, file, (GliskSpan){array->buffer, array->offset, file->size});
    }
    if (!glisk_failed(sim)) program->setup(sim);
    glisk_fetch(sim, NULL);
}

bool glisk_create(GliskSimulation **made, const GliskProgram *program, const GliskOptions *options) {
    GliskSimulation *sim = *made = calloc(1, sizeof *sim);
    if (!sim) return false;
    sim->program = program;
    if (options) sim->options = *options;
    allocate_tables(sim);
    if (!glisk_failed(sim)) sim->device = glisk_device_open(&sim->options, &sim->failure);
    if (!sim->device) return false;
    glisk_device_enter(sim->device);
    fill_device(sim);
    start(sim);
    return sim->is_ready = glisk_end(sim);
}

void glisk_destroy(GliskSimulation *sim) {
    if (!sim) return;
    if (sim->device) {
        const GliskProgram *program = sim->program;
        glisk_device_enter(sim->device);
        for (size_t k = 0; k < program->shader_count; k++)
            if (sim->pipelines[k]) glisk_device_free_pipeline(sim->device, sim->pipelines[k]);
        for (size_t k = 0; k < program->buffer_count; k++)
            if (sim->buffers[k]) glisk_device_free_buffer(sim->device, sim->buffers[k]);
        for (size_t k = 0; k < program->file_count; k++)
            if (sim->file_buffers[k]) glisk_device_free_buffer(sim->device, sim->file_buffers[k]);
        glisk_device_leave(sim->device);
        glisk_device_close(sim->device);
    }
    free(sim->data_folder);
    free(sim->buffers);
    free(sim->arrays);
    free(sim->file_buffers);
    free(sim->pipelines);
    free(sim->variables);
    free(sim->unread);
    free(sim->is_unread);
    free(sim->downloads);
    free(sim->failure_words);
    free(sim->headers);
    free(sim->key_states);
    free(sim);
}

const char *glisk_error(const GliskSimulation *sim) {
    return !sim ? "out of memory" : glisk_failed(sim) ? sim->failure.text : "";
}

const char *glisk_device_name(const GliskSimulation *sim) {
    return sim && sim->device ? glisk_device_title(sim->device) : "";
}

bool glisk_check(GliskSimulation *sim) {
    if (!sim || !sim->is_ready) return false; /* the error is still the one that stopped its creation */
    sim->failure.happened = false;
    return true;
}

bool glisk_begin(GliskSimulation *sim, const GliskProgram *program) {
    if (!glisk_check(sim)) return false;
    if (program && program != sim->program)
        return glisk_fail(&sim->failure, "this is a simulation of %s, not of %s", sim->program->name, program->name);
    glisk_device_enter(sim->device);
    return true;
}

bool glisk_end(GliskSimulation *sim) {
    if (sim->unread_printer) {
        /* What was printed before a failure still comes out. */
        GliskFailure earlier = sim->failure;
        sim->failure.happened = false;
        glisk_fetch(sim, NULL);
        if (earlier.happened) sim->failure = earlier;
    }
    glisk_device_leave(sim->device);
    return !glisk_failed(sim);
}

bool glisk_frame(GliskSimulation *sim, const GliskProgram *program, void (*frame)(GliskSimulation *sim)) {
    if (!glisk_begin(sim, program)) return false;
    glisk_take_inputs(sim);
    frame(sim);
    if (++sim->frames % FRAMES_BETWEEN_LOOKS == 0) glisk_look_for_failure(sim);
    return glisk_end(sim);
}

bool glisk_reset(GliskSimulation *sim) {
    if (!glisk_begin(sim, NULL)) return false;
    start(sim);
    return glisk_end(sim);
}

bool glisk_wait(GliskSimulation *sim) {
    if (!glisk_begin(sim, NULL)) return false;
    glisk_fetch(sim, NULL);
    return glisk_end(sim);
}
