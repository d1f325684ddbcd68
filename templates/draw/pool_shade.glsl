{# A flat liquid is wherever the particles' weights add up to enough. It is lighter near the top, and its rim gleams. #}
{% extends "base.glsl" %}
{% block fragment %}
uniform sampler2D picture, depths;
uniform vec2 reach;

float weight_at(vec2 place) { return textureLod(picture, place, 0.0).a; }

void main() {
    vec2 place = gl_FragCoord.xy / pixels, aside = 0.25 * reach;
    vec4 here = textureLod(picture, place, 0.0);
    if (here.a < 0.1) discard;
    vec2 outward = vec2(weight_at(place - vec2(aside.x, 0)) - weight_at(place + vec2(aside.x, 0)),
                        weight_at(place - vec2(0, aside.y)) - weight_at(place + vec2(0, aside.y)));
    float slope = length(outward) + 1e-3;
    float coverage = clamp(0.5 + (here.a - 0.65) * 2.0 * aside.y * pixels.y / slope, 0.0, 1.0);
    float deep = smoothstep(0.1, 1.0, textureLod(depths, place, 0.0).r), rim = 1.0 - smoothstep(0.65, 1.7, here.a);
    vec3 tint = here.rgb / here.a, body = mix(mix(tint, sqrt(tint), 0.6), tint * (0.6 + 0.4 * tint), deep);
    float gleam = rim * (0.4 + 0.4 * dot(outward / slope, vec2(-0.4, 0.9)));
    result = vec4(mix(body, vec3(1), gleam), 1) * coverage * 0.95;
}
{% endblock %}
