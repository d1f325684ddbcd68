"""Passes that make a kernel do less, on any device."""
