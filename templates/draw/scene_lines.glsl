{% extends "base.glsl" %}
{% block shared %}
{% include "space.glsl" %}
{% include "capsule.glsl" %}
{% endblock %}
{% block vertex %}
{% include "part.glsl" %}
uniform float width, density;

void main() {
    int from = chosen(gl_VertexID / 6 * 2), to = chosen(gl_VertexID / 6 * 2 + 1);
    vec2 corner = QUAD[gl_VertexID % 6];
    vec4 a = projection * vec4(to_camera(position(from).xyz), 1), b = projection * vec4(to_camera(position(to).xyz), 1);

    // Widening happens on the screen, so the part behind the near plane has to go first.
    float a_ahead = a.z + a.w, b_ahead = b.z + b.w;
    vec4 crossing = mix(a, b, a_ahead / (a_ahead - b_ahead));
    if (a_ahead < 0.0) a = crossing;
    if (b_ahead < 0.0) b = crossing;

    reach = width * density / 2.0 + 0.5;
    vec4 straight = clamp(color(corner.x == 0.0 ? from : to), 0.0, 1.0), end = corner.x == 0.0 ? a : b;
    tint = vec4(straight.rgb * straight.a, straight.a);
    vec2 pixel = capsule_corner(a.xy / a.w * pixels / 2.0, b.xy / b.w * pixels / 2.0, corner);
    // A line that lies on a surface should show, so it comes forward a little.
    float depth = max(end.z / end.w - {{ "(1.0 - end.z / end.w) * 0.004" if perspective else "2e-6" }}, -1.0);
    gl_Position = a_ahead >= 0.0 || b_ahead >= 0.0 ? vec4(pixel * 2.0 / pixels, depth, 1) : NOWHERE;
}
{% endblock %}
{% block fragment %}
void main() { result = capsule_color(); }
{% endblock %}
