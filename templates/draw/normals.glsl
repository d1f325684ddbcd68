{# Draws each corner of a mesh as a point on its vertex's texel, coloured by its triangle's normal. #}
{% extends "base.glsl" %}
{% block shared %}
flat varying vec3 face;
{% endblock %}
{% block vertex %}
{% include "part.glsl" %}

void main() {
    int start = gl_VertexID / 3 * 3, own = chosen(gl_VertexID), width = int(pixels.x);
    vec3 a = position(chosen(start)).xyz, b = position(chosen(start + 1)).xyz, c = position(chosen(start + 2)).xyz;
    face = cross(b - a, c - a);
    face = dot(face, face) > 0.0 ? normalize(face) : vec3(0);
    gl_Position = vec4((vec2(own % width, own / width) + 0.5) / pixels * 2.0 - 1.0, 0, 1);
}
{% endblock %}
{% block fragment %}
void main() { result = vec4(face, 0); }
{% endblock %}
