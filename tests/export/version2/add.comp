#version 430
// add, from climb.py:17
// NVIDIA's own reassociation can give wrong answers.
#pragma optionNV(fastmath off)

layout(local_size_x = 256) in;
layout(std430, binding = 0) restrict buffer ValuesBuffer { float values[]; };
layout(location = 0) uniform int values_shape0;
layout(location = 1) uniform float amount;

// Groups beyond the driver's limit come in rows. The last row's surplus must not wrap round to a negative number.
int thread_index() {
    uint row_length = gl_NumWorkGroups.x * gl_WorkGroupSize.x;
    return int(min(gl_GlobalInvocationID.y * row_length + gl_GlobalInvocationID.x, 0x7fffffffu));
}

void main() {
    int i = thread_index();
    if (i >= values_shape0) return;
    values[i] += amount;
}
