{# What the canvas's shapes share. #}
{% extends "base.glsl" %}
{% block vertex %}
uniform float unit, inset;

vec4 color_at(int i) {
{% if "palette_indices" in inputs %}
    i = int(palette_indices(i).x);
{% endif %}
{% if packed %}
    int rgb = {{ "int(color_texel(i, 0, 0).x)" if inputs.color.scalar[0] in "iu" else "int(color(i).x)" }};
    return vec4(vec3(ivec3(rgb >> 16, rgb >> 8, rgb) & 255) / 255.0, 1);
{% else %}
    vec4 straight = clamp(color(i), 0.0, 1.0);
    return vec4(straight.rgb * straight.a, straight.a);
{% endif %}
}

{% if "radius" in inputs %}
// How many pixels out from its middle a shape has faded to nothing.
float reach_at(int i) {
    float size = radius(i).x * unit;
    return size > 0.0 ? max(size - inset + 0.5, size) : 0.0;
}
{% endif %}

void place(vec2 pixel) {
    gl_Position = any(isnan(pixel)) || any(isinf(pixel)) ? NOWHERE : vec4(pixel / pixels * 2.0 - 1.0, 0, 1);
}

{% block shape %}{% endblock %}
{% endblock %}
