"""Shader skeletons and helper functions."""
