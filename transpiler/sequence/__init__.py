"""Passes over a run of dispatches, which may come from several calls."""
