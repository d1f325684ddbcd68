{# Puts the surface's normal in green and blue, beside its thickness and nearness. #}
{% extends "liquid.glsl" %}
{% block fragment %}
vec3 point(vec2 offset) {
    float nearness = texelFetch(surface, ivec2(clamp(gl_FragCoord.xy + offset, vec2(0), pixels - 1.0)), 0).a;
    return point_at((gl_FragCoord.xy + offset) / pixels, 1.0 / max(nearness, 1e-6));
}

// At the edge of a body, only the side that belongs to it counts.
vec3 tangent(vec3 here, vec2 axis) {
    vec3 ahead = point(axis) - here, back = here - point(-axis);
    if (max(abs(ahead.z), abs(back.z)) < size) return ahead + back;
    vec3 gentler = abs(ahead.z) < abs(back.z) ? ahead : back;
    return abs(gentler.z) < 4.0 * size ? gentler : vec3(axis, 0);
}

void main() {
    vec4 here = texelFetch(surface, ivec2(gl_FragCoord.xy), 0);
    vec3 middle = point(vec2(0)), across = tangent(middle, vec2(1, 0)), up = tangent(middle, vec2(0, 1));
    vec3 normal = normalize(cross(across, up));
    // Measured from the line of sight, its third component is never negative, and so can be left out.
    vec3 eye = toward_eye(middle), right = normalize(vec3(eye.z, 0, -eye.x));
    result = here.a > 0.0 ? vec4(here.r, dot(normal, right), dot(normal, cross(eye, right)), here.a) : vec4(0);
}
{% endblock %}
