// Spheres, meshes, lines, the floor and the shadows on it.

// Each sphere is a flat card, on which every pixel finds where its ray meets the true surface.
struct Card {
    @builtin(position) at: vec4f,
    @location(0) point: vec3f,
    @location(1) @interpolate(flat) sphere: vec4f,
    @location(2) @interpolate(flat) tint: vec3f,
}

// A point on a card through a sphere's centre, facing the eye; the unit disc covers the sphere exactly.
fn on_card(center: vec3f, size: f32, place: vec2f) -> vec3f {
    if draw.perspective == 0 { return center + vec3f(place * size, 0); }
    let back = toward_eye(center);
    let right = normalize(vec3f(back.z, 0, -back.x));
    let widening = inverseSqrt(max(1 - size * size / dot(center, center), 1e-4));
    return center + (right * place.x + cross(back, right) * place.y) * size * widening;
}

@vertex
fn spheres(@builtin(vertex_index) vertex: u32) -> Card {
    let i = draw.first + i32(vertex / 3);
    let ball = vec4f(to_camera(element(POSITION, i).xyz), element(RADIUS, i).x);
    let point = on_card(ball.xyz, ball.w, around_disc(vertex));
    return Card(select(NOWHERE, projected(point), ball.w > 0), point, ball, element(COLOR, i).rgb);
}

@fragment
fn sphere(card: Card) -> Solid {
    let eye = toward_eye(card.point);
    let offset = (card.point - card.sphere.xyz) / card.sphere.w;
    let across = offset - eye * dot(offset, eye);
    let inside = 1 - dot(across, across);
    if inside < 0 { discard; }
    let normal = across + eye * sqrt(inside);
    let point = card.sphere.xyz + normal * card.sphere.w;
    return Solid(vec4f(lit(card.tint, point, normal, false), 1), depth_of(point));
}

struct Spot {
    @builtin(position) at: vec4f,
    @location(0) place: vec2f,
}

@vertex
fn sphere_shadows(@builtin(vertex_index) vertex: u32) -> Spot {
    let i = draw.first + i32(vertex / 3);
    let place = around_disc(vertex);
    let outwards = turned(vec3f(place.x, 0, place.y)) * element(RADIUS, i).x * 1.3;
    return Spot(projected(shadow_of(to_camera(element(POSITION, i).xyz)) + outwards), place);
}

@fragment
fn soft_spot(spot: Spot) -> @location(0) vec4f {
    return vec4f(draw.opacity * saturate(2 - 2 * dot(spot.place, spot.place)));
}

// Draws each corner of a mesh as a point on its vertex's texel, coloured by its triangle's normal.
@vertex
fn face_normals(@builtin(vertex_index) vertex: u32) -> Tinted {
    let start = i32(vertex / 3 * 3);
    let a = element(POSITION, chosen(start)).xyz;
    let face = cross(element(POSITION, chosen(start + 1)).xyz - a, element(POSITION, chosen(start + 2)).xyz - a);
    let own = chosen(i32(vertex));
    let width = i32(draw.pixels.x);
    return Tinted(at_pixel(vec2f(vec2i(own % width, own / width)) + 0.5), vec4f(safely_normalized(face), 0));
}

struct Facet {
    @builtin(position) at: vec4f,
    @location(0) point: vec3f,
    @location(1) outward: vec3f,
    @location(2) tint: vec3f,
}

fn mesh_corner(i: i32, instance: u32) -> Facet {
    var world = element(POSITION, i).xyz;
    var outward = element(SECOND, i).xyz;
    if !has(SECOND) {
        let width = i32(textureDimensions(picture).x);
        outward = textureLoad(picture, vec2i(i % width, i / width), 0).xyz;
    }
    if has(THIRD) {
        var model = mat4x4f();
        for (var k = 0; k < 16; k++) { model[k % 4][k / 4] = thirds[(draw.first_instance + i32(instance)) * 16 + k]; }
        world = (model * vec4f(world, 1)).xyz;
        let x = model[0].xyz;
        let y = model[1].xyz;
        let z = model[2].xyz;
        // The inverse's transpose, but for its size.
        outward = mat3x3f(cross(y, z), cross(z, x), cross(x, y)) * outward * sign(dot(x, cross(y, z)));
    }
    let point = to_camera(world);
    return Facet(projected(point), point, turned(safely_normalized(outward)), element(COLOR, i).rgb);
}

