{# Lays a layer over the background. #}
{% extends "base.glsl" %}
{% block fragment %}
uniform sampler2D layer;
uniform vec3 bottom, top;

void main() {
    vec4 drawn = texelFetch(layer, ivec2(gl_FragCoord.xy), 0);
    vec3 color = drawn.rgb + (1.0 - drawn.a) * mix(bottom, top, gl_FragCoord.y / pixels.y);
    result = vec4(floor(255.0 * color + 0.5) / 255.0, 1);  // OpenGL may round to either neighbouring byte
}
{% endblock %}
