{% extends "base.glsl" %}
{% block shared %}
{% include "space.glsl" %}
varying vec3 point;
varying vec3 outward;
varying vec3 tint;
{% endblock %}
{% block vertex %}
{% include "part.glsl" %}
{% include "shadow.glsl" %}
uniform sampler2D summed_normals;
uniform int first_instance;

void main() {
    int i = chosen(gl_VertexID);
    vec3 world = position(i).xyz;
{% if "normal" in inputs %}
    outward = normal(i).xyz;
{% elif shadow %}
    outward = vec3(0, 1, 0);
{% else %}
    int width = textureSize(summed_normals, 0).x;
    outward = texelFetch(summed_normals, ivec2(i % width, i / width), 0).xyz;
{% endif %}
{% if "transforms" in inputs %}
    mat4 model;
    for (int k = 0; k < 16; k++) model[k % 4][k / 4] = transforms_scalar(first_instance + gl_InstanceID, 0, k);
    world = (model * vec4(world, 1)).xyz;
    outward = transpose(inverse(mat3(model))) * outward;
{% endif %}
    outward = mat3(view) * outward * inversesqrt(max(dot(outward, outward), 1e-30));
    point = to_camera(world);
    tint = color(i).rgb;
    gl_Position = projection * vec4({{ "shadow_of(point)" if shadow else "point" }}, 1);
}
{% endblock %}
{% block fragment %}
uniform bool two_sided;

void main() {
{% if shadow %}
    result = vec4(1);
{% else %}
    vec3 unit_normal = outward * inversesqrt(max(dot(outward, outward), 1e-30));
    if (two_sided && dot(unit_normal, toward_eye(point)) < 0.0) unit_normal = -unit_normal;
    result = vec4(lit(tint, point, unit_normal, two_sided), 1);
{% endif %}
}
{% endblock %}
