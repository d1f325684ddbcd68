{# Every drawing shader extends this, and is rendered once for each stage. `varying` goes from one to the other. #}
#version 410 core
#define varying {{ "out" if stage == "vertex" else "in" }}
uniform vec2 pixels;  // the size of the target
{% block shared %}{% endblock %}

{% for name, input in inputs.items() %}
{% if input.scalar == "constant" %}
uniform vec4 {{ name }}_value;
vec4 {{ name }}(int i) { return {{ name }}_value; }
{% else %}
{% set prefix = {"f": "u" if input.scalar == "f8" else "", "i": "i", "u": "u", "b": "u"}[input.scalar[0]] %}
uniform {{ prefix }}samplerBuffer {{ name }}_data;
uniform ivec4 {{ name }}_layout;  // the strides of i, j and the components, then the first scalar

{{ prefix }}vec4 {{ name }}_texel(int i, int j, int c) {
    return texelFetch({{ name }}_data, i * {{ name }}_layout.x + j * {{ name }}_layout.y + c * {{ name }}_layout.z + {{ name }}_layout.w);
}

float {{ name }}_scalar(int i, int j, int c) {
    {{ prefix }}vec4 texel = {{ name }}_texel(i, j, c);
    {% if input.scalar == "f8" %}
    return float(packDouble2x32(texel.xy));
    {% elif input.scalar == "u8" %}
    return float(texel.x) + float(texel.y) * 4294967296.0;
    {% else %}
    return float(texel.x);
    {% endif %}
}

vec4 {{ name }}(int i, int j) {
    return vec4({% for c in range(4) %}{{ "%s_scalar(i, j, %d)" % (name, c) if c < input.components else (c == 3) | float }}{{ ", " if c < 3 }}{% endfor %});
}

vec4 {{ name }}(int i) { return {{ name }}(i, 0); }
{% endif %}

{% endfor %}
{% if stage == "vertex" %}
const vec2 QUAD[6] = vec2[](vec2(0, 0), vec2(1, 0), vec2(1, 1), vec2(0, 0), vec2(1, 1), vec2(0, 1));
// One triangle around the unit disc costs half the vertices of a square.
const vec2 AROUND_DISC[3] = vec2[](vec2(-1.7321, -1), vec2(1.7321, -1), vec2(0, 2));
const vec4 NOWHERE = vec4(2, 2, 2, 1);

// The k-th vertex to draw.
int vertex_at(int k) {
{% if "indices" in inputs %}
    return int(indices_texel(k / {{ inputs.indices.components }}, 0, k % {{ inputs.indices.components }}).x);
{% else %}
    return k;
{% endif %}
}

{% block vertex %}
void main() {  // a triangle over the whole target
    gl_Position = vec4(gl_VertexID == 1 ? 3 : -1, gl_VertexID == 2 ? 3 : -1, 0, 1);
}
{% endblock %}
{% else %}
out vec4 result;  // premultiplied by its alpha

{% block fragment %}{% endblock %}
{% endif %}
