{% extends "flat.glsl" %}
{% block shared %}
varying vec4 tint;
{% endblock %}
{% block shape %}
void main() {
{% if "second" in inputs %}
    int i = gl_VertexID / 3, corner = gl_VertexID % 3;
    place((corner == 0 ? position(i) : corner == 1 ? second(i) : third(i)).xy * pixels);
{% else %}
    int i = vertex_at(gl_VertexID);
    place(position(i).xy * pixels);
{% endif %}
    tint = color_at(i);
}
{% endblock %}
{% block fragment %}
void main() { result = tint; }
{% endblock %}
