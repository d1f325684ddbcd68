{% extends "base.glsl" %}
{% block shared %}
{% include "space.glsl" %}
varying vec2 place;
{% endblock %}
{% block vertex %}
{% include "shadow.glsl" %}
uniform int first;

void main() {
    int i = first + gl_VertexID / 3;
    place = AROUND_DISC[gl_VertexID % 3];
    vec3 point = shadow_of(to_camera(position(i).xyz)) + mat3(view) * vec3(place.x, 0, place.y) * radius(i).x * 1.3;
    gl_Position = any(isnan(point)) ? NOWHERE : projection * vec4(point, 1);
}
{% endblock %}
{% block fragment %}
uniform float opacity;

void main() { result = vec4(opacity * clamp(2.0 - 2.0 * dot(place, place), 0.0, 1.0)); }
{% endblock %}
