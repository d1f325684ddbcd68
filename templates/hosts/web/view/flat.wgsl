// Images, flat shapes and text, and the passes over a whole picture.

fn color_at(vertex: i32) -> vec4f {
    var i = vertex;
    if draw.has_palette != 0 { i = i32(element(INDICES, i).x); }
    let color = element(COLOR, i);
    if draw.is_packed == 0 { return premultiplied(color); }
    return vec4f(vec3f((vec3i(i32(color.x)) >> vec3u(16, 8, 0)) & vec3i(255)) / 255, 1);
}

// How many pixels out from its middle a shape has faded to nothing.
fn reach_at(i: i32) -> f32 {
    let size = element(RADIUS, i).x * draw.unit;
    return select(0.0, max(size - draw.inset + 0.5, size), size > 0);
}

fn at_pixel(pixel: vec2f) -> vec4f { return clip(vec4f(pixel / draw.pixels * 2 - 1, 0, 1)); }

struct Disc {
    @builtin(position) at: vec4f,
    @location(0) offset: vec2f,
    @location(1) @interpolate(flat) reach: f32,
    @location(2) @interpolate(flat) tint: vec4f,
}

@vertex
fn circles(@builtin(vertex_index) vertex: u32) -> Disc {
    let i = i32(vertex / 3);
    let reach = reach_at(i);
    let offset = around_disc(vertex) * reach;
    return Disc(at_pixel(element(POSITION, i).xy * draw.pixels + offset), offset, reach, color_at(i));
}

@fragment
fn disc(shape: Disc) -> @location(0) vec4f {
    if draw.additive == 0 { return shape.tint * saturate(shape.reach - length(shape.offset)); }
    let glow = max(1 - dot(shape.offset, shape.offset) / (shape.reach * shape.reach), 0);
    return vec4f(shape.tint.rgb * glow * glow, 0);
}

@vertex
fn lines(@builtin(vertex_index) vertex: u32) -> Capsule {
    let line = i32(vertex / 6);
    let corner = quad(vertex);
    var ends = vec2i(line);
    var b = element(SECOND, line).xy;
    if !has(SECOND) {
        ends = vec2i(chosen(2 * line), chosen(2 * line + 1));
        b = element(POSITION, ends.y).xy;
    }
    let a = element(POSITION, ends.x).xy;
    let tint = color_at(select(ends.y, ends.x, corner.x == 0));
    var shape = capsule_corner(a * draw.pixels, b * draw.pixels, corner, reach_at(line), tint);
    shape.at = at_pixel(shape.at.xy);
    return shape;
}

struct Tinted {
    @builtin(position) at: vec4f,
    @location(0) tint: vec4f,
}

@vertex
fn triangles(@builtin(vertex_index) vertex: u32) -> Tinted {
    var i = chosen(i32(vertex));
    var input = POSITION;
    if has(SECOND) {
        i = i32(vertex / 3);
        if vertex % 3 > 0 { input = select(THIRD, SECOND, vertex % 3 == 1); }
    }
    return Tinted(at_pixel(element(input, i).xy * draw.pixels), color_at(i));
}

@fragment
fn tinted(shape: Tinted) -> @location(0) vec4f { return shape.tint; }

@fragment
fn image(@builtin(position) at: vec4f) -> @location(0) vec4f {
    let components = i32(draw.layouts[COLOR].x);
    let start = (i32(at.x) * i32(draw.pixels.y) + i32(at.y)) * components;
    var color = vec3f(colors[start]);
    if components > 1 { color = vec3f(color.r, colors[start + 1], 0); }
    if components > 2 { color.b = colors[start + 2]; }
    return vec4f(color, 1);
}

@fragment
fn blocks(@builtin(position) at: vec4f) -> @location(0) vec4f {
    return textureLoad(picture, vec2u(at.xy) * textureDimensions(picture) / vec2u(draw.pixels), 0);
}

struct Lettering {
    @builtin(position) at: vec4f,
    @location(0) texel: vec2f,
}

@vertex
fn text(@builtin(vertex_index) vertex: u32) -> Lettering {
    let texel = quad(vertex) * vec2f(textureDimensions(picture));
    return Lettering(at_pixel(round(draw.corner * draw.pixels) + vec2f(texel.x, -texel.y)), texel);
}

@fragment
fn glyphs(letters: Lettering) -> @location(0) vec4f {
    return vec4f(draw.tint, 1) * textureLoad(picture, vec2i(letters.texel), 0).a;
}

@fragment
fn stretch(@builtin(position) at: vec4f) -> @location(0) vec4f { return sampled(at.xy); }

@fragment
fn blur(@builtin(position) at: vec4f) -> @location(0) vec4f {
    let across = vec2f(0.8, -0.8);
    return (sampled(at.xy + 0.8) + sampled(at.xy - 0.8) + sampled(at.xy + across) + sampled(at.xy - across)) / 4;
}

fn brightness(pixel: vec2f) -> f32 {
    return dot(textureLoad(picture, vec2i(clamp(pixel, vec2f(0), draw.pixels - 1)), 0), vec4f(0.3, 0.5, 0.2, 1));
}

// Softens stair-steps by blurring along each edge, never across it.
@fragment
fn antialias(@builtin(position) at: vec4f) -> @location(0) vec4f {
    let a = brightness(at.xy - 1);
    let b = brightness(at.xy + vec2f(1, -1));
    let c = brightness(at.xy + vec2f(-1, 1));
    let d = brightness(at.xy + 1);
    var along = vec2f(a + b - c - d, b + d - a - c);
    along *= 0.6 / max(max(abs(along.x), abs(along.y)), 0.1);
    return (sampled(at.xy + along) + sampled(at.xy - along)) / 2;
}

// Lays the picture over the background, the right way up.
@fragment
fn compose(@builtin(position) at: vec4f) -> @location(0) vec4f {
    let pixel = vec2f(at.x, draw.pixels.y - at.y);
    let drawn = textureLoad(picture, vec2i(pixel), 0);
    let color = drawn.rgb + (1 - drawn.a) * mix(draw.bottom, draw.top, pixel.y / draw.pixels.y);
    return vec4f(floor(255 * color + 0.5) / 255, 1);
}
