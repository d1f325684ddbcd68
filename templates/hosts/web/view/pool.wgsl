// A flat liquid. `picture` holds the sum of the particles' weights in alpha, and of their weighted colours in the rest.

@vertex
fn pool_drops(@builtin(vertex_index) vertex: u32) -> Disc {
    let i = i32(vertex / 3);
    let offset = around_disc(vertex);
    let place = element(POSITION, i).xy + offset * draw.reach;
    return Disc(clip(vec4f(place * 2 - 1, 0, 1)), offset, 1, vec4f(saturate(element(COLOR, i).rgb), 1));
}

@fragment
fn pool_splat(drop: Disc) -> @location(0) vec4f {
    let inside = max(1 - dot(drop.offset, drop.offset), 0);
    return drop.tint * inside * inside * inside;
}

// How much of the light from above the liquid takes on the way to each place.
@fragment
fn pool_depth(@builtin(position) at: vec4f) -> @location(0) vec4f {
    var taken = 0.0;
    for (var k = 0; k < 32; k++) {
        // The samples fan out upwards, each turned from the last by the golden angle.
        let far = (f32(k) + 0.5) / 32;
        let angle = 1.1 * sin(2.39996 * f32(k));
        taken += min(sampled(at.xy + 0.25 * draw.pixels.y * far * far * vec2f(sin(angle), cos(angle))).a / 2, 1);
    }
    return vec4f(taken / 32);
}

// `surface` cannot be sampled, so its texels are mixed here.
fn depth_in_pool(place: vec2f) -> f32 {
    let size = vec2f(textureDimensions(surface));
    let texel = clamp(place * size - 0.5, vec2f(0), size - 1);
    let low = vec2i(texel);
    let high = vec2i(ceil(texel));
    let below = vec2f(textureLoad(surface, low, 0).r, textureLoad(surface, vec2i(high.x, low.y), 0).r);
    let above = vec2f(textureLoad(surface, vec2i(low.x, high.y), 0).r, textureLoad(surface, high, 0).r);
    let sides = mix(below, above, fract(texel.y));
    return mix(sides.x, sides.y, fract(texel.x));
}

// The liquid is wherever the weights add up to enough. It is lighter near the top, and its rim gleams.
@fragment
fn pool_shade(@builtin(position) at: vec4f) -> @location(0) vec4f {
    let here = sampled(at.xy);
    if here.a < 0.1 { return vec4f(0); }
    let aside = 0.25 * draw.reach * draw.pixels;
    let outward = vec2f(sampled(at.xy - vec2f(aside.x, 0)).a - sampled(at.xy + vec2f(aside.x, 0)).a,
                        sampled(at.xy - vec2f(0, aside.y)).a - sampled(at.xy + vec2f(0, aside.y)).a);
    let slope = length(outward) + 1e-3;
    let coverage = saturate(0.5 + (here.a - 0.65) * 2 * aside.y / slope);
    let deep = smoothstep(0.1, 1.0, depth_in_pool(at.xy / draw.pixels));
    let rim = 1 - smoothstep(0.65, 1.7, here.a);
    let tint = here.rgb / here.a;
    let body = mix(mix(tint, sqrt(tint), 0.6), tint * (0.6 + 0.4 * tint), deep);
    let gleam = rim * (0.4 + 0.4 * dot(outward / slope, vec2f(-0.4, 0.9)));
    return vec4f(mix(body, vec3f(1), gleam), 1) * coverage * 0.95;
}
