{# Adds up each particle's weight in alpha, and its weighted colour in the other channels. #}
{% extends "base.glsl" %}
{% block shared %}
varying vec2 offset;
flat varying vec3 tint;
{% endblock %}
{% block vertex %}
uniform vec2 reach;

void main() {
    offset = AROUND_DISC[gl_VertexID % 3];
    tint = clamp(color(gl_VertexID / 3).rgb, 0.0, 1.0);
    vec2 place = position(gl_VertexID / 3).xy + offset * reach;
    gl_Position = any(isnan(place)) || any(isinf(place)) ? NOWHERE : vec4(place * 2.0 - 1.0, 0, 1);
}
{% endblock %}
{% block fragment %}
void main() {
    float inside = max(1.0 - dot(offset, offset), 0.0);
    result = vec4(tint, 1) * inside * inside * inside;
}
{% endblock %}
