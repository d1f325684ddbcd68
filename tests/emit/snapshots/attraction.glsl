#version 430
// program, from program.py:7
// NVIDIA's own reassociation can give wrong answers.
#pragma optionNV(fastmath off)

layout(local_size_x = 32) in;
layout(std430, binding = 0) restrict buffer PosBuffer { float pos[]; };
layout(std430, binding = 1) restrict buffer CloseBuffer { int close[]; };
layout(std430, binding = 2) restrict buffer ForceBuffer { uint force[]; };
layout(location = 0) uniform int count;
layout(location = 1) uniform float softening;

#define NAN uintBitsToFloat(0x7fc00000u)

vec3 load_pos(int at) {
    return vec3(pos[at * 3], pos[at * 3 + 1], pos[at * 3 + 2]);
}

int trunc_div(int a, int b) {
    // Dividing by 0, or the least integer by -1, is undefined.
    return b == 0 || b == -1 ? a * b : a / b;
}

// C's a % b, which has the sign of a.
int trunc_mod(int a, int b) {
    return a - trunc_div(a, b) * b;
}

// Python's a % b, which has the sign of b.
int floor_mod(int a, int b) {
    int rest = trunc_mod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

float maximum(float a, float b) {
    return isnan(a) || isnan(b) ? NAN : max(a, b);
}

float atomic_max_scalar_force(int at, float value) {
    uint seen = force[at];
    while (true) {
        float old = uintBitsToFloat(seen);
        uint wanted = floatBitsToUint(maximum(old, value));
        uint before = seen;
        if (wanted != before) seen = atomicCompSwap(force[at], before, wanted);
        if (seen == before) return old;
    }
}

void store_force(int at, vec3 value) {
    force[at] = floatBitsToUint(value.x);
    force[at + 1024] = floatBitsToUint(value.y);
    force[at + 2048] = floatBitsToUint(value.z);
}

void main() {
    int i = int(gl_GlobalInvocationID.x);
    if (i >= 1000) return;
    vec3 pos_i = load_pos(i);
    vec3 total = vec3(0.0);
    for (int j = 0; j < count; j++) {
        vec3 d = load_pos(j) - pos_i;
        float r2 = dot(d, d) + softening;
        if (j == i) {
            continue;
        } else {
            precise bool t = r2 < 0.5;
            if (t) atomicAdd(close[floor_mod(i - j, 7)], 1);
        }
        total += d / r2;
    }
    while (total.y > 9.5) {
        total *= 0.5;
    }
    atomic_max_scalar_force(i + 2048, total.x);
    store_force(i + 1, total);
}
