"""Lowered IR to shader text."""
