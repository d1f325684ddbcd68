{# The camera and the lights. Everything is in the camera's coordinates: it looks along -z. #}
uniform mat4 view, projection;

vec3 to_camera(vec3 world) { return (view * vec4(world, 1)).xyz; }
vec3 toward_eye(vec3 point) { return {{ "-normalize(point)" if perspective else "vec3(0, 0, 1)" }}; }

// The point that far in front of the camera, at a place on the target from (0, 0) to (1, 1).
vec3 point_at(vec2 place, float range) {
    vec2 sideways = (place * 2.0 - 1.0 - projection[3].xy) / vec2(projection[0].x, projection[1].y);
    return vec3(sideways{{ " * range" if perspective }}, -range);
}

float depth_of(vec3 point) {
    return (projection[2].z * point.z + projection[3].z){{ " / -point.z" if perspective }} * 0.5 + 0.5;
}

float range_of(float depth) {
    float z = depth * 2.0 - 1.0;
    return {{ "projection[3].z / (z + projection[2].z)" if perspective else "(projection[3].z - z) / projection[2].z" }};
}

// A point on a card through a sphere's centre, facing the eye; the unit disc covers the sphere exactly.
vec3 on_card(vec3 center, float size, vec2 place) {
{% if perspective %}
    vec3 back = toward_eye(center), right = normalize(vec3(back.z, 0, -back.x));
    float widening = inversesqrt(max(1.0 - size * size / dot(center, center), 1e-4));
    return center + (right * place.x + cross(back, right) * place.y) * size * widening;
{% else %}
    return center + vec3(place * size, 0);
{% endif %}
}

vec3 world_up() { return view[1].xyz; }
vec3 sun() { return mat3(view) * vec3(-0.52, 0.78, 0.35); }

// Close to pow(cosine, sharpness), and much cheaper on a software driver.
float highlight(float cosine, float sharpness) {
    float glint = max(1.0 - (1.0 - cosine) * sharpness / 4.0, 0.0);
    return glint * glint * glint * glint;
}

vec3 light_from(vec3 way, vec3 color, vec3 albedo, vec3 normal, vec3 eye, bool both_sides) {
    float facing = both_sides ? abs(dot(normal, way)) : max(dot(normal, way), 0.0);
    return color * facing * (albedo + 0.14 * highlight(dot(normal, normalize(way + eye)), 60.0));
}

uniform vec3 ambient;
{% if lights %}
uniform vec3 light_positions[{{ lights }}], light_colors[{{ lights }}];
{% endif %}

vec3 lit(vec3 albedo, vec3 point, vec3 normal, bool both_sides) {
    vec3 eye = toward_eye(point);
{% if daylight %}
    vec3 sky = mix(vec3(0.2, 0.19, 0.2), vec3(0.42, 0.46, 0.52), dot(normal, world_up()) * 0.5 + 0.5);
    vec3 total = albedo * (sky + 0.16 * max(dot(normal, eye), 0.0));
    total += light_from(sun(), vec3(0.62, 0.58, 0.52), albedo, normal, eye, false);
{% else %}
    vec3 total = albedo * ambient;
    {% for i in range(lights) %}
    total += light_from(normalize(light_positions[{{ i }}] - point), light_colors[{{ i }}], albedo, normal, eye, both_sides);
    {% endfor %}
{% endif %}
    return total;
}

