"""Functions of the kernel language that are written in it."""
