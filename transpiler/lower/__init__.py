"""Passes that take the IR down to what shaders have."""
