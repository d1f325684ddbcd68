/* Stands in for libobjc and Metal.framework, so that C can use the stand-in. bridge.py answers each call. */
#include <stdarg.h>
#include <stdint.h>
#include <string.h>

typedef struct { uint64_t parts[3]; } Size;

uint64_t (*bridge_answer)(void *receiver, const char *selector, const uint64_t *arguments);

/* On Linux a variadic function takes integers and structs just as any other does. */
uint64_t objc_msgSend(void *receiver, const char *selector, ...) {
    uint64_t arguments[6];
    int count = 0;
    va_list given;
    va_start(given, selector);
    for (const char *colon = selector; (colon = strchr(colon, ':')); colon++) {
        if (!strncmp(selector, "dispatch", 8)) {
            Size size = va_arg(given, Size);
            memcpy(&arguments[3 * count++], &size, sizeof size);
        } else {
            arguments[count++] = va_arg(given, uint64_t);
        }
    }
    va_end(given);
    return receiver ? bridge_answer(receiver, selector, arguments) : 0;
}

static uint64_t ask(const char *function, const void *argument) {
    return bridge_answer(0, function, (const uint64_t[]){(uintptr_t)argument});
}

const char *sel_registerName(const char *name) { return name; }
uint64_t objc_getClass(const char *name) { return ask(__func__, name); }
uint64_t objc_autoreleasePoolPush(void) { return ask(__func__, 0); }
void objc_autoreleasePoolPop(void *pool) { ask(__func__, pool); }
uint64_t MTLCreateSystemDefaultDevice(void) { return ask(__func__, 0); }