// WebGPU has no wireframe mode, so that is a list of lines, three for each triangle.
@vertex
fn mesh(@builtin(vertex_index) vertex: u32, @builtin(instance_index) instance: u32) -> Facet {
    let corner = select(vertex, vertex / 6 * 3 + (vertex % 6 + 1) / 2 % 3, draw.wireframe != 0);
    return mesh_corner(chosen(i32(corner)), instance);
}

@fragment
fn shaded(facet: Facet) -> @location(0) vec4f {
    var normal = safely_normalized(facet.outward);
    if draw.two_sided != 0 && dot(normal, toward_eye(facet.point)) < 0 { normal = -normal; }
    return vec4f(lit(facet.tint, facet.point, normal, draw.two_sided != 0), 1);
}

@vertex
fn mesh_shadow(@builtin(vertex_index) vertex: u32, @builtin(instance_index) instance: u32) -> Tinted {
    return Tinted(projected(shadow_of(mesh_corner(chosen(i32(vertex)), instance).point)), vec4f(1));
}

@vertex
fn scene_lines(@builtin(vertex_index) vertex: u32) -> Capsule {
    let ends = vec2i(chosen(i32(vertex / 6 * 2)), chosen(i32(vertex / 6 * 2 + 1)));
    let corner = quad(vertex);
    var a = draw.projection * vec4f(to_camera(element(POSITION, ends.x).xyz), 1);
    var b = draw.projection * vec4f(to_camera(element(POSITION, ends.y).xyz), 1);

    // Widening happens on the screen, so the part behind the near plane has to go first.
    let ahead = vec2f(a.z + a.w, b.z + b.w);
    if ahead.x < 0 { a = mix(a, b, ahead.x / (ahead.x - ahead.y)); }
    else if ahead.y < 0 { b = mix(a, b, ahead.x / (ahead.x - ahead.y)); }

    let tint = premultiplied(element(COLOR, select(ends.y, ends.x, corner.x == 0)));
    let half = draw.pixels / 2;
    var line = capsule_corner(a.xy / a.w * half, b.xy / b.w * half, corner, draw.width / 2 + 0.5, tint);
    // A line that lies on a surface should show, so it comes forward a little.
    let z = select(b.z / b.w, a.z / a.w, corner.x == 0);
    let depth = max(z - select(2e-6, (1 - z) * 0.004, draw.perspective != 0), -1);
    line.at = select(NOWHERE, clip(vec4f(line.at.xy / half, depth, 1)), any(ahead >= vec2f(0)));
    return line;
}

struct Ground {
    @builtin(position) at: vec4f,
    @location(0) point: vec3f,
    @location(1) cell: vec2f,
    @location(2) outwards: vec2f,
}

// A disc of ground around the camera, wide enough to have faded before it ends.
@vertex
fn ground(@builtin(vertex_index) vertex: u32) -> Ground {
    let eye = -(vec4f(draw.view[3].xyz, 0) * draw.view).xyz;
    let outwards = around_disc(vertex);
    let place = eye.xz + outwards * max(50 * draw.spacing, 6 * abs(eye.y - draw.height));
    let point = to_camera(vec3f(place.x, draw.height, place.y));
    return Ground(projected(point), point, place / draw.spacing, outwards);
}

@fragment
fn ruled(here: Ground) -> @location(0) vec4f {
    let pixel = fwidth(here.cell);
    let rule = max(1 - abs(fract(here.cell + 0.5) - 0.5) / pixel, vec2f(0));
    let line = max(rule.x, rule.y) * max(1 - 3 * max(pixel.x, pixel.y), 0);
    let fade = max(1 - dot(here.outwards, here.outwards), 0);
    let light = 1 - 0.45 * sampled(here.at.xy).r;
    return vec4f(lit(draw.tint * light * (1 + 0.2 * line), here.point, world_up(), false), 1) * fade * fade;
}
