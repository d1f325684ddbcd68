/* Parameters, and input from a window. */
#include <string.h>

#include "glisk_internal.h"

enum { NO_EVENT, PRESS, RELEASE };

const GliskParameter *glisk_parameter(const GliskSimulation *sim, size_t index) {
    return sim && index < sim->program->control_count ? &sim->program->controls[index].parameter : NULL;
}

bool glisk_set(GliskSimulation *sim, const char *name, double value) {
    if (!glisk_check(sim)) return false;
    for (size_t k = 0; k < sim->program->control_count; k++) {
        const GliskParameter *parameter = &sim->program->controls[k].parameter;
        if (strcmp(parameter->name, name)) continue;
        if (parameter->kind != GLISK_FLOAT && (!isfinite(value) || value != floor(value)))
            return glisk_fail(&sim->failure, "`%s` must be a whole number, not %g", name, value);
        if (!(value >= parameter->minimum && value <= parameter->maximum))
            return glisk_fail(&sim->failure, "`%s` must be from %g to %g, not %.15g", name, parameter->minimum,
                              parameter->maximum, value);
        sim->variables[sim->program->controls[k].variable] = value;
        return true;
    }
    return glisk_fail(&sim->failure, "there is no parameter `%s`", name);
}

bool glisk_get(GliskSimulation *sim, const char *name, double *value) {
    if (!glisk_check(sim)) return false;
    for (size_t k = 0; k < sim->program->variable_count; k++) {
        if (strcmp(sim->program->variables[k].name, name)) continue;
        *value = sim->variables[k];
        return true;
    }
    return glisk_fail(&sim->failure, "there is no variable `%s`", name);
}

static void set_axes(GliskSimulation *sim, GliskInputKind kind, const double *axes) {
    for (size_t k = 0; sim && sim->is_ready && k < sim->program->input_count; k++) {
        const GliskInput *input = &sim->program->inputs[k];
        if (input->kind == kind) sim->variables[input->variable] = axes[input->axis];
    }
}

void glisk_cursor(GliskSimulation *sim, double x, double y) { set_axes(sim, GLISK_CURSOR, (const double[]){x, y}); }

void glisk_ray(GliskSimulation *sim, const double origin[3], const double direction[3]) {
    set_axes(sim, GLISK_RAY_ORIGIN, origin);
    set_axes(sim, GLISK_RAY_DIRECTION, direction);
}

static GliskEvent next_event(GliskSimulation *sim) {
    if (!sim->event_count) return (GliskEvent){NO_EVENT, -1};
    sim->event_count--;
    return sim->events[sim->first_event++ % GLISK_MAX_EVENTS];
}

void glisk_key(GliskSimulation *sim, const char *key, bool down) {
    GliskEvent event = {down ? PRESS : RELEASE, -1};
    if (!sim || !sim->is_ready) return;
    for (size_t k = 0; k < sim->program->input_count; k++) {
        if (sim->program->inputs[k].kind != GLISK_HELD || strcmp(sim->program->inputs[k].key, key)) continue;
        sim->key_states[k].down = down;
        sim->key_states[k].was_pressed |= down;
    }
    for (size_t k = 0; k < sim->program->key_count; k++)
        if (!strcmp(sim->program->keys[k], key)) event.key = (int)k;
    if (sim->event_count == GLISK_MAX_EVENTS) next_event(sim); /* the oldest makes room */
    sim->events[(sim->first_event + sim->event_count++) % GLISK_MAX_EVENTS] = event;
}

void glisk_take_inputs(GliskSimulation *sim) {
    GliskEvent event = next_event(sim);
    for (size_t k = 0; k < sim->program->input_count; k++) {
        const GliskInput *input = &sim->program->inputs[k];
        GliskKeyState *key = &sim->key_states[k];
        if (input->kind == GLISK_HELD) sim->variables[input->variable] = key->down || key->was_pressed;
        if (input->kind == GLISK_EVENT) sim->variables[input->variable] = event.kind;
        if (input->kind == GLISK_EVENT_KEY) sim->variables[input->variable] = event.key;
        key->was_pressed = false;
    }
}
