{% extends "flat.glsl" %}
{% block shared %}
varying vec2 offset;
flat varying float reach;
flat varying vec4 tint;
{% endblock %}
{% block shape %}
void main() {
    int i = gl_VertexID / 3;
    reach = reach_at(i);
    tint = color_at(i);
    offset = AROUND_DISC[gl_VertexID % 3] * reach;
    place(position(i).xy * pixels + offset);
}
{% endblock %}
{% block fragment %}
void main() {
{% if additive %}
    float glow = max(1.0 - dot(offset, offset) / (reach * reach), 0.0);
    result = vec4(tint.rgb * glow * glow, 0);
{% else %}
    result = tint * clamp(reach - length(offset), 0.0, 1.0);
{% endif %}
}
{% endblock %}
