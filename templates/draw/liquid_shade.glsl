{# Light comes through the liquid, bent and absorbed, is scattered inside it, and glances off it. #}
{% extends "liquid.glsl" %}
{% block fragment %}
uniform sampler2D behind;
uniform float extent;  // about the side of a cube of all the liquid, so that finer particles look no darker
uniform vec3 tint, bottom, top;

vec3 sky(vec3 way) {
    float up = dot(way, world_up());
    vec3 dome = mix(vec3(0.7, 0.87, 1.0), vec3(0.3, 0.55, 0.95), clamp(up, 0.0, 1.0));
    return mix(tint * 0.4, dome, smoothstep(-0.3, 0.1, up));
}

void main() {
    vec2 place = gl_FragCoord.xy / pixels;
    vec4 here = textureLod(surface, place, 0.0), around = textureGather(surface, place, 3);
    float nearness = max(max(around.x, around.y), max(around.z, around.w));
    vec4 filled = vec4(greaterThan(around, vec4(0)));
    vec2 within = fract(place * textureSize(surface, 0) - 0.5);
    float coverage = mix(mix(filled.w, filled.z, within.x), mix(filled.x, filled.y, within.x), within.y);
    if (coverage < 0.3) discard;

    vec3 point = point_at(place, 1.0 / nearness), eye = toward_eye(point), right = normalize(vec3(eye.z, 0, -eye.x));
    vec2 tilt = here.gb / coverage;
    float facing = sqrt(max(1.0 - dot(tilt, tilt), 0.0));
    vec3 normal = right * tilt.x + cross(eye, right) * tilt.y + eye * facing;
    float depth = here.r / extent;

    vec2 bent = clamp(place - tilt * 0.04 * min(depth, 1.0), 0.0, 0.9999);
    vec4 solid = texelFetch(behind, ivec2(bent * pixels), 0);
    vec3 seen = solid.rgb + (1.0 - solid.a) * mix(bottom, top, bent.y);
    vec3 through = exp(-(1.05 - tint) * (0.8 + 2.0 * depth));
    vec3 glow = mix(sqrt(tint) * (0.65 + 0.75 * tint), tint * 0.8, min(1.3 * depth, 1.0)) * (0.62 + 0.42 * dot(normal, sun()));
    vec3 body = seen * through * 0.9 + glow * (0.88 - 0.6 * through.g);

    float grazing = 1.0 - facing, fresnel = 0.05 + 0.7 * grazing * grazing * sqrt(grazing);
    vec3 mirrored = reflect(-eye, normal);
    // The sun, and a lamp beyond the liquid that makes its top sparkle from any side.
    float glint = highlight(dot(mirrored, sun()), 90.0) + highlight(dot(mirrored, vec3(0.3, 0.82, -0.487)), 110.0);
    vec3 color = mix(body, sky(mirrored), fresnel) + 0.75 * glint;
    gl_FragDepth = depth_of(point);
    result = vec4(color, 1) * smoothstep(0.3, 0.7, coverage);
}
{% endblock %}
