{# Lays a layer over the background. #}
{% extends "base.glsl" %}
{% block fragment %}
uniform sampler2D layer;
uniform vec3 bottom, top;

void main() {
    vec4 drawn = texelFetch(layer, ivec2(gl_FragCoord.xy), 0);
    result = vec4(drawn.rgb + (1.0 - drawn.a) * mix(bottom, top, gl_FragCoord.y / pixels.y), 1);
}
{% endblock %}
