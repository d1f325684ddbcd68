"""Derivatives of whole programs: the tape, and forward mode."""
