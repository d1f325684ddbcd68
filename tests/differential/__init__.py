"""Random kernels, checked against plain Python: see docs/guarantees.md."""
