{% extends "base.glsl" %}
{% block fragment %}
uniform sampler2D picture;

void main() {
    result = vec4(0);
    for (int corner = 0; corner < 4; corner++) {
        result += textureLod(picture, (gl_FragCoord.xy + vec2(corner & 1, corner >> 1) * 1.6 - 0.8) / pixels, 0.0) / 4.0;
    }
}
{% endblock %}
