"""Checkpoints: a program's arrays, the objects that hold them, and its random state, in one `.npz` file."""

from glisk.runtime.checkpoint.archive import CheckpointError
from glisk.runtime.checkpoint.loading import load
from glisk.runtime.checkpoint.saving import save

__all__ = ["CheckpointError", "load", "save"]
