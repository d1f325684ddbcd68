{# Blurs the surface along one axis. Neighbours count in pairs, so that a slope stays put and a drop stays apart. #}
{% extends "liquid.glsl" %}
{% block fragment %}
uniform vec2 direction;

const int TAPS = 4;

vec2 at(vec2 offset) {
    return texelFetch(surface, ivec2(clamp(gl_FragCoord.xy + offset, vec2(0), pixels - 1.0)), 0).ra;
}

void main() {
    vec2 here = at(vec2(0)), total = here;
    float radius = size * abs(projection[1].y) * pixels.y / 2.0{{ " * here.y" if perspective }};  // in pixels
    vec2 stride = max(direction * radius / TAPS, sign(direction));
    float tolerance = 4.0 * size * here.y * here.y, weights = 1.0, thickness_weights = 1.0;
    for (int tap = 1; tap <= TAPS; tap++) {
        vec2 before = at(-stride * tap), after = at(stride * tap);
        float weight = 1.0 - 0.85 * tap / TAPS;
        total.x += weight * (before.x + after.x);
        thickness_weights += 2.0 * weight;
        // What is much nearer is another body; what is much farther, or absent, rounds this one off.
        weight *= float(max(before.y, after.y) < here.y + tolerance * (1.0 + 0.5 * tap));
        total.y += weight * (max(before.y, here.y - tolerance) + max(after.y, here.y - tolerance));
        weights += 2.0 * weight;
    }
    result = vec4(total.x / thickness_weights, 0, 0, total.y / weights) * float(here.y > 0.0);
}
{% endblock %}
