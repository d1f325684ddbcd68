"""Hot reload: apply saved edits to the kernels and constants of a running program."""
