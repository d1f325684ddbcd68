// A liquid's surface. `surface` holds its thickness in red, its normal in green and blue, and 1 / range in alpha.
// WebGPU cannot blend 32-bit floats, so the nearest particle is found by a depth test.

struct Drop {
    @builtin(position) at: vec4f,
    @location(0) place: vec2f,
    @location(1) @interpolate(flat) range: f32,
}

@vertex
fn drops(@builtin(vertex_index) vertex: u32) -> Drop {
    let center = to_camera(element(POSITION, i32(vertex / 3)).xyz);
    let place = around_disc(vertex);
    return Drop(projected(center + vec3f(place * draw.size, 0)), place, -center.z);
}

// How far inside the drop a pixel is, or 0 where a solid hides it; and the range of the drop's front.
fn drop_at(drop: Drop) -> vec2f {
    let inside = max(1 - dot(drop.place, drop.place), 0);
    let front = max(drop.range - draw.size * sqrt(inside), 1e-4);
    let solid = textureLoad(depths, vec2i(drop.at.xy / draw.pixels * vec2f(textureDimensions(depths))), 0);
    return vec2f(select(0.0, inside, front < range_of(solid)), front);
}

// In particle radii, which suits 16-bit floats at any scale.
@fragment
fn thickness(drop: Drop) -> @location(0) vec4f { return vec4f(drop_at(drop).x); }

@fragment
fn nearest(drop: Drop) -> Solid {
    let found = drop_at(drop);
    if found.x <= 0 { discard; }
    return Solid(vec4f(0, 0, 0, 1 / found.y), found.y / (found.y + 1000 * draw.size));
}

fn surface_at(pixel: vec2f) -> vec4f { return textureLoad(surface, vec2i(clamp(pixel, vec2f(0), draw.pixels - 1)), 0); }

@fragment
fn join_thickness(@builtin(position) at: vec4f) -> @location(0) vec4f {
    return vec4f(textureLoad(picture, vec2i(at.xy), 0).r * draw.size, 0, 0, surface_at(at.xy).a);
}

const TAPS = 4.0;

// Blurs the surface along one axis. Neighbours count in pairs, so that a slope stays put and a drop stays apart.
@fragment
fn smooth_surface(@builtin(position) at: vec4f) -> @location(0) vec4f {
    let here = surface_at(at.xy).ra;
    if here.y <= 0 { return vec4f(0); }
    let radius = draw.size * abs(draw.projection[1].y) * draw.pixels.y / 2 * select(1.0, here.y, draw.perspective != 0);
    let stride = max(draw.direction * radius / TAPS, sign(draw.direction));
    let tolerance = 4 * draw.size * here.y * here.y;
    var total = here;
    var weights = vec2f(1);
    for (var tap = 1.0; tap <= TAPS; tap += 1) {
        let before = surface_at(at.xy - stride * tap).ra;
        let after = surface_at(at.xy + stride * tap).ra;
        // What is much nearer is another body; what is much farther, or absent, rounds this one off.
        let belongs = max(before.y, after.y) < here.y + tolerance * (1 + 0.5 * tap);
        let weight = (1 - 0.85 * tap / TAPS) * vec2f(1, f32(belongs));
        total += weight * vec2f(before.x + after.x, max(before.y, here.y - tolerance) + max(after.y, here.y - tolerance));
        weights += 2 * weight;
    }
    return vec4f(total.x / weights.x, 0, 0, total.y / weights.y);
}

fn surface_point(pixel: vec2f) -> vec3f { return point_at(pixel / draw.pixels, 1 / max(surface_at(pixel).a, 1e-6)); }

// At the edge of a body, only the side that belongs to it counts.
fn tangent(pixel: vec2f, here: vec3f, axis: vec2f) -> vec3f {
    let ahead = surface_point(pixel + axis) - here;
    let back = here - surface_point(pixel - axis);
    if max(abs(ahead.z), abs(back.z)) < draw.size { return ahead + back; }
    let gentler = select(back, ahead, abs(ahead.z) < abs(back.z));
    return select(vec3f(axis, 0), gentler, abs(gentler.z) < 4 * draw.size);
}

@fragment
fn surface_normals(@builtin(position) at: vec4f) -> @location(0) vec4f {
    let here = surface_at(at.xy);
    if here.a <= 0 { return vec4f(0); }
    let middle = surface_point(at.xy);
    let normal = normalize(cross(tangent(at.xy, middle, vec2f(1, 0)), tangent(at.xy, middle, vec2f(0, 1))));
    // Measured from the line of sight, its third component is never negative, and so can be left out.
    let eye = toward_eye(middle);
    let right = normalize(vec3f(eye.z, 0, -eye.x));
    return vec4f(here.r, dot(normal, right), dot(normal, cross(eye, right)), here.a);
}

fn sky(way: vec3f) -> vec3f {
    let up = dot(way, world_up());
    let dome = mix(vec3f(0.7, 0.87, 1), vec3f(0.3, 0.55, 0.95), saturate(up));
    return mix(draw.tint * 0.4, dome, smoothstep(-0.3, 0.1, up));
}

// Light comes through the liquid, bent and absorbed, is scattered inside it, and glances off it.
@fragment
fn liquid(@builtin(position) at: vec4f) -> Solid {
    let place = at.xy / draw.pixels;
    let texels = vec2f(textureDimensions(surface));
    let between = place * texels - 0.5;
    var here = vec4f(0);
    var coverage = 0.0;
    var nearness = 0.0;
    for (var k = 0; k < 4; k++) {
        let corner = floor(between) + vec2f(vec2i(k % 2, k / 2));
        let share = 1 - abs(corner - between);
        let texel = textureLoad(surface, vec2i(clamp(corner, vec2f(0), texels - 1)), 0);
        here += share.x * share.y * texel;
        coverage += share.x * share.y * f32(texel.a > 0);
        nearness = max(nearness, texel.a);
    }
    if coverage < 0.3 { discard; }

    let point = point_at(place, 1 / nearness);
    let eye = toward_eye(point);
    let right = normalize(vec3f(eye.z, 0, -eye.x));
    let tilt = here.gb / coverage;
    let facing = sqrt(max(1 - dot(tilt, tilt), 0));
    let normal = right * tilt.x + cross(eye, right) * tilt.y + eye * facing;
    let depth = here.r / draw.extent;

    let bent = clamp(place - tilt * 0.04 * min(depth, 1), vec2f(0), vec2f(0.9999));
    let solid = textureLoad(picture, vec2i(bent * draw.pixels), 0);
    let seen = solid.rgb + (1 - solid.a) * mix(draw.bottom, draw.top, bent.y);
    let tint = draw.tint;
    let through = exp(-(1.05 - tint) * (0.8 + 2 * depth));
    let glow = mix(sqrt(tint) * (0.65 + 0.75 * tint), tint * 0.8, min(1.3 * depth, 1)) * (0.62 + 0.42 * dot(normal, sun()));
    let body = seen * through * 0.9 + glow * (0.88 - 0.6 * through.g);

    let grazing = max(1 - facing, 0);
    let fresnel = 0.05 + 0.7 * grazing * grazing * sqrt(grazing);
    let mirrored = reflect(-eye, normal);
    // The sun, and a lamp beyond the liquid that makes its top sparkle from any side.
    let glint = highlight(dot(mirrored, sun()), 90) + highlight(dot(mirrored, vec3f(0.3, 0.82, -0.487)), 110);
    let color = mix(body, sky(mirrored), fresnel) + 0.75 * glint;
    return Solid(vec4f(color, 1) * smoothstep(0.3, 0.7, coverage), depth_of(point));
}
