// program, from program.py:7
#include <metal_stdlib>
using namespace metal;

struct Uniforms {
    int count;
    float softening;
};

float3 load_pos(const device float* pos, int at) {
    return float3(pos[at * 3], pos[at * 3 + 1], pos[at * 3 + 2]);
}

int trunc_div(int a, int b) {
    // Dividing by 0, or the least integer by -1, is undefined.
    return b == 0 || b == -1 ? int(uint(a) * uint(b)) : a / b;
}

// C's a % b, which has the sign of a.
int trunc_mod(int a, int b) {
    return a - int(uint(trunc_div(a, b)) * uint(b));
}

// Python's a % b, which has the sign of b.
int floor_mod(int a, int b) {
    int rest = trunc_mod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

float maximum(float a, float b) {
    return isnan(a) || isnan(b) ? NAN : max(a, b);
}

float atomic_max_f32(device float* values, int at, float value) {
    device atomic_uint* word = (device atomic_uint*)values + at;
    uint seen = atomic_load_explicit(word, memory_order_relaxed);
    while (true) {
        float old = as_type<float>(seen);
        uint wanted = as_type<uint>(maximum(old, value));
        if (wanted == seen) return old;
        if (atomic_compare_exchange_weak_explicit(word, &seen, wanted, memory_order_relaxed, memory_order_relaxed)) {
            return old;
        }
    }
}

void store_force(device float* force, int at, float3 value) {
    force[at] = value.x;
    force[at + 1024] = value.y;
    force[at + 2048] = value.z;
}

[[max_total_threads_per_threadgroup(32)]]
kernel void program(
    const device float* pos [[buffer(0)]],
    device int* close [[buffer(1)]],
    device float* force [[buffer(2)]],
    constant Uniforms& uniforms [[buffer(3)]],
    uint3 thread_id [[thread_position_in_grid]]) {
    int i = int(thread_id.x);
    if (i >= 1000) return;
    float3 pos_i = load_pos(pos, i);
    float3 total = float3(0.0);
    for (int j = 0; j < uniforms.count; j++) {
        float3 d = load_pos(pos, j) - pos_i;
        float r2 = dot(d, d) + uniforms.softening;
        if (j == i) {
            continue;
        } else if (r2 < 0.5) {
            atomic_fetch_add_explicit((device atomic_int*)&close[floor_mod(i - j, 7)], 1, memory_order_relaxed);
        }
        total += d / r2;
    }
    while (total.y > 9.5) {
        total *= 0.5;
    }
    atomic_max_f32(force, i + 2048, total.x);
    store_force(force, i + 1, total);
}
