"""Vulkan, Direct3D 12 and Metal, through the wgpu library."""
