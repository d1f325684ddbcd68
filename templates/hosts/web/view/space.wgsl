// The camera and the lights. Everything is in the camera's coordinates: it looks along -z.

fn to_camera(world: vec3f) -> vec3f { return (draw.view * vec4f(world, 1)).xyz; }
fn turned(way: vec3f) -> vec3f { return (draw.view * vec4f(way, 0)).xyz; }
fn projected(point: vec3f) -> vec4f { return clip(draw.projection * vec4f(point, 1)); }
fn world_up() -> vec3f { return draw.view[1].xyz; }
fn sun() -> vec3f { return turned(vec3f(-0.52, 0.78, 0.35)); }
fn safely_normalized(way: vec3f) -> vec3f { return way * inverseSqrt(max(dot(way, way), 1e-30)); }

fn toward_eye(point: vec3f) -> vec3f {
    if draw.perspective == 0 { return vec3f(0, 0, 1); }
    return -normalize(point);
}

// The point that far in front of the camera, at a place on the target from (0, 0) to (1, 1).
fn point_at(place: vec2f, range: f32) -> vec3f {
    let sideways = (place * 2 - 1 - draw.projection[3].xy) / vec2f(draw.projection[0].x, draw.projection[1].y);
    return vec3f(sideways * select(1.0, range, draw.perspective != 0), -range);
}

fn depth_of(point: vec3f) -> f32 {
    let z = draw.projection[2].z * point.z + draw.projection[3].z;
    return z / select(1.0, -point.z, draw.perspective != 0) * 0.5 + 0.5;
}

fn range_of(depth: f32) -> f32 {
    let z = depth * 2 - 1;
    if draw.perspective == 0 { return (draw.projection[3].z - z) / draw.projection[2].z; }
    return draw.projection[3].z / (z + draw.projection[2].z);
}

// Close to pow(cosine, sharpness), and much cheaper on a software driver.
fn highlight(cosine: f32, sharpness: f32) -> f32 {
    let glint = max(1 - (1 - cosine) * sharpness / 4, 0);
    return glint * glint * glint * glint;
}

fn light_from(way: vec3f, color: vec3f, albedo: vec3f, normal: vec3f, eye: vec3f, both_sides: bool) -> vec3f {
    let facing = select(max(dot(normal, way), 0), abs(dot(normal, way)), both_sides);
    return color * facing * (albedo + 0.14 * highlight(dot(normal, normalize(way + eye)), 60));
}

fn lit(albedo: vec3f, point: vec3f, normal: vec3f, both_sides: bool) -> vec3f {
    let eye = toward_eye(point);
    if draw.daylight != 0 {
        let sky = mix(vec3f(0.2, 0.19, 0.2), vec3f(0.42, 0.46, 0.52), dot(normal, world_up()) * 0.5 + 0.5);
        let scattered = albedo * (sky + 0.16 * max(dot(normal, eye), 0));
        return scattered + light_from(sun(), vec3f(0.62, 0.58, 0.52), albedo, normal, eye, false);
    }
    var total = albedo * draw.ambient;
    for (var i = 0; i < draw.lights; i++) {
        let way = normalize(draw.light_positions[i].xyz - point);
        total += light_from(way, draw.light_colors[i].rgb, albedo, normal, eye, both_sides);
    }
    return total;
}

// Where a point's shadow falls on the floor, in the sun or in the first light.
fn shadow_of(point: vec3f) -> vec3f {
    var way = sun();
    if draw.lights > 0 { way = normalize(draw.light_positions[0].xyz - point); }
    let above = max(dot(point - draw.view[3].xyz, world_up()) - draw.height, 0);
    return point - way * above / max(dot(way, world_up()), 0.2);
}

struct Solid {
    @location(0) color: vec4f,
    @builtin(frag_depth) depth: f32,
}
