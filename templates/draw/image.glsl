{% extends "base.glsl" %}
{% block fragment %}
uniform float white;

void main() {
    vec4 level = image(int(gl_FragCoord.x), int(gl_FragCoord.y));
    vec4 pixel = mix(level / white, vec4(1.0), equal(level, vec4(white)));  // a GPU's 255 / 255 can fall short of 1
    result.rgb = pixel.{{ "rrr" if inputs.image.components == 1 else "rgb" }};
    result.a = {{ "pixel.a" if keep_alpha and inputs.image.components == 4 else "1.0" }};
}
{% endblock %}
