{# Each sphere is a flat card, on which every pixel finds where its ray meets the true surface. #}
{% extends "base.glsl" %}
{% block shared %}
{% include "space.glsl" %}
varying vec3 card;
flat varying vec4 sphere;
flat varying vec3 tint;
{% endblock %}
{% block vertex %}
uniform int first;

void main() {
    int i = first + gl_VertexID / 3;
    sphere = vec4(to_camera(position(i).xyz), radius(i).x);
    tint = color(i).rgb;
    card = on_card(sphere.xyz, sphere.w, AROUND_DISC[gl_VertexID % 3]);
    gl_Position = any(isnan(card)) || sphere.w <= 0.0 ? NOWHERE : projection * vec4(card, 1);
}
{% endblock %}
{% block fragment %}
void main() {
    vec3 eye = toward_eye(card), offset = (card - sphere.xyz) / sphere.w;
    vec3 across = offset - eye * dot(offset, eye);
    float inside = 1.0 - dot(across, across);
    if (inside < 0.0) discard;
    vec3 normal = across + eye * sqrt(inside), point = sphere.xyz + normal * sphere.w;
    gl_FragDepth = depth_of(point);
    result = vec4(lit(tint, point, normal, false), 1);
}
{% endblock %}
