#version 430
// advance, from climb.py:11
// NVIDIA's own reassociation can give wrong answers.
#pragma optionNV(fastmath off)

layout(local_size_x = 256) in;
layout(std430, binding = 0) restrict buffer SourceBuffer { float source[]; };
layout(std430, binding = 1) restrict writeonly buffer TargetBuffer { float target[]; };
layout(std430, binding = 2) restrict buffer LogBuffer { uint log_[]; };
layout(location = 0) uniform int target_shape0;
layout(location = 1) uniform int source_shape0;

// Groups beyond the driver's limit come in rows. The last row's surplus must not wrap round to a negative number.
int thread_index() {
    uint row_length = gl_NumWorkGroups.x * gl_WorkGroupSize.x;
    return int(min(gl_GlobalInvocationID.y * row_length + gl_GlobalInvocationID.x, 0x7fffffffu));
}

void main() {
    int i = thread_index();
    if (i >= source_shape0) return;
    float new_target = source[i] + 1.0;
    bool in_target = uint(i) < uint(target_shape0);
    if (in_target) {
        target[i] = new_target;
    } else {
        uint new_log = uint(i);
        uint new_log_2 = uint(target_shape0);
        uint previous = atomicOr(log_[0], 1u);
        if (previous == 0u) {
            log_[2] = 1u;
            log_[3] = new_log;
            log_[4] = new_log_2;
        }
    }
}
