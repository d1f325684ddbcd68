{% extends "base.glsl" %}
{% block fragment %}
uniform float white;

void main() {
    vec4 pixel = image(int(gl_FragCoord.x), int(gl_FragCoord.y)) / white;
    result.rgb = pixel.{{ "rrr" if inputs.image.components == 1 else "rgb" }};
    result.a = {{ "pixel.a" if keep_alpha and inputs.image.components == 4 else "1.0" }};
}
{% endblock %}
