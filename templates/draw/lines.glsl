{% extends "flat.glsl" %}
{% block shared %}
{% include "capsule.glsl" %}
{% endblock %}
{% block shape %}
void main() {
    int line = gl_VertexID / 6;
    vec2 corner = QUAD[gl_VertexID % 6];
{% if "second" in inputs %}
    vec2 a = position(line).xy, b = second(line).xy;
    tint = color_at(line);
{% else %}
    int from = vertex_at(2 * line), to = vertex_at(2 * line + 1);
    vec2 a = position(from).xy, b = position(to).xy;
    tint = color_at(corner.x == 0.0 ? from : to);
{% endif %}
    reach = reach_at(line);
    place(capsule_corner(a * pixels, b * pixels, corner));
}
{% endblock %}
{% block fragment %}
void main() { result = capsule_color(); }
{% endblock %}
