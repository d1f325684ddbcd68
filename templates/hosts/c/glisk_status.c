/* What kernels print, and how they fail. A kernel's status is fetched along with whatever is read next. */
#include <stdio.h>
#include <stdlib.h>

#include "glisk_internal.h"

/* The first words of a status array. */
enum { FAILED, CLAIMED, ERROR_RECORD };

#define PRINT_WORDS ((size_t)1 << 20)

static GliskSpan words_of(const GliskSimulation *sim, const GliskStatus *status, size_t first, size_t count) {
    const GliskArray *array = &sim->arrays[status->array];
    return (GliskSpan){array->buffer, array->offset + 4 * first, 4 * count};
}

static const GliskMessage *message_numbered(const GliskStatus *status, uint32_t number) {
    return number && number <= status->message_count ? &status->messages[number - 1] : NULL;
}

static void print_out(GliskSimulation *sim, const GliskStatus *status, size_t claimed) {
    size_t count = claimed < PRINT_WORDS ? claimed : PRINT_WORDS, at = 0;
    uint32_t *words = glisk_allocate(&sim->failure, count, 4);
    GliskDownload download = {words_of(sim, status, status->prints_start, count), words};
    const GliskMessage *message;
    if (!words) return;
    glisk_device_read(sim->device, &download, 1);
    glisk_device_fill(sim->device, download.from, 0, 0);
    while (at < count && (message = message_numbered(status, words[at])) && at + message->words < count) {
        char *text = glisk_format(&sim->failure, message, words + at + 1);
        if (text && sim->options.print) sim->options.print(text, sim->options.user);
        else if (text) fputs(text, stdout);
        free(text);
        at += 1 + message->words;
    }
    if (claimed > PRINT_WORDS) fprintf(stderr, "`%s` printed too much at once; the rest is lost.\n", status->kernel);
    free(words);
}

static void deliver(GliskSimulation *sim, const GliskStatus *status, const uint32_t *header) {
    const GliskMessage *error = header[FAILED] ? message_numbered(status, header[ERROR_RECORD]) : NULL;
    if (header[FAILED] || header[CLAIMED]) glisk_device_fill(sim->device, words_of(sim, status, 0, ERROR_RECORD), 0, 0);
    if (header[CLAIMED] && status->prints) print_out(sim, status, header[CLAIMED]);
    if (header[FAILED]) {
        char *text = error ? glisk_format(&sim->failure, error, header + ERROR_RECORD + 1) : NULL;
        glisk_fail(&sim->failure, "%s (in `%s`)", text ? text : "a kernel failed", status->kernel);
        free(text);
    }
}

void glisk_forget_statuses(GliskSimulation *sim) {
    while (sim->unread_count) sim->is_unread[sim->unread[--sim->unread_count]] = false;
    sim->unread_printer = NULL;
}

bool glisk_fetch(GliskSimulation *sim, const GliskDownload *download) {
    const GliskStatus *statuses = sim->program->statuses;
    uint32_t *header = sim->headers;
    size_t count = sim->unread_count;
    if (glisk_failed(sim)) return false;
    for (size_t k = 0; k < count; k++) {
        const GliskStatus *status = &statuses[sim->unread[k]];
        sim->downloads[k] = (GliskDownload){words_of(sim, status, 0, status->prints_start), header};
        header += status->prints_start;
    }
    if (download) sim->downloads[count] = *download;
    glisk_device_read(sim->device, sim->downloads, count + !!download);
    if (glisk_failed(sim)) return false;
    for (size_t k = 0; k < count; k++) deliver(sim, &statuses[sim->unread[k]], sim->downloads[k].to);
    glisk_forget_statuses(sim);
    return !glisk_failed(sim);
}

void glisk_watch(GliskSimulation *sim, size_t status) {
    const GliskStatus *watched = &sim->program->statuses[status];
    /* Two kernels' prints keep their order only if the first one's are out before the second starts. */
    if (watched->prints && sim->unread_printer && sim->unread_printer != watched) glisk_fetch(sim, NULL);
    if (glisk_failed(sim) || sim->is_unread[status]) return;
    sim->is_unread[status] = true;
    sim->unread[sim->unread_count++] = status;
    if (watched->prints) sim->unread_printer = watched;
}

void glisk_look_for_failure(GliskSimulation *sim) {
    if (glisk_failed(sim)) return;
    for (size_t k = 0; k < sim->unread_count; k++)
        sim->failure_words[k] = words_of(sim, &sim->program->statuses[sim->unread[k]], FAILED, 1);
    if (glisk_device_notice(sim->device, sim->failure_words, sim->unread_count)) glisk_fetch(sim, NULL);
}
