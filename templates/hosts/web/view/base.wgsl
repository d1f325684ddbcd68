// What every drawing shader shares. They keep to OpenGL's coordinates, as the windows' shaders do: `clip` turns each
// picture upside down, so that row 0 is its bottom, and `compose` turns it back.

// All that any drawing call sets. What it leaves out is zero.
struct Draw {
    view: mat4x4f,
    projection: mat4x4f,
    light_positions: array<vec4f, 32>,
    light_colors: array<vec4f, 32>,
    constants: array<vec4f, 6>,  // for each input, the components that no buffer gives
    layouts: array<vec4f, 6>,  // and how many components and elements its buffer has
    ambient: vec3f,
    tint: vec3f,
    bottom: vec3f,
    top: vec3f,
    pixels: vec2f,  // the size of the target
    direction: vec2f,
    corner: vec2f,
    reach: vec2f,
    unit: f32,
    inset: f32,
    height: f32,
    spacing: f32,
    size: f32,
    width: f32,
    opacity: f32,
    extent: f32,
    first: i32,
    base: i32,
    first_instance: i32,
    lights: i32,
    daylight: i32,
    perspective: i32,
    is_packed: i32,
    has_palette: i32,
    additive: i32,
    two_sided: i32,
    wireframe: i32,
}

const POSITION = 0;
const COLOR = 1;
const RADIUS = 2;
const INDICES = 3;
const SECOND = 4;  // the far ends of lines, the second corners of triangles, or normals
const THIRD = 5;  // the third corners, or transforms

@group(0) @binding(0) var<storage> positions: array<f32>;
@group(0) @binding(1) var<storage> colors: array<f32>;
@group(0) @binding(2) var<storage> radii: array<f32>;
@group(0) @binding(3) var<storage> indices: array<f32>;
@group(0) @binding(4) var<storage> seconds: array<f32>;
@group(0) @binding(5) var<storage> thirds: array<f32>;
@group(0) @binding(6) var<uniform> draw: Draw;
@group(0) @binding(7) var smoothly: sampler;
@group(0) @binding(8) var picture: texture_2d<f32>;
@group(0) @binding(9) var surface: texture_2d<f32>;  // of 32-bit floats, which cannot be sampled
@group(0) @binding(10) var depths: texture_depth_2d;

fn scalar(input: i32, at: i32) -> f32 {
    switch input {
        case POSITION: { return positions[at]; }
        case COLOR: { return colors[at]; }
        case RADIUS: { return radii[at]; }
        case INDICES: { return indices[at]; }
        case SECOND: { return seconds[at]; }
        default: { return thirds[at]; }
    }
}

fn has(input: i32) -> bool { return draw.layouts[input].x > 0; }

fn element(input: i32, i: i32) -> vec4f {
    let components = i32(draw.layouts[input].x);
    var value = draw.constants[input];
    if i < 0 || f32(i) >= draw.layouts[input].y { return value; }
    value.x = scalar(input, i * components);
    if components > 1 { value.y = scalar(input, i * components + 1); }
    if components > 2 { value.z = scalar(input, i * components + 2); }
    if components > 3 { value.w = scalar(input, i * components + 3); }
    return value;
}

// The k-th vertex of the chosen part.
fn chosen(k: i32) -> i32 {
    if has(INDICES) { return i32(indices[draw.first + k]) + draw.base; }
    return draw.first + k;
}

// The corners of two triangles that make a square: each number holds a bit for each.
fn quad(vertex: u32) -> vec2f { return vec2f((vec2u(22, 52) >> vec2u(vertex % 6)) & vec2u(1)); }

// One triangle around the unit disc costs half the vertices of a square.
fn around_disc(vertex: u32) -> vec2f {
    return select(vec2f(select(1.7321, -1.7321, vertex % 3 == 0), -1), vec2f(0, 2), vertex % 3 == 2);
}

const NOWHERE = vec4f(2, 2, 2, 1);

// A compiler may assume that floats are finite, so this looks at their bits.
fn clip(p: vec4f) -> vec4f {
    if any((bitcast<vec4u>(p) & vec4u(0x7f800000)) == vec4u(0x7f800000)) { return NOWHERE; }
    return vec4f(p.x, -p.y, (p.z + p.w) / 2, p.w);
}

fn premultiplied(color: vec4f) -> vec4f {
    let straight = saturate(color);
    return vec4f(straight.rgb * straight.a, straight.a);
}

fn sampled(pixel: vec2f) -> vec4f { return textureSampleLevel(picture, smoothly, pixel / draw.pixels, 0); }

@vertex
fn everywhere(@builtin(vertex_index) vertex: u32) -> @builtin(position) vec4f {
    return vec4f(select(-1.0, 3.0, vertex == 1), select(-1.0, 3.0, vertex == 2), 0, 1);
}

// A soft line with round ends, for the canvas and the scene.
struct Capsule {
    @builtin(position) at: vec4f,
    @location(0) offset: vec2f,  // pixels along the line from its start, and across it
    @location(1) @interpolate(flat) span: f32,
    @location(2) @interpolate(flat) reach: f32,
    @location(3) tint: vec4f,
}

// A corner of the rectangle around the line from a to b, with `at` still in pixels.
fn capsule_corner(a: vec2f, b: vec2f, corner: vec2f, reach: f32, tint: vec4f) -> Capsule {
    let span = distance(a, b);
    let along = select(vec2f(1, 0), (b - a) / max(span, 1e-4), span > 1e-4);
    let offset = vec2f(corner.x * span, 0) + (corner * 2 - 1) * reach;
    return Capsule(vec4f(a + along * offset.x + vec2f(-along.y, along.x) * offset.y, 0, 1), offset, span, reach, tint);
}

@fragment
fn capsule(line: Capsule) -> @location(0) vec4f {
    return line.tint * saturate(line.reach - length(line.offset - vec2f(clamp(line.offset.x, 0, line.span), 0)));
}
