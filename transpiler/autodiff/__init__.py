"""Derivatives of kernels, as more IR. They go through the same passes as any kernel."""
