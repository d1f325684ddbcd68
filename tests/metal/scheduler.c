// Runs a dispatch on one CPU thread: groups in turn and, where they cooperate, one fibre for each of a group's threads.
// Groups and threads run last to first, so that code which leans on their order, or lacks a barrier, goes wrong.
#include <math.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

enum { MAX_THREADS = 1024, WIDTH = 32, STACK_BYTES = 1 << 20 };
typedef struct { uint32_t group[3], groups[3], size, index; } Ids;
typedef void Kernel(void** slots, const Ids* ids);
typedef enum { READY, AT_BARRIER, AT_EXCHANGE, FINISHED } State;
typedef struct { jmp_buf resume; int started; State state; int line; uint32_t mask; uint64_t value, *values; } Fibre;

static Fibre fibres[MAX_THREADS];
static jmp_buf scheduler;
static sigjmp_buf fault;
static Kernel* kernel;
static void** slots;
static Ids ids;

static void yield(State state, int line) {
    Fibre* self = &fibres[ids.index];
    self->state = state;
    self->line = line;
    if (!_setjmp(self->resume)) _longjmp(scheduler, 1);
}

static void serve(void) {
    for (;;) {
        kernel(slots, &ids);
        yield(FINISHED, 0);
    }
}

// ucontext only gives a fibre its stack: switching with it would cost a system call each time.
static void resume(uint32_t index) {
    static char* stacks;
    static ucontext_t context;
    ids.index = index;
    if (_setjmp(scheduler)) return;
    if (fibres[index].started) _longjmp(fibres[index].resume, 1);
    if (!stacks) stacks = mmap(0, (size_t)MAX_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    fibres[index].started = 1;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = stacks + (size_t)index * STACK_BYTES, .ss_size = STACK_BYTES};
    makecontext(&context, serve, 0);
    setcontext(&context);
}

void standin_barrier(int line) { yield(AT_BARRIER, line); }
uint32_t standin_lane(void) { return ids.index % WIDTH; }
float standin_frexp(float x, int* exponent) { return frexpf(x, exponent); }

uint32_t standin_exchange(int line, uint64_t value, uint64_t* values) {
    Fibre* self = &fibres[ids.index];
    self->value = value;
    self->values = values;
    yield(AT_EXCHANGE, line);
    return self->mask;
}

// Serves the lanes that wait at the earliest line, so that lanes which took a branch catch up with those that did not.
static int exchange(Fibre* lanes, int count) {
    int line = INT32_MAX;
    uint32_t mask = 0;
    uint64_t values[WIDTH];
    for (int k = 0; k < count; k++) if (lanes[k].state == AT_EXCHANGE && lanes[k].line < line) line = lanes[k].line;
    for (int k = 0; k < count; k++) if (lanes[k].state == AT_EXCHANGE && lanes[k].line == line) mask |= 1u << k, values[k] = lanes[k].value;
    for (int k = 0; k < count; k++) if (mask >> k & 1) {
        memcpy(lanes[k].values, values, sizeof values);
        lanes[k].mask = mask;
        lanes[k].state = READY;
    }
    return mask != 0;
}

static const char* run_cooperating(void) {
    int size = ids.size;
    do {
        for (int k = 0; k < size; k++) fibres[k].state = READY;
        for (int first = (size - 1) / WIDTH * WIDTH; first >= 0; first -= WIDTH) {
            int count = size - first < WIDTH ? size - first : WIDTH;
            do for (int k = first + count - 1; k >= first; k--) if (fibres[k].state == READY) resume(k);
            while (exchange(fibres + first, count));
        }
        for (int k = 1; k < size; k++) if (fibres[k].line != fibres[0].line) return "threads of one group reached different barriers";
    } while (fibres[0].state != FINISHED);
    return 0;
}

static const char* run_groups(int cooperating) {
    for (int z = ids.groups[2]; z--;) for (int y = ids.groups[1]; y--;) for (int x = ids.groups[0]; x--;) {
        ids.group[0] = x, ids.group[1] = y, ids.group[2] = z;
        if (cooperating) {
            const char* error = run_cooperating();
            if (error) return error;
        } else for (ids.index = ids.size; ids.index--;) kernel(slots, &ids);
    }
    return 0;
}

static void on_fault(int signal) { siglongjmp(fault, signal); }

// Returns null, or what went wrong. As on a GPU, a fault ends the dispatch and spares the process.
const char* standin_dispatch(Kernel* entry, void** bound, const uint32_t groups[3], uint32_t size, int cooperating) {
    static const int signals[] = {SIGSEGV, SIGBUS, SIGFPE};
    struct sigaction handler = {.sa_handler = on_fault}, before[3];
    kernel = entry, slots = bound, ids = (Ids){.groups = {groups[0], groups[1], groups[2]}, .size = size};
    for (int k = 0; k < 3; k++) sigaction(signals[k], &handler, &before[k]);
    int signal = sigsetjmp(fault, 1);
    const char* error = !signal ? run_groups(cooperating) : signal == SIGFPE ? "undefined integer division" : "page fault";
    for (int k = 0; k < 3; k++) sigaction(signals[k], &before[k], 0);
    if (error) memset(fibres, 0, sizeof fibres);
    return error;
}
