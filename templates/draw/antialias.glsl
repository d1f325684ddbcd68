{# Softens stair-steps by blurring along each edge, never across it. #}
{% extends "base.glsl" %}
{% block fragment %}
uniform sampler2D picture;

vec4 at(vec2 offset) { return textureLod(picture, (gl_FragCoord.xy + offset) / pixels, 0.0); }

float brightness(int x, int y) {
    ivec2 place = clamp(ivec2(gl_FragCoord.xy) + ivec2(x, y), ivec2(0), ivec2(pixels) - 1);
    return dot(texelFetch(picture, place, 0), vec4(0.3, 0.5, 0.2, 1.0));
}

void main() {
    float a = brightness(-1, -1), b = brightness(1, -1), c = brightness(-1, 1), d = brightness(1, 1);
    vec2 along = vec2(a + b - c - d, b + d - a - c);
    along *= 0.6 / max(max(abs(along.x), abs(along.y)), 0.1);
    result = (at(along) + at(-along)) / 2.0;
}
{% endblock %}
