{% extends "base.glsl" %}
{% block shared %}
varying vec2 atlas_place;
varying vec4 color;
{% endblock %}
{% block vertex %}
uniform vec2 points;
in vec2 position, place;
in vec4 tint;

void main() {
    atlas_place = place;
    color = tint;
    gl_Position = vec4((position / points * 2.0 - 1.0) * vec2(1, -1), 0, 1);
}
{% endblock %}
{% block fragment %}
uniform sampler2D atlas;

void main() {
    vec4 straight = color * texture(atlas, atlas_place);
    result = vec4(straight.rgb * straight.a, straight.a);
}
{% endblock %}
