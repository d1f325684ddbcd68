{# A disc of ground around the camera, wide enough to have faded before it ends. #}
{% extends "base.glsl" %}
{% block shared %}
{% include "space.glsl" %}
uniform float height, spacing;
varying vec3 point;
varying vec2 cell;
varying vec2 outwards;
{% endblock %}
{% block vertex %}
void main() {
    vec3 eye = -view[3].xyz * mat3(view);
    float extent = max(50.0 * spacing, 6.0 * abs(eye.y - height));
    outwards = AROUND_DISC[gl_VertexID];
    vec2 ground = eye.xz + outwards * extent;
    cell = ground / spacing;
    point = to_camera(vec3(ground.x, height, ground.y));
    gl_Position = projection * vec4(point, 1);
}
{% endblock %}
{% block fragment %}
uniform vec3 tint;
uniform sampler2D shadows;

void main() {
    vec2 blur = fwidth(cell), rule = max(1.0 - abs(fract(cell + 0.5) - 0.5) / blur, 0.0);
    float ruled = max(rule.x, rule.y) * max(1.0 - 3.0 * max(blur.x, blur.y), 0.0);
    float fade = max(1.0 - dot(outwards, outwards), 0.0);
    float light = 1.0 - 0.45 * textureLod(shadows, gl_FragCoord.xy / pixels, 0.0).r;
    result = vec4(lit(tint * light * (1.0 + 0.2 * ruled), point, world_up(), false), 1) * fade * fade;
}
{% endblock %}
