// Copies an array of any type and layout as floats, in NumPy's order, scaled and shifted.
struct Job {
    count: u32, axes: u32, kind: u32, bits: u32,
    scales: u32, shifts: u32, mask: u32,
    axis: array<vec4u, 16>,  // the extent and the stride
    change: array<vec4f, 16>,  // the scale and the shift
}

@group(0) @binding(0) var<storage, read_write> floats: array<f32>;
@group(0) @binding(1) var<storage, read> words: array<u32>;
@group(0) @binding(2) var<uniform> job: Job;

const FLOAT = 0u;
const SIGNED = 1u;

fn scalar(place: u32) -> f32 {
    if job.bits == 64 { return wide(words[2 * place], words[2 * place + 1]); }
    let in_a_word = 32 / job.bits;
    let word = words[place / in_a_word];
    let start = place % in_a_word * job.bits;
    if job.kind == FLOAT { return select(unpack2x16float(word >> start).x, bitcast<f32>(word), job.bits == 32); }
    if job.kind == SIGNED { return f32(extractBits(bitcast<i32>(word), start, job.bits) & bitcast<i32>(job.mask)); }
    return f32(extractBits(word, start, job.bits) & job.mask);
}

fn wide(low: u32, high: u32) -> f32 {
    if job.kind != FLOAT {
        if job.kind == SIGNED && high == 0xffffffffu { return f32(bitcast<i32>(low)); }
        return f32(low & job.mask) + 4294967296.0 * select(f32(high), f32(bitcast<i32>(high)), job.kind == SIGNED);
    }
    let exponent = u32(clamp(i32((high >> 20) & 2047) - 896, 0, 255));
    return bitcast<f32>((high & 0x80000000u) | (exponent << 23) | ((high & 0xfffff) << 3) | (low >> 29));
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u) {
    let index = id.y * groups.x * 64 + id.x;
    if index >= job.count { return; }
    var rest = index;
    var place = 0u;
    for (var k = job.axes - 1; k > 0; k--) {
        place += rest % job.axis[k].x * job.axis[k].y;
        rest /= job.axis[k].x;
    }
    place += rest * job.axis[0].y;
    floats[index] = scalar(place) * job.change[index % job.scales].x + job.change[index % job.shifts].y;
}
