"""WGSL's two compilers, and the wgpu device: see docs/wgsl.md."""
