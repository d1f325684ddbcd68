{# A soft line with round ends, for the canvas and the scene. #}
varying vec2 offset;  // pixels along the line from its start, and across it
flat varying float span;
flat varying float reach;
varying vec4 tint;

{% if stage == "vertex" %}
// A corner of the rectangle around the line from a to b. Set `reach` first.
vec2 capsule_corner(vec2 a, vec2 b, vec2 corner) {
    span = distance(a, b);
    vec2 along = span > 1e-4 ? (b - a) / span : vec2(1, 0);
    offset = vec2(corner.x * span, 0) + (corner * 2.0 - 1.0) * reach;
    return a + along * offset.x + vec2(-along.y, along.x) * offset.y;
}
{% else %}
vec4 capsule_color() {
    return tint * clamp(reach - length(offset - vec2(clamp(offset.x, 0.0, span), 0)), 0.0, 1.0);
}
{% endif %}
