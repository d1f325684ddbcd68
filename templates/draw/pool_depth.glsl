{# How much of the light from above a flat liquid takes on the way to each place. #}
{% extends "base.glsl" %}
{% block fragment %}
uniform sampler2D picture;

void main() {
    float taken = 0.0;
    for (int k = 0; k < 32; k++) {
        // The samples fan out upwards, each turned from the last by the golden angle.
        float far = (k + 0.5) / 32.0, angle = 1.1 * sin(2.39996 * k);
        vec2 place = gl_FragCoord.xy + 0.25 * pixels.y * far * far * vec2(sin(angle), cos(angle));
        taken += min(textureLod(picture, place / pixels, 0.0).a / 2.0, 1.0);
    }
    result = vec4(taken / 32.0);
}
{% endblock %}
