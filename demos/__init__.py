"""Simulations to play with, one program a file."""
