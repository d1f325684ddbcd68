{# Adds up the liquid's thickness in red, and keeps the nearest particle's 1 / range in alpha. #}
{% extends "base.glsl" %}
{% block shared %}
{% include "space.glsl" %}
uniform float size;
varying vec2 place;
flat varying float range;
{% endblock %}
{% block vertex %}
void main() {
    vec3 center = to_camera(position(gl_VertexID / 3).xyz);
    place = AROUND_DISC[gl_VertexID % 3];
    range = -center.z;
    gl_Position = any(isnan(center)) ? NOWHERE : projection * vec4(center + vec3(place * size, 0), 1);
}
{% endblock %}
{% block fragment %}
uniform sampler2D solid;

void main() {
    float inside = max(1.0 - dot(place, place), 0.0), front = max(range - size * sqrt(inside), 1e-4);
    bool seen = inside > 0.0 && front < range_of(textureLod(solid, gl_FragCoord.xy / pixels, 0.0).r);
    result = seen ? vec4(inside * size, 0, 0, 1.0 / front) : vec4(0);
}
{% endblock %}
