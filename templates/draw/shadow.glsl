uniform float height;  // of the floor

// Where a point's shadow falls on the floor, in the sun or in the first light.
vec3 shadow_of(vec3 point) {
    vec3 way = {{ "normalize(light_positions[0] - point)" if lights else "sun()" }};
    float above = max(dot(point - view[3].xyz, world_up()) - height, 0.0);
    return point - way * above / max(dot(way, world_up()), 0.2);
}

