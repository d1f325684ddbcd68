/* How a program describes itself, and what its steps call. Applications need only glisk.h. */
#ifndef GLISK_INTERNAL_H
#define GLISK_INTERNAL_H

#include "glisk_device.h"
#include "glisk_numbers.h"

typedef struct GliskArrayPlan {
    GliskArray array;
    size_t buffer;
} GliskArrayPlan;

/* A .npy file: an array's starting contents, or what a step writes. */
typedef struct GliskFile {
    const char *name;
    size_t array, size;
    bool is_start;
} GliskFile;

typedef struct GliskVariable {
    const char *name;
    double start;
} GliskVariable;

typedef struct GliskControl {
    GliskParameter parameter;
    size_t variable;
} GliskControl;

typedef enum GliskInputKind {
    GLISK_CURSOR, GLISK_HELD, GLISK_EVENT, GLISK_EVENT_KEY, GLISK_RAY_ORIGIN, GLISK_RAY_DIRECTION
} GliskInputKind;

typedef struct GliskInput {
    size_t variable;
    GliskInputKind kind;
    int axis;
    const char *key;
} GliskInput;

/* A name whose array is the one at the variable's place in `arrays`. */
typedef struct GliskAlias {
    const char *name;
    size_t variable, count;
    const size_t *arrays;
} GliskAlias;

/* A piece of a message: `text`, or else the value at `word` of the record, in one of Python's formats. */
typedef struct GliskPart {
    const char *text;
    size_t word;
    GliskType type;
    const char *fill;
    char align, sign, grouping, style;
    bool alternate, no_minus_zero;
    int width, precision;
} GliskPart;

typedef struct GliskMessage {
    size_t words, part_count;
    const GliskPart *parts;
} GliskMessage;

/* The array through which a kernel prints and fails. */
typedef struct GliskStatus {
    const char *kernel;
    size_t array, prints_start, message_count;
    const GliskMessage *messages;
    bool prints;
} GliskStatus;

typedef struct GliskProgram {
    const char *name;
    uint32_t max_groups;
    void (*setup)(GliskSimulation *sim);
    size_t buffer_count, array_count, file_count, shader_count, status_count;
    size_t variable_count, control_count, input_count, key_count, alias_count;
    const size_t *buffer_sizes;
    const GliskArrayPlan *arrays;
    const GliskFile *files;
    const GliskShader *shaders;
    const GliskStatus *statuses;
    const GliskVariable *variables;
    const GliskControl *controls;
    const GliskInput *inputs;
    const char *const *keys;
    const GliskAlias *aliases;
} GliskProgram;

typedef struct GliskKeyState {
    bool down, was_pressed;
} GliskKeyState;

typedef struct GliskEvent {
    int kind, key;
} GliskEvent;

#define GLISK_MAX_EVENTS 256

struct GliskSimulation {
    const GliskProgram *program;
    GliskOptions options;
    char *data_folder;
    GliskFailure failure;
    GliskDevice *device;
    bool is_ready;
    uint64_t frames, random;

    uintptr_t *buffers;
    GliskArray *arrays;
    /* A buffer for each file that a step writes. */
    uintptr_t *file_buffers;
    GliskPipeline **pipelines;
    double *variables;

    /* The statuses of the kernels launched since the last wait, in order, with room to fetch them. */
    size_t *unread, unread_count;
    bool *is_unread;
    const GliskStatus *unread_printer;
    GliskDownload *downloads;
    GliskSpan *failure_words;
    uint32_t *headers;

    /* One for each input. */
    GliskKeyState *key_states;
    GliskEvent events[GLISK_MAX_EVENTS];
    size_t first_event, event_count;
};

/* glisk.c: the life of a simulation, and of a call. */
bool glisk_create(GliskSimulation **made, const GliskProgram *program, const GliskOptions *options);
/* Starts a call that does not use the GPU. */
bool glisk_check(GliskSimulation *sim);
/* Starts one that does. If it succeeds, glisk_end must follow. */
bool glisk_begin(GliskSimulation *sim, const GliskProgram *program);
bool glisk_end(GliskSimulation *sim);
bool glisk_frame(GliskSimulation *sim, const GliskProgram *program, void (*frame)(GliskSimulation *sim));

static inline bool glisk_failed(const GliskSimulation *sim) { return sim->failure.happened; }

/* glisk_steps.c. An offset is in bytes. */
void glisk_dispatch(GliskSimulation *sim, size_t shader, int64_t groups, const GliskSpan *spans,
                    const GliskScalar *scalars);
void glisk_store(GliskSimulation *sim, const GliskArray *to, double offset, size_t count, const double *values);
void glisk_store_bytes(GliskSimulation *sim, const GliskArray *to, double offset, size_t size, const void *data);
void glisk_store_file(GliskSimulation *sim, size_t file, double offset);
void glisk_fill(GliskSimulation *sim, const GliskArray *to, double offset, size_t size, double value);
void glisk_fill_words(GliskSimulation *sim, const GliskArray *to, double offset, size_t size, uint32_t even,
                      uint32_t odd);
void glisk_copy(GliskSimulation *sim, const GliskArray *to, double offset, size_t size, const GliskArray *from,
                double from_offset);
bool glisk_load(GliskSimulation *sim, const GliskArray *from, double offset, double *into);
/* Waits, and reads a kernel's return value, unless `into` is NULL. */
void glisk_result(GliskSimulation *sim, const GliskArray *from, void *into);
uint32_t glisk_random(GliskSimulation *sim);
/* These two give 0, and fail, for a value that does not fit. */
double glisk_exact(GliskSimulation *sim, double value);
double glisk_fitted(GliskSimulation *sim, double value, GliskType type, const char *what);

static inline GliskSpan glisk_span(const GliskArray *array) {
    return (GliskSpan){array->buffer, array->offset, array->size};
}

static inline GliskSpan glisk_whole_buffer(const GliskArray *array) { return (GliskSpan){array->buffer, 0, 0}; }

/* glisk_arrays.c */
const char *glisk_type_name(GliskType type);
void glisk_load_file(GliskSimulation *sim, const GliskFile *file, GliskSpan to);
/* These three fail if the caller's arrays do not suit a kernel. A vector has no columns, and a scalar no rows. */
bool glisk_suits(GliskSimulation *sim, const GliskArray *array, const char *what, GliskType type, int axes,
                 size_t rows, size_t columns);
bool glisk_apart(GliskSimulation *sim, const GliskArray *written, const GliskArray *other);
bool glisk_together(GliskSimulation *sim, const GliskArray *one, const GliskArray *other);

/* glisk_status.c */
/* Comes before the launch of a kernel that can print or fail. */
void glisk_watch(GliskSimulation *sim, size_t status);
/* Waits, makes the download if there is one, and delivers what kernels have reported. */
bool glisk_fetch(GliskSimulation *sim, const GliskDownload *download);
/* Delivers a failure if one has come to light. It waits only then. */
void glisk_look_for_failure(GliskSimulation *sim);
void glisk_forget_statuses(GliskSimulation *sim);

/* glisk_format.c. The caller frees the text, which is NULL after a failure. */
char *glisk_format(GliskFailure *failure, const GliskMessage *message, const uint32_t *words);

/* glisk_controls.c */
void glisk_take_inputs(GliskSimulation *sim);

#endif
