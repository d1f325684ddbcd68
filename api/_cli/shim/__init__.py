"""A folder for `sys.path`, which spawned workers inherit, so that `import taichi` means Glisk in them too."""
