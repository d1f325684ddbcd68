"""Glisk: GPU kernels in Python."""
