{% extends "base.glsl" %}
{% block shared %}
uniform sampler2D glyphs;
varying vec2 texel;
{% endblock %}
{% block vertex %}
uniform vec2 corner;

void main() {
    texel = QUAD[gl_VertexID] * textureSize(glyphs, 0);
    gl_Position = vec4((round(corner * pixels) + vec2(texel.x, -texel.y)) / pixels * 2.0 - 1.0, 0, 1);
}
{% endblock %}
{% block fragment %}
uniform vec3 color;

void main() { result = vec4(color, 1) * texelFetch(glyphs, ivec2(texel), 0).r; }
{% endblock %}
