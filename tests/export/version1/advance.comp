#version 430
// advance, from drift.py:11

layout(local_size_x = 256) in;
layout(std430, binding = 0) restrict readonly buffer WindBuffer { vec2 wind[]; };
layout(std430, binding = 1) restrict buffer PositionBuffer { vec2 position[]; };
layout(location = 0) uniform int position_shape0;
layout(location = 1) uniform float dt;

void main() {
    int i = int(min(gl_GlobalInvocationID.y * gl_NumWorkGroups.x * 256u + gl_GlobalInvocationID.x, 0x7fffffffu));
    if (i >= position_shape0) return;
    position[i] += dt * wind[0];
}
