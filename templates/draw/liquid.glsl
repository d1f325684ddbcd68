{# What the passes over the liquid's surface share: they cover only the tiles that have liquid. #}
{% extends "base.glsl" %}
{% block shared %}
{% include "space.glsl" %}
uniform sampler2D surface;
uniform float size;  // a particle's radius
{% endblock %}
{% block vertex %}
uniform sampler2D tiles;

void main() {
    ivec2 count = textureSize(tiles, 0), tile = ivec2(gl_VertexID / 6 % count.x, gl_VertexID / 6 / count.x);
    vec2 corner = (tile + QUAD[gl_VertexID % 6]) / count;
    gl_Position = texelFetch(tiles, tile, 0).r > 0.0 ? vec4(corner * 2.0 - 1.0, 0, 1) : NOWHERE;
}
{% endblock %}
