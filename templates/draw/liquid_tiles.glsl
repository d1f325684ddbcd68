{# Marks each tile of the surface that has liquid in it or on its border. #}
{% extends "base.glsl" %}
{% block fragment %}
uniform sampler2D surface;

void main() {
    vec2 texels = textureSize(surface, 0);
    ivec2 from = max(ivec2(floor(gl_FragCoord.xy) / pixels * texels) - 1, 0);
    ivec2 to = min(ivec2(ceil(gl_FragCoord.xy) / pixels * texels) + 1, ivec2(texels) - 1);
    float nearest = 0.0;
    for (int y = from.y; y <= to.y; y++) {
        for (int x = from.x; x <= to.x; x++) nearest = max(nearest, texelFetch(surface, ivec2(x, y), 0).a);
    }
    result = vec4(nearest > 0.0);
}
{% endblock %}
